"""Library operands that are computed alike share a buffer: each layer converts the attention mask again, and autocast
converts one input for each of its projections.
"""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from braze._lowerings.table import LOWERINGS, aten, prims

MOST_DEPTH = 8
CONVERSIONS = (
    aten._to_copy.default,
    prims.convert_element_type.default,
    aten.constant_pad_nd.default,
    aten.scalar_tensor.default,
)


def depends_on_arguments_alone(op: Any) -> bool:
    is_simple = op in CONVERSIONS or LOWERINGS[op].is_view or torch.Tag.pointwise in op.tags
    return is_simple and torch.Tag.nondeterministic_seeded not in op.tags


class Twins:
    def __init__(self, lowered: set[Node]) -> None:
        self._lowered = lowered
        self._firsts: dict[Node, Node] = {}
        self._by_recipe: dict[tuple[object, ...], Node] = {}

    def first(self, node: Node, depth: int = MOST_DEPTH) -> Node:
        """The first node asked about that has the same value and layout."""
        if node not in self._firsts:
            if depth == 0 or node not in self._lowered or not depends_on_arguments_alone(node.target):
                return node
            arguments = map_arg((node.args, node.kwargs), lambda operand: self.first(operand, depth - 1))
            # As text, since 1 equals 1.0 and 0.0 equals -0.0.
            recipe = node.target, repr(arguments), node.meta.get("ac_graph_id")
            self._firsts[node] = self._by_recipe.setdefault(recipe, node)
        return self._firsts[node]
