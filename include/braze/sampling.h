#pragma once

#include "braze/random.h"

namespace braze {

/// `loc + tril(scale_tril) @ z` for a standard normal `z`, with the shape `size + batch + [d]`.
/// `loc` is [..., d] or a scalar, and `scale_tril` [..., d, d]. Their leading axes broadcast into the batch.
Value multivariate_normal(Value seed, Value loc, Value scale_tril, const Shape& size, int stream);

}  // namespace braze
