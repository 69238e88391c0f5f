#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace braze {

/// `opaque` stands for whatever only the host understands. It flows between library calls.
enum class DType : std::uint8_t {
  boolean,
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  u64,
  i64,
  f16,
  bf16,
  f32,
  f64,
  f8e4m3,
  f8e5m2,
  opaque
};
inline constexpr int kDTypeCount = static_cast<int>(DType::opaque) + 1;

std::string_view name(DType dtype);
int bytes(DType dtype);
bool is_float(DType dtype);
bool is_signed(DType dtype);
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// These are only moved and converted, and do not count as floats.
inline bool is_float8(DType dtype) { return dtype == DType::f8e4m3 || dtype == DType::f8e5m2; }
inline bool is_integer(DType dtype) { return dtype > DType::boolean && dtype <= DType::i64; }

/// A literal. It takes the dtype of the value that it meets.
using Number = std::variant<std::int64_t, double>;

/// Where a tensor lives: the CPU, or the CUDA device with this ordinal.
struct Place {
  int gpu = -1;

  bool is_gpu() const { return gpu >= 0; }
  bool operator==(const Place&) const = default;
};

std::string name(Place place);

}  // namespace braze
