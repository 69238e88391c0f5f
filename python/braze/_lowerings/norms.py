"""Norms and losses, as arrangements of axes for braze's composites."""

from collections.abc import Sequence

from braze import _native as b
from braze._dtypes import DTYPES
from braze._lowerings.table import Call, Integer, aten, constant, lowers, size
from braze._native import Averaging, ScalarOp, Size, Value
from braze._sizes import UnsupportedError

Maybe = Value | None
ONE = Size(1)


def arranged(parameter: Maybe, shape: Sequence[Size]) -> Maybe:
    return None if parameter is None else b.reshape(parameter, shape)


def last_axes(x: Value, shape: Sequence[object]) -> list[int]:
    return list(range(x.rank - len(shape), x.rank))


def refuse_empty(x: Value) -> None:
    if Size(0) in x.shape:
        raise UnsupportedError("eager has its own rules for an empty input")


@lowers(aten.native_layer_norm.default)
def layer_norm(call: Call, x: Value, shape: Sequence[object], weight: Maybe, bias: Maybe, eps: float) -> list[Value]:
    y, mean, _, rstd = b.normalize(x, last_axes(x, shape), weight, bias, constant(eps), True)
    return [y, mean, rstd]


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    call: Call, gradient: Value, x: Value, shape: Sequence[Integer], mean: Maybe, rstd: Value, weight: Maybe, *_: object
) -> Sequence[Value]:
    return b.normalize_backward(gradient, x, last_axes(x, shape), mean, rstd, weight, [size(n) for n in shape])


@lowers(aten._fused_rms_norm.default)
def rms_norm(call: Call, x: Value, shape: Sequence[object], weight: Maybe, eps: float | None) -> list[Value]:
    default = 2.0**-52 if x.dtype == b.DType.f64 else 2.0**-23
    y, _, _, rstd = b.normalize(x, last_axes(x, shape), weight, None, default if eps is None else constant(eps), False)
    return [y, rstd]


@lowers(aten._fused_rms_norm_backward.default)
def rms_norm_backward(
    call: Call, gradient: Value, x: Value, shape: Sequence[Integer], rstd: Value, weight: Maybe, mask: object
) -> Sequence[Value]:
    return layer_norm_backward(call, gradient, x, shape, None, rstd, weight)


def in_groups(x: Value, channels: Integer, pixels: Integer, groups: int) -> tuple[Value, list[Size]]:
    """`x` as batch, group, channel and pixel; and the shape of its weight."""
    refuse_empty(x)
    affine = [size(groups), size(channels) // groups, ONE]
    return b.reshape(x, [x.extent(0), *affine[:2], size(pixels)]), affine


@lowers(aten.native_group_norm.default)
def group_norm(
    call: Call, x: Value, weight: Maybe, bias: Maybe, n: object, c: Integer, hw: Integer, groups: int, eps: float
) -> list[Value]:
    grouped, affine = in_groups(x, c, hw, groups)
    y, mean, _, rstd = b.normalize(
        grouped, [2, 3], arranged(weight, affine), arranged(bias, affine), constant(eps), True
    )
    return [y, mean, rstd]


@lowers(aten.native_group_norm_backward.default)
def group_norm_backward(
    call: Call,
    gradient: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Maybe,
    n: object,
    c: Integer,
    hw: Integer,
    groups: int,
    mask: object,
) -> Sequence[Value]:
    grouped, affine = in_groups(x, c, hw, groups)
    mean, rstd = (b.reshape(statistic, [*grouped.shape[:2], ONE, ONE]) for statistic in (mean, rstd))
    gradient = b.reshape(gradient, grouped.shape)
    return b.normalize_backward(gradient, grouped, [2, 3], mean, rstd, arranged(weight, affine), affine)


def per_channel(x: Value) -> tuple[list[int], list[Size]]:
    """The axes that batch norm reduces, and the shape of its statistics."""
    refuse_empty(x)
    return [0, *range(2, x.rank)], [x.extent(1), *[ONE] * (x.rank - 2)]


def running_rstd(x: Value, variance: Value, eps: float) -> Value:
    return b.apply(ScalarOp.rsqrt, [b.cast(b.reshape(variance, per_channel(x)[1]), b.widen(x).dtype) + constant(eps)])


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    call: Call,
    x: Value,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Maybe]:
    axes, affine = per_channel(x)
    weight, bias = arranged(weight, affine), arranged(bias, affine)
    if not training:
        if running_mean is None or running_var is None:
            raise UnsupportedError("eager refuses to evaluate without running statistics")
        rstd = running_rstd(x, running_var, eps)
        y = b.normalize_with(x, b.reshape(running_mean, affine), rstd, weight, bias)
        return [y, running_mean, rstd, running_mean, running_var]
    y, mean, variance, rstd = b.normalize(x, axes, weight, bias, constant(eps), True)

    def updated(running: Maybe, current: Value) -> Maybe:
        if running is None:
            return None
        return b.reshape(current, running.shape) * constant(momentum) + b.cast(running, current.dtype) * (1 - momentum)

    samples = ONE
    for axis in axes:
        samples *= x.extent(axis)
    unbiased = variance * (call.value(samples, variance.dtype) / call.value(samples - 1, variance.dtype))
    # On a CPU the statistics can have 16 bits. The gradient cancels, and is better off with all 32.
    rounded = [b.reshape(b.cast(statistic, DTYPES[call.results[1].dtype]), affine[:1]) for statistic in (mean, rstd)]
    call.stand_ins.update({rounded[0].id: mean, rounded[1].id: rstd})
    return [y, *rounded, updated(running_mean, mean), updated(running_var, unbiased)]


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    call: Call, x: Value, weight: Maybe, bias: Maybe, training: bool, momentum: float, eps: float
) -> list[Maybe]:
    return batch_norm(call, x, weight, bias, None, None, training, momentum, eps)


@lowers(aten._batch_norm_with_update_functional.default)
def batch_norm_with_update(
    call: Call, x: Value, weight: Maybe, bias: Maybe, mean: Value, variance: Value, momentum: float, eps: float
) -> list[Maybe]:
    results = batch_norm(call, x, weight, bias, mean, variance, True, momentum, eps)
    unused_workspace = b.broadcast_to(call.value(0), call.sizes.shape(call.results[3].shape))
    return [*results[:3], unused_workspace, *results[3:]]


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_for_inference(
    call: Call, x: Value, weight: Maybe, bias: Maybe, mean: Value, variance: Value, momentum: float, eps: float
) -> list[Maybe]:
    return batch_norm(call, x, weight, bias, mean, variance, False, momentum, eps)


@lowers(aten.native_batch_norm_backward.default, aten.batch_norm_backward.default)
def batch_norm_backward(
    call: Call,
    gradient: Value,
    x: Value,
    weight: Maybe,
    running_mean: Maybe,
    running_var: Value,
    mean: Maybe,
    rstd: Value,
    training: bool,
    eps: float,
    *_: object,
) -> Sequence[Value]:
    axes, affine = per_channel(x)
    if not training:
        axes, mean, rstd = [], running_mean, running_rstd(x, running_var, eps)
    elif mean is not None:
        mean, rstd = call.stand_in(mean), call.stand_in(rstd)
    weight = arranged(weight, affine)
    return b.normalize_backward(gradient, x, axes, arranged(mean, affine), b.reshape(rstd, affine), weight, affine)


@lowers(aten._weight_norm_interface_backward.default)
def weight_norm_backward(call: Call, gradient: Value, v: Value, gain: Value, norm: Value, dim: int) -> Sequence[Value]:
    kept = [v.extent(axis) if axis == dim % v.rank else ONE for axis in range(v.rank)]
    axes = [axis for axis in range(v.rank) if axis != dim % v.rank]
    return b.weight_norm_backward(gradient, v, b.reshape(gain, kept), b.reshape(norm, kept), axes)


AVERAGING = (Averaging.none, Averaging.mean, Averaging.sum)


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(call: Call, x: Value, target: Value, weight: Maybe, reduction: int, ignored: int) -> Sequence[Value]:
    return b.nll_loss(x, target, weight, AVERAGING[reduction], constant(ignored))


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    call: Call, gradient: Value, x: Value, target: Value, weight: Maybe, reduction: int, ignored: int, total: Value
) -> Value:
    return b.nll_loss_backward(gradient, x.shape, target, weight, AVERAGING[reduction], constant(ignored), total)
