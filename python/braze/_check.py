"""The option `check`: each value that a kernel stores is compared with eager's, as the graph runs.

Eager starts from what braze stored before, so the first difference is in the kernel that made it.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from braze import _native
from braze._errors import CheckError
from braze._importer import Importer, op_name, source_line, traced, writes_in_place
from braze._segments import Boxed

Values = dict[Node, Any]
MOST_PENDING_PASSES = 8


class NoReferenceError(Exception):
    """Eager cannot repeat a random draw, and must not repeat an effect."""


def widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point and value.itemsize > 1 else value
    return value.to(widened(value.dtype)) if isinstance(value, torch.Tensor) else value


def evaluate(root: Node, known: Values, pure: set[Node], convert: Callable[[Any], Any]) -> Any:
    values: Values = {}
    pending = [root]
    while pending:
        node = pending[-1]
        if node in values or (node in known and node is not root):
            values[node] = values[node] if node in values else convert(known[node])
            pending.pop()
        elif missing := [operand for operand in node.all_input_nodes if operand not in values]:
            pending += missing
        elif node in pure and callable(node.target):
            args, kwargs = map_arg(map_aggregate((node.args, node.kwargs), convert), values.__getitem__)
            values[node] = node.target(*args, **kwargs)
        else:
            raise NoReferenceError
    return values[root]


def distance(a: torch.Tensor, b: torch.Tensor) -> float:
    """Relative to `b`. NaNs and infinities must be in the same places."""
    a, b = a.double(), b.double()
    is_same = (a == b) | (a.isnan() & b.isnan())
    gap = torch.where(is_same, 0, a - b).norm().nan_to_num(torch.inf, torch.inf).item()
    return gap / max(b.nan_to_num(0, 0, 0).norm().item(), 1e-300)  # type: ignore[no-any-return]


class Checker:
    """Checks the runners that were made of one importer's graph."""

    def __init__(self, importer: Importer) -> None:
        self._labelled, self._attributes = importer.labelled, importer.attributes
        nodes = {node for node in importer.module.graph.nodes if node.op == "call_function"}
        self._pure = {
            node
            for node in nodes - importer.library_nodes
            if not writes_in_place(node) and torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
        }
        self._pending: OrderedDict[tuple[int, ...], Values] = OrderedDict()

    def wrap(self, runner: _native.Runner, inputs: Sequence[Node], saves: slice | None = None) -> Boxed:
        """`inputs` are the last arguments. A backward pass finds its forward pass by the tensors before them."""

        def run(arguments: list[Any]) -> Any:
            first = len(arguments) - len(inputs)
            known = dict(self._attributes) | self._pending.pop(self._key(arguments[:first]), {})
            for node, value in zip(inputs, arguments[first:], strict=True):
                known[node] = value.detach().clone() if isinstance(value, torch.Tensor) else value
            kernels = runner.explain(arguments).kernels

            def observe(label: int, kernel: int, value: Any) -> None:
                node = self._labelled[label]
                if kernel >= 0:
                    value = self._compare(node, value, known, kernels[kernel])
                if value is not None:
                    known[node] = value

            results: Any = runner.watch(arguments, observe)
            if saves is not None and (key := self._key(results[saves])):
                self._pending[key] = known
                if len(self._pending) > MOST_PENDING_PASSES:
                    self._pending.popitem(last=False)
            return results

        return run

    @staticmethod
    def _key(saved: Sequence[Any]) -> tuple[int, ...]:
        return tuple(tensor.data_ptr() for tensor in saved if isinstance(tensor, torch.Tensor))

    def _compare(self, node: Node, stored: torch.Tensor, known: Values, kernel: _native.KernelReport) -> Any:
        """Returns braze's value as eager would lay it out."""
        try:
            eager = evaluate(node, known, self._pure, lambda value: value)
        except NoReferenceError:
            return stored.to(traced(node).dtype) if stored.shape == traced(node).shape else None
        got = stored.reshape(eager.shape).to(eager.dtype)
        allowed = 8 * torch.finfo(eager.dtype).eps if eager.is_floating_point() else 0
        if (error := distance(got, eager)) > allowed:
            exact = evaluate(node, known, self._pure, widened)
            if eager.dtype == torch.float64:
                allowed = 1e-11  # there is no wider reference, and a long sum rounds
            if distance(got, exact) > max(allowed, 4 * distance(eager, exact)):
                maker = node.all_input_nodes[0] if op_name(node) == "getitem" else node
                raise CheckError(
                    f"kernel {kernel.name} differs from eager by {error:.1e}, relatively, in the result of "
                    f"{op_name(maker)} at {source_line(maker)}; it fuses {', '.join(kernel.ops)} "
                    f"from {', '.join(kernel.sources)}"
                )
        return got if 0 in eager.stride() else torch.empty_like(eager).copy_(got)
