// braze's types as DLPack's, and back.
#pragma once

#include <dlpack/dlpack.h>  // IWYU pragma: export

#include "braze/native_host.h"

namespace braze {

/// These refuse what braze does not compute in, or on.
DType from_dlpack(DLDataType dtype);
Place from_dlpack(DLDevice device);

DLDataType to_dlpack(DType dtype);
DLDevice to_dlpack(Place place);
/// A view of `data`, which points into the layout's shape and strides.
DLTensor to_dlpack(void* data, const Layout& layout);
/// A view that is valid for as long as `array` is.
inline DLTensor to_dlpack(const Array& array) { return to_dlpack(array.memory.data, array.layout()); }
/// Hands the array to a consumer, who calls its deleter.
DLManagedTensorVersioned* export_dlpack(Array array);

}  // namespace braze
