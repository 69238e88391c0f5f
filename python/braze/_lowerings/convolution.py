"""16-bit convolutions in channels-last, in the forms that are fastest on a GPU.

One of 1x1 is a matrix product: cuDNN runs it as one, but costs the host more. An image's few channels are padded
once for both passes, where cuDNN would do that in each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from braze._lowerings.padding import UNIT, padded
from braze._lowerings.table import aten

Integers = Sequence[int]


def pixels(image: torch.Tensor) -> torch.Tensor:
    return image.permute(0, 2, 3, 1).reshape(-1, image.shape[1])


def image_like(model: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return matrix.view(model.shape[0], *model.shape[2:], matrix.shape[1]).permute(0, 3, 1, 2)


def padded_channels(x: torch.Tensor, added: int) -> torch.Tensor:
    return padded(x.permute(0, 2, 3, 1), 0, added).permute(0, 3, 1, 2)


def is_product(x: torch.Tensor, weight: torch.Tensor, stride: Integers, padding: Integers, *_: object) -> bool:
    return not any(padding) and all(statically_known_true(n == 1) for n in (*weight.shape[2:], *stride))


def missing_channels(x: torch.Tensor) -> int:
    return UNIT - x.shape[1] if isinstance(x.shape[1], int) and x.shape[1] < UNIT else 0


def convolution_decompositions(is_simulated: bool) -> dict[Any, Callable[..., Any]]:
    def is_plain(x: torch.Tensor, weight: torch.Tensor, transposed: bool, groups: int) -> bool:
        # In float32 a convolution may use TF32 where a product may not.
        if x.dtype not in (torch.float16, torch.bfloat16) or x.dtype != weight.dtype or not (x.is_cuda or is_simulated):
            return False
        if x.dim() != 4 or transposed:
            return False
        _, channels, height, width = x.shape
        dense = height * width * channels, 1, width * channels, channels
        conditions = [groups == 1, channels > 1, height * width > 1, x.shape[0] > 0]
        return all(map(statically_known_true, conditions + [a == b for a, b in zip(x.stride(), dense, strict=True)]))

    def forward(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any) -> Any:
        if not is_plain(x, weight, settings[3], settings[5]):
            return NotImplemented
        if is_product(x, weight, *settings):
            operands = pixels(x), weight.flatten(1).t()
            return image_like(x, aten.mm(*operands) if bias is None else aten.addmm(bias, *operands))
        if added := missing_channels(x):
            return aten.convolution(padded_channels(x, added), padded_channels(weight, added), bias, *settings)
        return NotImplemented

    def backward(
        gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, bias_shape: object, *settings: Any
    ) -> Any:
        if not is_plain(x, weight, settings[3], settings[5]):
            return NotImplemented
        if is_product(x, weight, *settings):
            wants_input, wants_weight, wants_bias = settings[-1]
            rows = pixels(gradient)
            return (
                image_like(x, aten.mm(rows, weight.flatten(1))) if wants_input else None,
                aten.mm(rows.t(), pixels(x)).view(weight.shape) if wants_weight else None,
                rows.sum(0) if wants_bias else None,
            )
        if added := missing_channels(x):
            *wide, of_bias = aten.convolution_backward(
                gradient, padded_channels(x, added), padded_channels(weight, added), bias_shape, *settings
            )
            return *(
                None if each is None else each[:, :-added].contiguous(memory_format=torch.channels_last)
                for each in wide
            ), of_bias
        return NotImplemented

    return {aten.convolution.default: forward, aten.convolution_backward.default: backward}
