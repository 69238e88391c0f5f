#include "braze/dlpack.h"

#include <array>

#include "base/containers.h"
#include "base/errors.h"

namespace braze {
namespace {

struct Spelling {
  DType dtype;
  std::uint8_t code, bits;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {DType::f32, kDLFloat, 32},
    {DType::f64, kDLFloat, 64},
    {DType::f16, kDLFloat, 16},
    {DType::bf16, kDLBfloat, 16},
    {DType::boolean, kDLBool, 8},
    {DType::i64, kDLInt, 64},
    {DType::i32, kDLInt, 32},
    {DType::i16, kDLInt, 16},
    {DType::i8, kDLInt, 8},
    {DType::u64, kDLUInt, 64},
    {DType::u32, kDLUInt, 32},
    {DType::u16, kDLUInt, 16},
    {DType::u8, kDLUInt, 8},
});

}  // namespace

DType from_dlpack(DLDataType dtype) {
  for (const Spelling& spelling : kSpellings) {
    if (spelling.code == dtype.code && spelling.bits == dtype.bits && dtype.lanes == 1) return spelling.dtype;
  }
  refuse("braze does not compute in DLPack's type {} with {} bits and {} lanes", dtype.code, dtype.bits, dtype.lanes);
}

Place from_dlpack(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  if ((device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) && device.device_id >= 0)
    return {device.device_id};
  refuse("braze generates no code for device {} of DLPack's type {}", device.device_id,
         static_cast<int>(device.device_type));
}

DLDataType to_dlpack(DType dtype) {
  const auto* spelling = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  if (spelling == kSpellings.end()) refuse("DLPack has no type for {}", name(dtype));
  return {spelling->code, spelling->bits, 1};
}

DLDevice to_dlpack(Place place) { return place.is_gpu() ? DLDevice{kDLCUDA, place.gpu} : DLDevice{kDLCPU, 0}; }

DLTensor to_dlpack(void* data, const Layout& layout) {
  if (layout.strides.size() != layout.shape.size())
    refuse("{} strides do not fit {} axes", layout.strides.size(), layout.shape.size());
  return {data,
          to_dlpack(layout.place),
          count(layout.shape),
          to_dlpack(layout.dtype),
          const_cast<std::int64_t*>(layout.shape.data()),
          const_cast<std::int64_t*>(layout.strides.data()),
          0};
}

DLManagedTensorVersioned* export_dlpack(Array array) {
  auto owned = std::make_unique<Array>(std::move(array));
  const DLTensor tensor = to_dlpack(*owned);
  const auto deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Array*>(self->manager_ctx);
    delete self;
  };
  return new DLManagedTensorVersioned{
      {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, owned.release(), deleter, 0, tensor};
}

}  // namespace braze
