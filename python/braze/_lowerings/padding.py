"""Large 16-bit products with an odd side, as products of operands that are padded with zeros to 16 bytes.

cuBLAS is several times slower on the odd ones. The padding and the cropping fuse with the ops around them.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from braze import _native as b
from braze._lowerings.table import aten

UNIT = 8  # elements in 16 bytes
# For each trace. A gradient is an operand of two products, and a weight of one in each pass.
_padded: weakref.WeakKeyDictionary[Any, dict[Any, tuple[torch.Tensor, torch.Tensor]]] = weakref.WeakKeyDictionary()


def is_transposed(x: torch.Tensor) -> bool:
    return isinstance(x.stride(-2), int) and x.stride(-2) == 1


def padded(x: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    if not rows and not columns:
        return x
    if is_transposed(x) and not is_transposed(x.mT):
        return padded(x.mT, columns, rows).mT
    known = _padded.setdefault(get_proxy_mode(), {})
    key = x.untyped_storage()._cdata, str((x.shape, x.stride(), x.storage_offset())), rows, columns
    if key not in known:
        known[key] = x, aten.constant_pad_nd(x, [0, columns, 0, rows]).contiguous()  # `x` keeps its storage's number
    return known[key][1]


def padding_decompositions(is_simulated: bool) -> dict[Any, Callable[..., Any]]:
    def decomposition_of(op: Any) -> Callable[..., Any]:
        def decomposition(*operands: torch.Tensor, **factors: Any) -> Any:
            *biases, x, y = operands
            if x.dtype not in (torch.float16, torch.bfloat16) or not (x.is_cuda or is_simulated):
                return NotImplemented
            sides = x.shape[-2], x.shape[-1], y.shape[-1]
            typical = [n if isinstance(n, int) else n.node.hint or 0 for n in sides]
            is_consecutive = is_transposed(x), not is_transposed(x) or is_transposed(y), True
            m, k, n = (
                -n % UNIT if isinstance(n, int) and counts else 0
                for n, counts in zip(sides, is_consecutive, strict=True)
            )
            if not (m or k or n) or not b.is_worth_padding(*typical):
                return NotImplemented
            for i, bias in enumerate(biases):
                rows = m if bias.dim() > 1 and bias.shape[-2] != 1 else 0
                columns = n if bias.dim() > 0 and bias.shape[-1] != 1 else 0
                amounts = [0, columns, 0, rows][: 2 * bias.dim()]
                biases[i] = aten.constant_pad_nd(bias, amounts) if rows or columns else bias
            result = op(*biases, padded(x, m, k), padded(y, k, n), **factors)
            return result[..., : sides[0], : sides[2]].contiguous()

        return decomposition

    return {op: decomposition_of(op) for op in (aten.mm.default, aten.addmm.default, aten.bmm.default)}
