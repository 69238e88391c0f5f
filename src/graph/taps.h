// What pooling and interpolation share: reading a few elements for each point of an axis, and combining them.
#pragma once

#include <functional>

#include "graph/building.h"

namespace braze {

/// 0, `step`, twice that and so on. It is a view, so it ends up in addresses and costs no arithmetic.
Value ramp(Value model, const Size& length, const Size& step = 1);
/// Each element `times` times in a row.
Value stretch(Value x, int axis, const Size& times);
/// `size` as a 0-dim tensor that can meet `model`.
Value number(Value model, const Size& size, DType dtype = DType::i64);

/// Replaces `axis` with the axes of `at`.
Value take(Value x, int axis, Value at);
/// `table` with axes of size 1 after its own, to broadcast along.
Value along(Value table, int later_axes);
/// Whether so many taps are written out one by one. That leaves a pointwise op, with constant offsets.
bool is_unrolled(const Size& taps);
/// Every second one of the last axes, where `take` along each of the last `axes` axes leaves the taps.
Axes tap_axes(int axes);
/// A sum or a max that drops `axes`, which are negative and ascending.
Value combine_taps(ReduceOp op, Value x, const Axes& axes);
/// The same for a pointwise function of several operands.
Value combine_taps(ReduceOp op, const Values& operands, const Axes& axes,
                   const std::function<Value(const Values&)>& term);
/// Puts `x` in memory if several tensors go into it, since each tap would otherwise read them all again.
Value computed_once(Value x);

}  // namespace braze
