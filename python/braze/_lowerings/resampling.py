"""Interpolation, and padding from the edges."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule
from torch.nn import functional

from braze import _native as b
from braze._lowerings.table import Call, Integer, aten, constant, lowers, size
from braze._native import Edge, Filter, Value


def each_edge(pad: Callable[..., Value], call: Call, x: Value, amounts: Sequence[Integer]) -> Value:
    edge = Edge.reflect if "reflection" in str(call.node.target) else Edge.replicate
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        x = pad(x, -1 - axis, size(before), size(after), edge)
    return x


EDGE_PADS = [f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3)]


@lowers(*(getattr(aten, name).default for name in EDGE_PADS))
def pad_from_edge(call: Call, x: Value, amounts: Sequence[Integer]) -> Value:
    return each_edge(b.pad_from_edge, call, x, amounts)


@lowers(*(getattr(aten, f"{name}_backward").default for name in EDGE_PADS))
def pad_from_edge_backward(call: Call, gradient: Value, x: Value, amounts: Sequence[Integer]) -> Value:
    return each_edge(b.pad_from_edge_backward, call, b.widen(gradient), amounts)


# PyTorch traces `interpolate` as gathers, whose gradients are scatters that accumulate. These two ops keep it whole.
FILTERS = {"nearest": Filter.nearest, "nearest-exact": Filter.nearest_exact, "bicubic": Filter.cubic}
FILTERS |= dict.fromkeys(("linear", "bilinear", "trilinear"), Filter.linear)
LIBRARY = torch.library.Library("braze", "DEF")
SETTINGS = "SymInt[] extents, float[] scales, str mode, bool? align_corners"
LIBRARY.define(f"interpolate(Tensor x, {SETTINGS}) -> Tensor")
LIBRARY.define(f"interpolate_backward(Tensor gradient, Tensor x, {SETTINGS}) -> Tensor")


def eager_interpolate(x: torch.Tensor, extents: Any, scales: Any, mode: str, align_corners: bool | None) -> Any:
    return functional.interpolate(x, None if scales else extents, scales or None, mode, align_corners)


def eager_interpolate_backward(gradient: torch.Tensor, x: torch.Tensor, *settings: Any) -> Any:
    return torch.func.vjp(lambda x: eager_interpolate(x, *settings), x)[1](gradient)[0]


def in_format_of(x: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
    return x.new_empty(shape).contiguous(memory_format=torch._prims_common.suggest_memory_format(x))


def save_settings(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.settings = inputs[1:]


def differentiate(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    return torch.ops.braze.interpolate_backward(gradient, *ctx.saved_tensors, *ctx.settings), None, None, None, None


LIBRARY.impl("interpolate", eager_interpolate, "CompositeExplicitAutograd")
LIBRARY.impl("interpolate_backward", eager_interpolate_backward, "CompositeExplicitAutograd")
torch.library.register_fake("braze::interpolate", lambda x, extents, *_: in_format_of(x, [*x.shape[:2], *extents]))
torch.library.register_fake("braze::interpolate_backward", lambda gradient, x, *_: in_format_of(x, x.shape))
torch.library.register_autograd("braze::interpolate", differentiate, setup_context=save_settings)


def whole_interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    settings = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (input.dim() - 2)
    scales = [] if scale_factor is None or recompute_scale_factor else factors
    is_plain = input.is_floating_point() and all(isinstance(scale, int | float) for scale in scales)
    if mode not in FILTERS or antialias or not is_plain:
        return functional.interpolate(input, *settings)
    # PyTorch checks the settings, and works out the shape and, under autocast, the dtype. Its values go unused.
    model = functional.interpolate(input.detach(), *settings)
    # CUDA's autocast interpolates in float32, which the traced decomposition forgets.
    is_widened = input.is_cuda and torch.is_autocast_enabled("cuda") and input.dtype in (torch.float16, torch.bfloat16)
    return torch.ops.braze.interpolate(
        input.to(torch.float32 if is_widened else model.dtype), model.shape[2:], scales, mode, align_corners
    )


def keep_interpolation_whole(module: GraphModule) -> None:
    """Rewrites a graph of Dynamo's. Subclasses, function transforms and forward-mode AD do not know the two ops."""
    parts = [part for part in module.modules() if isinstance(part, GraphModule)]
    calls = [(part, node) for part in parts for node in part.graph.nodes if node.op == "call_function"]
    plain = [
        (part, node)
        for part, node in calls
        if node.target is functional.interpolate and type(node.meta.get("example_value")) is FakeTensor
    ]
    if plain and not any("dual" in str(node.target) for _, node in calls):
        for part, node in plain:
            node.target = whole_interpolate
            part.recompile()


def resampling(scales: Sequence[float], mode: str, align_corners: bool | None) -> b.Resampling:
    return b.Resampling(FILTERS[mode], bool(align_corners), [constant(scale) for scale in scales])


@lowers(torch.ops.braze.interpolate.default)
def interpolate(call: Call, x: Value, extents: object, *settings: Any) -> Value:
    return b.interpolate(x, call.shape[2:], resampling(*settings))


@lowers(torch.ops.braze.interpolate_backward.default)
def interpolate_backward(call: Call, gradient: Value, x: Value, extents: object, *settings: Any) -> Value:
    return b.interpolate_backward(gradient, x.shape[2:], resampling(*settings))
