"""Pooling and unfolding, as windows along the last axes."""

from collections.abc import Sequence
from typing import Any

from braze import _native as b
from braze._lowerings.table import Call, Integer, aten, lowers, size
from braze._native import Size, Value, Window
from braze._sizes import UnsupportedError

Setting = Sequence[Integer] | Integer


def pooled_axes(call: Call) -> int:
    return 3 if "3d" in str(call.node.target) else 2


def per_axis(setting: Setting, axes: int) -> list[Size]:
    given = [size(number) for number in (setting if isinstance(setting, Sequence) else [setting])]
    return given * axes if len(given) == 1 else given


def regular(
    counts: Sequence[Size], kernel: Setting, stride: Setting = (), padding: Setting = 0, dilation: Setting = 1
) -> list[Window]:
    settings = (per_axis(setting, len(counts)) for setting in (kernel, stride or kernel, padding, dilation))
    return [Window(*row) for row in zip(counts, *settings, strict=True)]


def windows_of(call: Call, shape: Sequence[Size], settings: Sequence[Any]) -> list[Window]:
    """The windows that give a result of `shape`. Without `settings` they are adaptive."""
    counts = shape[-pooled_axes(call) :]
    if Size(0) in counts:
        raise UnsupportedError("it has no windows")
    return regular(counts, *settings) if settings else [Window(count) for count in counts]


def maxima(call: Call, x: Value, settings: Sequence[Any]) -> list[Value]:
    values, indices, offsets = b.max_pool(x, windows_of(call, call.shape, settings))
    call.stand_ins[indices.id] = offsets
    return [values, indices]


@lowers(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def max_pool(call: Call, x: Value, *settings: Any) -> list[Value]:
    return maxima(call, x, settings[:4])


@lowers(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(call: Call, x: Value, counts: object) -> list[Value]:
    return maxima(call, x, ())


@lowers(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
@lowers(aten.adaptive_max_pool2d_backward.default, aten.adaptive_max_pool3d_backward.default)
def max_pool_backward(call: Call, gradient: Value, x: Value, *rest: Any) -> Value:
    *settings, indices = rest
    chosen, windows = call.stand_in(indices), windows_of(call, gradient.shape, settings[:4])
    return b.max_pool_backward(gradient, chosen, chosen is not indices, x.shape, windows)


def divisor(ceil_mode: bool = False, counts_padding: bool = True, fixed: Integer | None = None) -> b.Divisor:
    if fixed == 0:
        raise UnsupportedError("eager refuses a divisor of zero")
    return b.Divisor(counts_padding, None if fixed is None else size(fixed))


@lowers(aten.avg_pool2d.default, aten.avg_pool3d.default)
def average_pool(call: Call, x: Value, *settings: Any) -> Value:
    return b.average_pool(x, windows_of(call, call.shape, settings[:3]), divisor(*settings[3:]))


@lowers(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_average_pool(call: Call, x: Value, counts: object) -> Value:
    return average_pool(call, x)


@lowers(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
@lowers(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def average_pool_backward(call: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    windows = windows_of(call, gradient.shape, settings[:3])
    return b.average_pool_backward(gradient, x.shape, windows, divisor(*settings[3:]))


@lowers(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(call: Call, x: Value, indices: Value, *_: object) -> Value:
    if Size(0) in x.shape:
        return call.fill(0)
    planes = [*x.shape[: -pooled_axes(call)], Size(-1)]
    return b.put_along_axis(b.reshape(call.fill(0), planes), b.reshape(indices, planes), b.reshape(x, planes), -1)


def patch_counts(image: Sequence[Size], *settings: Setting) -> list[Size]:
    rows = zip(image, *(per_axis(setting, 2) for setting in settings), strict=True)
    return [
        (n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1 for n, kernel, dilation, padding, stride in rows
    ]


@lowers(aten.im2col.default)
def im2col(call: Call, x: Value, kernel: Setting, dilation: Setting, padding: Setting, stride: Setting) -> Value:
    counts = patch_counts(x.shape[-2:], kernel, dilation, padding, stride)
    patches = b.unfold(x, regular(counts, kernel, stride, padding, dilation))
    return b.permute(patches, [*range(x.rank - 2), -3, -1, -4, -2])


@lowers(aten.col2im.default)
def col2im(
    call: Call, x: Value, image: object, kernel: Setting, dilation: Setting, padding: Setting, stride: Setting
) -> Value:
    counts = patch_counts(call.shape[-2:], kernel, dilation, padding, stride)
    columns = b.reshape(x, [*call.shape[:-2], *per_axis(kernel, 2), *counts])
    patches = b.permute(columns, [*range(x.rank - 1), -2, -4, -1, -3])
    return b.fold(patches, call.shape, regular(counts, kernel, stride, padding, dilation))


@lowers(aten.unfold_backward.default)
def unfold_backward(call: Call, gradient: Value, shape: object, dim: int, length: Integer, step: Integer) -> Value:
    if not call.shape or Size(0) in gradient.shape:
        return b.reduce(b.ReduceOp.sum, gradient, [-1], False) if not call.shape else call.fill(0)
    rank = len(call.shape)
    order = [*(axis for axis in range(rank) if axis != dim % rank), dim % rank]
    windows = regular([gradient.extent(dim % rank)], length, step)
    folded = b.fold(b.permute(gradient, [*order, rank]), [call.shape[axis] for axis in order], windows)
    return b.permute(folded, [order.index(axis) for axis in range(rank)])
