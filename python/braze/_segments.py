"""Graphs whose sizes or branches depend on data. They run as segments, whose sizes are known when they start."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module

Boxed = Callable[[list[Any]], Any]


def depends_on_data(node: Node) -> bool:
    return node.op == "call_function" and bool(node.meta.get("unbacked_bindings"))


class Segment(torch.nn.Module):
    def __init__(self, module: GraphModule, compile_segment: Callable[[GraphModule], Boxed]) -> None:
        super().__init__()
        output = module.graph.output_node()
        self.is_single = not isinstance(output.args[0], list | tuple)
        if self.is_single:
            output.args = ((output.args[0],),)
        self.run = compile_segment(module)

    def forward(self, *arguments: Any) -> Any:
        results = self.run(list(arguments))
        return results[0] if self.is_single else results


def cond(predicate: Any, if_true: Segment, if_false: Segment, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def compile_branches(module: GraphModule, compile_segment: Callable[[GraphModule], Boxed]) -> None:
    """Leaves only the choice of each `torch.cond` to Python."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        node.target = cond
        for name in (argument.target for argument in node.args[1:3]):
            if isinstance(branch := operator.attrgetter(name)(module), GraphModule):
                setattr(module, name, Segment(branch, compile_segment))


def compile_in_segments(module: GraphModule, compile_segment: Callable[[GraphModule], Boxed]) -> Boxed:
    """Ops that make new sizes, and all that Python must work out from those, run between the segments."""

    def runs_in_python(node: Node) -> bool:
        takes_from_tuple = any(
            isinstance(n.meta.get("val"), list | tuple) and depends_on_data(n) for n in node.all_input_nodes
        )
        return depends_on_data(node) or takes_from_tuple

    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    numbers: dict[Node, int] = {}
    in_python = set()
    for number, (is_python, run) in enumerate(itertools.groupby(calls, runs_in_python)):
        for node in run:
            # The items of a tuple are taken where it is made, so that only tensors and numbers cross.
            tuples = [n for n in node.all_input_nodes if isinstance(n.meta.get("val"), list | tuple)]
            numbers[node] = numbers[tuples[0]] if tuples else number
        if is_python:
            in_python.add(f"submod_{number}")
    outer = split_module(module, module, lambda node: numbers.get(node, 0), keep_original_order=True)
    for name, segment in list(outer.named_children()):
        if name.startswith("submod_") and name not in in_python and isinstance(segment, GraphModule):
            setattr(outer, name, Segment(segment, compile_segment))
    return lambda arguments: outer(*arguments)
