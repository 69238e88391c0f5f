"""A 1x1 convolution in channels-last is a matrix product. cuDNN runs it as one, but costs the host more."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from braze._lowerings.table import aten

Integers = Sequence[int]


def pixels(image: torch.Tensor) -> torch.Tensor:
    return image.permute(0, 2, 3, 1).reshape(-1, image.shape[1])


def image_like(model: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return matrix.view(model.shape[0], *model.shape[2:], matrix.shape[1]).permute(0, 3, 1, 2)


def convolution_decompositions(is_simulated: bool) -> dict[Any, Callable[..., Any]]:
    def is_product(x: torch.Tensor, weight: torch.Tensor, stride: Integers, padding: Integers, *others: Any) -> bool:
        _, transposed, _, groups = others
        # In float32 a convolution may use TF32 where a product may not.
        if x.dtype not in (torch.float16, torch.bfloat16) or x.dtype != weight.dtype or not (x.is_cuda or is_simulated):
            return False
        if x.dim() != 4 or transposed or any(padding):
            return False
        _, channels, height, width = x.shape
        dense = height * width * channels, 1, width * channels, channels
        conditions = [n == 1 for n in (*weight.shape[2:], *stride, groups)] + [
            channels > 1,
            height * width > 1,
            x.shape[0] > 0,
        ]
        return all(map(statically_known_true, conditions + [a == b for a, b in zip(x.stride(), dense, strict=True)]))

    def forward(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any) -> Any:
        if not is_product(x, weight, *settings):
            return NotImplemented
        operands = pixels(x), weight.flatten(1).t()
        return image_like(x, aten.mm(*operands) if bias is None else aten.addmm(bias, *operands))

    def backward(
        gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, bias_shape: object, *settings: Any
    ) -> Any:
        if not is_product(x, weight, *settings[:-1]):
            return NotImplemented
        wants_input, wants_weight, wants_bias = settings[-1]
        rows = pixels(gradient)
        return (
            image_like(x, aten.mm(rows, weight.flatten(1))) if wants_input else None,
            aten.mm(rows.t(), pixels(x)).view(weight.shape) if wants_weight else None,
            rows.sum(0) if wants_bias else None,
        )

    return {aten.convolution.default: forward, aten.convolution_backward.default: backward}
