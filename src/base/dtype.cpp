#include "braze/dtype.h"

#include <fmt/format.h>

#include <array>

namespace braze {
namespace {

struct Row {
  std::string_view name;
  int bytes;
  bool is_signed;
};

constexpr std::array<Row, kDTypeCount> kRows{{
    {"bool", 1, false},
    {"u8", 1, false},
    {"i8", 1, true},
    {"u16", 2, false},
    {"i16", 2, true},
    {"u32", 4, false},
    {"i32", 4, true},
    {"u64", 8, false},
    {"i64", 8, true},
    {"f16", 2, true},
    {"bf16", 2, true},
    {"f32", 4, true},
    {"f64", 8, true},
    {"f8e4m3", 1, false},
    {"f8e5m2", 1, false},
    {"opaque", 1, false},
}};

const Row& row(DType dtype) { return kRows.at(static_cast<int>(dtype)); }

}  // namespace

std::string_view name(DType dtype) { return row(dtype).name; }
int bytes(DType dtype) { return row(dtype).bytes; }
bool is_signed(DType dtype) { return row(dtype).is_signed; }
bool is_float(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f64; }
std::string name(Place place) { return place.is_gpu() ? fmt::format("cuda:{}", place.gpu) : "cpu"; }

}  // namespace braze
