"""The library calls that skip Python. Only these can be part of a CUDA graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from braze._lowerings.table import aten
from braze._native import DirectCall, Place

PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)
DIRECT = (
    *PRODUCTS,
    aten.convolution.default,
    aten.convolution_backward.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)


def library_settings() -> int:
    """The switches that choose cuDNN's algorithms. Dynamo guards those of the products, but not these."""
    native: Any = torch._C
    precision = native._get_fp32_precision_getter("cuda", "conv")
    return hash(
        (precision, native._get_cudnn_enabled(), native._get_cudnn_deterministic(), native._get_cudnn_benchmark())
    )


def direct_call(node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], place: Place) -> DirectCall | None:
    op: Any = node.target
    parameters = op._schema.arguments
    given = {
        p.name: args[i] if i < len(args) else kwargs.get(p.name, p.default_value) for i, p in enumerate(parameters)
    }
    if op in PRODUCTS and (given.get("alpha", 1), given.get("beta", 1)) != (1, 1):
        return None  # the C function would take an integer as a float
    if isinstance(node.meta["val"], list | tuple):
        picked = [user.meta.get("val") for user in node.users]
        if not all(hasattr(example, "shape") for example in picked):
            return None
    name = op.overloadpacket.__name__ + ("_out" if op in PRODUCTS else "")
    return DirectCall(name, place.gpu >= 0, list(given.values()), bool(given.get("dropout_p")))
