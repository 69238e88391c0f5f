"""Graphs that need nothing of AOTAutograd's wrappers, which would cost a small function a quarter of its time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType
from torch.fx import GraphModule


def needs_no_wrapper(module: GraphModule, input_types: Sequence[type]) -> bool:
    """Whether this graph takes its inputs as they are, leaves them alone, and returns only new tensors."""
    context = torch._guards.TracingContext.try_get()
    traced = context and context.fw_metadata
    if not traced or traced.tokens or traced.grad_enabled_mutation is not None:
        return False
    outputs: Any = module.graph.output_node().args[0]
    return (
        all(kind in (torch.Tensor, torch.nn.Parameter) for kind in input_types)
        and len(module.graph.find_nodes(op="placeholder")) == len(input_types) == len(traced.input_info)
        and len(outputs) == len(traced.output_info)
        and not any(i.mutates_data or i.mutates_metadata or i.mutates_storage_metadata for i in traced.input_info)
        and all(o.output_type == OutputType.non_alias and not o.dynamic_dims for o in traced.output_info)
    )
