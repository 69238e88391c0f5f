"""An FX graph of ATen ops becomes a braze graph. What has no lowering becomes a library call."""

import operator
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from braze import _native as b
from braze._direct import DIRECT, PRODUCTS, direct_call
from braze._dtypes import CPU, DTYPES, FLOAT8, obstacle, place_of
from braze._lowerings.table import LOWERINGS, Call, aten, prims
from braze._native import DType, Size, Slot, Value
from braze._sizes import Sizes, UnsupportedError
from braze._twins import Twins

OPAQUE: tuple[b.TensorType, list[Size]] = (b.TensorType(DType.opaque, [], CPU), [])
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
FLOAT8_OPS = (
    aten._to_copy.default,
    prims.convert_element_type.default,
    aten.clone.default,
    aten.copy.default,
    aten.cat.default,
)


def traced(node: Node) -> Any:
    return node.meta.get("val")


def numbers_of(example: Any) -> list[object]:
    return [example] if obstacle(example) is not None else [*example.shape, *example.stride()]


def is_expanded(example: torch.Tensor) -> bool:
    pairs = zip(example.shape, example.stride(), strict=True)
    return any(statically_known_true(stride == 0) and not statically_known_true(n <= 1) for n, stride in pairs)


def writes_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def source_line(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if "/torch/" not in frame[0]] or frames
    return f"{PurePath(own[-1][0]).name}:{own[-1][1]}" if own else ""


def op_name(node: Node) -> str:
    target = getattr(node.target, "overloadpacket", None)
    return str(target) if target is not None else getattr(node.target, "__name__", str(node.target))


def has_false_shape(node: Node) -> bool:
    """For the gradient of `index_fill`, PyTorch traces `_unique` on zeros. Its shapes are wrong up to their sum."""
    if node.target == aten._unique.default:
        return not node.meta.get("unbacked_bindings")
    return node.target in (operator.getitem, aten.index_select.default) and any(
        map(has_false_shape, node.all_input_nodes)
    )


def feeds_a_kernel(node: Node) -> bool:
    return not has_false_shape(node) and any(
        user.target in LOWERINGS or user.target in DIRECT or user.target == aten.copy_.default for user in node.users
    )


class Importer:
    """Add the inputs, then nodes in an order in which operands come first, then the outputs."""

    def __init__(self, module: GraphModule) -> None:
        self.graph = b.Graph()
        self.sizes = Sizes(self.graph)
        self.functions: list[b.LibraryFunction] = []
        self.constants: list[object] = []
        self.spans: dict[Node, range] = {}  # the ids of the nodes that each op became
        self.labelled: list[Node] = []  # the op whose result has each label
        self.library_nodes: set[Node] = set()
        self.attributes: dict[Node, Any] = {}
        self.module = module
        self._values: dict[Node, Any] = {}
        self._bases: dict[Node, Node] = {}  # for a view, the node whose memory it shares in eager
        self._buffers: dict[Node, Value] = {}
        self._updated: dict[Node, Value] = {}  # the input that a value ends up in
        self._lowered: set[Node] = set()
        self._stand_ins: dict[int, Value] = {}
        self._twins = Twins(self._lowered)

    def add_inputs(self, placeholders: Sequence[Node], tangents: Sequence[Node] = ()) -> str:
        """Returns a letter for each, as `Runner` wants them. Tangents come too late to give a symbol its value."""
        self.sizes.declare(number for node in placeholders for number in numbers_of(traced(node)))
        for node in self.module.graph.find_nodes(op="get_attr"):
            self.attributes[node] = operator.attrgetter(node.target)(self.module)
            self._add_constant(node, self.attributes[node])
        kinds = ""
        for node in [*placeholders, *tangents]:
            example = traced(node)
            is_size = isinstance(example, torch.SymInt) and self.sizes.can_express(example)
            if is_size:
                self.graph.add_integer_input(self.sizes.of(example))
            else:
                has_symbols = any(isinstance(number, torch.SymInt) for number in numbers_of(example))
                self._add_input(node, feeds_a_kernel(node) or has_symbols)
            kinds += "i" if is_size else "t"
        return kinds

    def add_nodes(self, nodes: Iterable[Node], outputs: Sequence[Any], saves: bool = False) -> None:
        """Writes to inputs come last, once `outputs` no longer need their old values.

        With `saves`, some of the outputs are for the backward pass, and must not change when an input does.
        """
        calls = [node for node in nodes if node.op == "call_function"]
        for node in calls:
            if not writes_in_place(node):
                first = len(self.graph)
                self._add_call(node)
                self.spans[node] = range(first, len(self.graph))
                self._label(node)
        in_place = [node for node in calls if writes_in_place(node)]
        left = [node for node in in_place if not self._mutate(node, shares_memory=not saves)]
        for node in tree_leaves(outputs):
            if isinstance(node, Node) and isinstance(self._values.get(node), Value):
                self._in_memory(node)
        for node in left:
            for operand in node.all_input_nodes:
                if isinstance(self._values.get(operand), Value):
                    self._in_memory(operand)
        for node in left:
            self._add_library_call(node, "it writes to an input in a way that braze does not")

    def add_outputs(self, outputs: Sequence[Any]) -> list[Any]:
        """The outputs, with slots for what the graph computes."""
        tensors: list[Value] = []
        integers: list[Size] = []
        template = list(self._with_slots(list(outputs), tensors, integers))
        for tensor in tensors:
            b.output(tensor)
        for integer in integers:
            self.graph.add_integer_output(integer)
        return template

    def is_fused(self, node: Node) -> bool:
        return node in self._lowered

    def end_forward_pass(self) -> None:
        """To the backward pass, an input is still its old value."""
        self._updated.clear()

    def _label(self, node: Node) -> None:
        if isinstance(value := self._values.get(node), Value):
            maker = node.all_input_nodes[0] if node.target is operator.getitem else node
            self.graph.set_label(value, len(self.labelled), self.spans.get(maker, self.spans[node]).start)
            self.labelled.append(node)

    def _spec(self, example: object, is_read: bool = True) -> tuple[b.TensorType, list[Size]]:
        """What only libraries will see needs no type, and is not checked against what was traced."""
        if not is_read or not isinstance(example, torch.Tensor) or obstacle(example) is not None:
            return OPAQUE
        if not self.sizes.can_express(*example.shape, *example.stride()):
            return OPAQUE
        kind = b.TensorType(DTYPES[example.dtype], self.sizes.shape(example.shape), place_of(example.device))
        return kind, self.sizes.shape(example.stride())

    def _add_input(self, node: Node, is_read: bool) -> None:
        self._values[node] = self._buffers[node] = b.input(self.graph, *self._spec(traced(node), is_read))

    def _add_constant(self, node: Node, constant: Any) -> None:
        if not isinstance(constant, torch.Tensor):
            self._values[node] = constant
        elif constant.dim() == 0 and constant.is_cpu and obstacle(constant) is None and self._is_literal(node):
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                self._values[node] = b.full(self.graph, self._spec(constant)[0], constant.item())
        else:
            node.meta.setdefault("val", constant)
            self.constants.append(constant)
            self._add_input(node, feeds_a_kernel(node))

    @staticmethod
    def _is_literal(node: Node) -> bool:
        """Whether it came from `torch.tensor(...)`, so that nobody can change it."""
        return "val" in node.meta and all(user.target == aten.lift_fresh_copy.default for user in node.users)

    def _add_call(self, node: Node) -> None:
        source = node.args[0] if node.args else None
        if isinstance(traced(node), SYMBOLIC):
            return  # each user works it out from the symbols
        if node.target is operator.getitem and isinstance(source, Node) and isinstance(self._values[source], dict):
            self._values[node] = self._values[source][node.args[1]]
            if source in self._bases:
                self._bases[node] = self._bases[source]
            elif source not in self._lowered:
                self._buffers[node] = self._values[node]
            return
        if node.target == aten._assert_tensor_metadata.default:
            return  # tracing has checked it
        self.graph.set_origin(op_name(node), source_line(node))
        try:
            self._lower(node)
        except UnsupportedError as reason:
            self._add_library_call(node, str(reason))

    def _lower(self, node: Node) -> None:
        lowering = LOWERINGS.get(node.target)
        if lowering is None:
            raise UnsupportedError("braze does not fuse this op")
        is_many = isinstance(traced(node), list | tuple)
        examples = list(traced(node)) if is_many else [traced(node)]
        results = [example for example in examples if not isinstance(example, int | torch.SymInt | None)]
        for result in results:
            if (reason := obstacle(result)) is not None:
                raise UnsupportedError(reason)
            self.sizes.shape([*result.shape, *result.stride()])
        if not results:
            raise UnsupportedError("it has no result")
        tensors = tree_leaves([results, *map(traced, node.all_input_nodes)])
        if (
            node.target not in FLOAT8_OPS
            and not lowering.is_view
            and any(getattr(t, "dtype", None) in FLOAT8 for t in tensors)
        ):
            raise UnsupportedError("braze only moves and converts float8")
        call = Call(self.graph, self.sizes, node, results, lambda: self._strided_view(node), self._stand_ins)
        args, kwargs = map_arg((node.args, node.kwargs), lambda operand: self._operand(operand, call))
        lowered = lowering.function(call, *args, **kwargs)
        values = [lowered] if isinstance(lowered, Value) else lowered
        fitted = {i: self._fit(v, e) for i, (v, e) in enumerate(zip(values, examples, strict=False)) if e is not None}
        self._values[node] = fitted if is_many else fitted[0]
        self._lowered.add(node)
        # Tracing gives a scatter into an expanded tensor its strides, which no real result has. Its views stand alone.
        base = self._base(node.all_input_nodes[0]) if lowering.is_view else None
        if base is not None and not self._has_impossible_strides(base):
            self._bases[node] = base

    def _operand(self, node: Node, call: Call) -> Any:
        example = traced(node)
        if isinstance(example, torch.SymInt):
            size = self.sizes.of(example)
            return size if size.constant is None else size.constant
        if isinstance(example, torch.SymFloat):
            return self.sizes.real(example.node.expr, call.place)
        value = self._values.get(node)
        if not isinstance(value, Value) or value.dtype == DType.opaque:
            raise UnsupportedError(obstacle(example) or "braze cannot express an operand's size")
        if value.place != call.place and (value.rank > 0 or value.place != CPU):
            raise UnsupportedError("it moves a tensor between devices")
        return b.transfer(value, call.place)

    def _fit(self, value: Value, example: torch.Tensor) -> Value:
        """Gives a lowering's result the traced dtype and shape, so that lowerings need not."""
        shape = self.sizes.shape(example.shape)
        if Size(0) in shape:
            return b.full(self.graph, self._spec(example)[0], 0)
        return b.reshape(b.cast(value, DTYPES[example.dtype]), shape)

    def _base(self, node: Node) -> Node:
        return self._bases.get(node, node)

    def _has_impossible_strides(self, base: Node) -> bool:
        return base in self._lowered and isinstance(traced(base), torch.Tensor) and is_expanded(traced(base))

    def _has_strides(self, node: Node, model: Value) -> bool:
        return self.sizes.shape(traced(node).stride()) == model.sizes

    def _buffer(self, node: Node) -> Value:
        if node in self._updated:
            return self._updated[node]
        if node not in self._buffers:
            self.graph.set_origin(
                op_name(node.all_input_nodes[0] if node.target is operator.getitem else node), source_line(node)
            )
            strides = [] if is_expanded(traced(node)) else self.sizes.shape(traced(node).stride())
            self._buffers[node] = b.materialize(self._values[node], strides)
        return self._buffers[node]

    def _view_of(self, base: Node, view: torch.Tensor) -> Value:
        offset = self.sizes.of(view.storage_offset() - traced(base).storage_offset())
        return b.as_strided(self._buffer(base), self.sizes.shape(view.shape), self.sizes.shape(view.stride()), offset)

    def _strided_view(self, node: Node) -> Value:
        base = self._base(node.all_input_nodes[0])
        if self._has_impossible_strides(base) or (node.target == aten.as_strided.default and base not in self._lowered):
            raise UnsupportedError("it may reach outside its operand")
        return self._view_of(base, traced(node))

    def _in_memory(self, node: Node, only_read: bool = False) -> Value:
        """The tensor as eager has it: with the same strides, and sharing memory with the same others."""
        base = self._twins.first(self._base(node)) if only_read else self._base(node)
        return self._view_of(base, traced(node)) if node in self._bases else self._buffer(base)

    def _mutate(self, node: Node, shares_memory: bool) -> bool:
        if node.target != aten.copy_.default:
            return False
        target, source = (self._values.get(operand) if isinstance(operand, Node) else None for operand in node.args[:2])
        if not isinstance(target, Value) or not isinstance(source, Value) or target.op != "input":
            return False
        if DType.opaque in (target.dtype, source.dtype) or target.place != source.place:
            return False
        self.graph.set_origin(op_name(node), source_line(node))
        b.mutate(target, b.broadcast_to(b.cast(source, target.dtype), target.shape))
        self._values[node] = self._buffers[node] = target
        # An output that views the new value views the input, and AOTAutograd reads its offset from it.
        new_value = node.all_input_nodes[-1]
        if (
            shares_memory
            and new_value not in self._bases
            and new_value in self._lowered
            and self._has_strides(new_value, target)
        ):
            self._updated[new_value] = target
        return True

    def _with_slots(self, arguments: Any, tensors: list[Value], integers: list[Size], only_read: bool = False) -> Any:
        def slot(node: Node) -> Any:
            example = traced(node)
            if isinstance(example, torch.SymInt) and self.sizes.can_express(example):
                integers.append(self.sizes.of(example))
                return Slot(True, len(integers) - 1)
            if node not in self._values:  # a symbolic number that only Python can compute
                tensors.append(self._call(node, "it computes a Python number", [-1], [OPAQUE])[0])
            elif isinstance(self._values[node], Value):
                tensors.append(self._in_memory(node, only_read))
            else:
                return self._values[node]
            return Slot(False, len(tensors) - 1)

        return map_arg(arguments, slot)

    def _add_library_call(self, node: Node, reason: str) -> None:
        self.library_nodes.add(node)
        example = traced(node)
        takes_items = isinstance(example, list | tuple) and all(u.target is operator.getitem for u in node.users)
        if not takes_items:
            spec = self._spec(example, feeds_a_kernel(node) or node.target in PRODUCTS)
            self._values[node] = self._buffers[node] = self._call(node, reason, [-1], [spec])[0]
            return
        is_read: dict[Any, bool] = {}
        for user in node.users:
            is_read[user.args[1]] = is_read.get(user.args[1], False) or feeds_a_kernel(user)
        specs = [self._spec(example[item], read) for item, read in is_read.items()]
        picks = [item % len(example) for item in is_read]
        self._values[node] = dict(zip(is_read, self._call(node, reason, picks, specs), strict=True))

    def _call(self, node: Node, reason: str, picks: list[int], specs: list[Any]) -> list[Value]:
        tensors: list[Value] = []
        integers: list[Size] = []
        # Any other call might write to an operand, or return it.
        args, kwargs = self._with_slots((node.args, node.kwargs), tensors, integers, node.target in DIRECT)
        is_open = {name: any(isinstance(leaf, Slot) for leaf in tree_leaves(value)) for name, value in kwargs.items()}
        is_typed = not integers and all(tensor.dtype != DType.opaque for tensor in tensors)
        is_typed &= node.target not in PRODUCTS or specs != [OPAQUE]
        direct = direct_call(node, args, kwargs, tensors[0].place) if is_typed and node.target in DIRECT else None
        self.functions.append(
            b.LibraryFunction(
                op_name(node),
                getattr(node.target, "_op", node.target) if type(node.target) is torch._ops.OpOverload else node.target,
                tuple(args),
                {name: value for name, value in kwargs.items() if not is_open[name]},
                {name: value for name, value in kwargs.items() if is_open[name]},
                picks,
                direct,
            )
        )
        self.graph.set_origin(op_name(node), source_line(node))
        written = len(tensors) if writes_in_place(node) else 0
        return b.call(self.graph, len(self.functions) - 1, reason, tensors, integers, specs, written)
