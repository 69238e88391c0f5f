"""AOTAutograd's `partition_fn`. braze's C++ picks the cut; this builds the two FX graphs around its programs."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._functorch.partitioners import must_recompute
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule

from braze import _native as b
from braze._importer import SYMBOLIC, Importer, traced, writes_in_place
from braze._lowerings.table import aten
from braze._segments import Boxed, depends_on_data


class Source(NamedTuple):
    """Where a runner's graph came from: the placeholders of its last arguments, and the outputs that it saves."""

    importer: Importer
    inputs: Sequence[Node]
    saves: slice | None = None


MakeRunner = Callable[[b.Graph, list[b.LibraryFunction], str, list[object], list[Any], Source], Boxed]


def ancestors(roots: Sequence[Any]) -> set[Node]:
    found: set[Node] = set()
    pending = [root for root in roots if isinstance(root, Node)]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def needs_stock_partitioner(joint: GraphModule) -> bool:
    """Effects and compiled autograd rewrite or inspect the ATen graphs of the two passes."""

    def is_special(node: Node) -> bool:
        is_many = isinstance(traced(node), list | tuple)
        return (
            depends_on_data(node)
            or node.meta.get("partitioner_tag") == "must_be_in_backward"
            or node.meta.get("saved_tensor_with_no_vc_check", False)
            or (
                isinstance(node.target, torch._ops.HigherOrderOperator)
                and node.target is not torch.ops.higher_order.cond
            )
            or (writes_in_place(node) and node.target != aten.copy_.default)
            or (node.op == "placeholder" and not node.name.startswith(("primals_", "tangents_")))
            or (node.op == "placeholder" and not isinstance(traced(node), (torch.Tensor, *SYMBOLIC)))
            or (is_many and node.op != "output" and any(user.target is not operator.getitem for user in node.users))
        )

    under_compiled_autograd = torch._dynamo.config.compiled_autograd
    return under_compiled_autograd or any(map(is_special, joint.graph.nodes))


def can_repeat(node: Node) -> bool:
    """Whether a library call gives the same again, and nobody else takes part in it."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return True
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return "c10d" not in node.target.namespace
    names = [argument.name for argument in node.target._schema.arguments]
    return "dropout_p" in names and not (dict(zip(names, node.args, strict=False)) | node.kwargs).get("dropout_p")


def checkpointed_ops(importer: Importer) -> list[b.Checkpointed]:
    return [
        b.Checkpointed(
            span.start,
            span.stop,
            node.meta["ac_graph_id"],
            not must_recompute(node) or not (importer.is_fused(node) or can_repeat(node)),
        )
        for node, span in importer.spans.items()
        if "ac_graph_id" in node.meta
    ]


def shell(runner: Boxed, inputs: Sequence[tuple[str, Any]], outputs: Sequence[Any]) -> GraphModule:
    """An FX graph of one call. `inputs` are names and examples; in `outputs`, None stays None."""

    def run_braze(*arguments: Any) -> Any:
        return runner(list(arguments))

    def with_example(node: Node, example: Any) -> Node:
        node.meta["val"] = example
        return node

    run_braze.runner = runner  # type: ignore[attr-defined]
    graph = torch.fx.Graph()
    call = graph.call_function(run_braze, tuple(with_example(graph.placeholder(n), example) for n, example in inputs))
    graph.output(
        tuple(
            None if example is None else with_example(graph.call_function(operator.getitem, (call, i)), example)
            for i, example in enumerate(outputs)
        )
    )
    return _LazyGraphModule(torch.nn.Module(), graph)


def runner_inside(module: GraphModule) -> Boxed | None:
    """The runner, if `module` is a shell that nobody has added to."""
    targets = [node.target for node in module.graph.nodes if node.op == "call_function"]
    runners = [target.runner for target in targets if hasattr(target, "runner")]
    if runners and all(target is operator.getitem for target in targets[1:]):
        return runners[0]  # type: ignore[no-any-return]
    return (lambda arguments: module(*arguments)) if runners else None


def partition(make_runner: MakeRunner, joint: GraphModule, num_fwd_outputs: int) -> tuple[GraphModule, GraphModule]:
    nodes = list(joint.graph.nodes)
    results = torch.utils._pytree.tree_leaves(nodes[-1].args)
    outputs, gradients = results[:num_fwd_outputs], results[num_fwd_outputs:]
    placeholders = joint.graph.find_nodes(op="placeholder")
    primals = [node for node in placeholders if node.name.startswith("primals_")]
    tangents = placeholders[len(primals) :]
    tagged = [node for node in nodes if node.meta.get("partitioner_tag") in ("is_forward", "must_be_in_forward")]
    forward_nodes = ancestors([*outputs, *(node for node in tagged if node.op == "call_function")])

    importer = Importer(joint)
    kinds = importer.add_inputs(primals, tangents)
    importer.add_nodes((node for node in nodes if node in forward_nodes), outputs)
    forward_template = importer.add_outputs(outputs)
    importer.end_forward_pass()
    checkpointed = checkpointed_ops(importer)
    boundary, kept_outputs = len(importer.graph), len(importer.graph.outputs)
    importer.add_nodes((node for node in nodes if node not in forward_nodes), gradients)
    backward_template = importer.add_outputs(gradients)

    symbols = importer.sizes.symbols
    forward_inputs = len(importer.constants) + kinds[: len(primals)].count("t")
    forward, backward = b.partition(
        importer.graph, boundary, forward_inputs, kept_outputs, [s.node.hint for s in symbols], checkpointed
    )
    saved = len(forward.outputs) - kept_outputs
    kept_integers = sum(isinstance(node, Node) and isinstance(traced(node), torch.SymInt) for node in outputs)
    forward_template += [b.Slot(False, kept_outputs + i) for i in range(saved)]
    forward_template += [b.Slot(True, kept_integers + i) for i in range(len(symbols))]
    backward_kinds = "i" * len(symbols) + "t" * saved + kinds[len(primals) :].replace("i", "_")

    def examples(items: Sequence[Any]) -> list[Any]:
        return [traced(item) if isinstance(item, Node) else item for item in items]

    # AOTAutograd only counts the saved tensors, so they need no real shapes.
    with torch._guards.detect_fake_mode(examples(placeholders)) or contextlib.nullcontext():
        stand_ins = [torch.empty(0)] * saved
    carried = [(f"saved_{i}", example) for i, example in enumerate([*symbols, *stand_ins])]
    return (
        shell(
            make_runner(
                forward,
                importer.functions,
                kinds[: len(primals)],
                importer.constants,
                forward_template,
                Source(importer, primals, slice(len(outputs), None)),
            ),
            [(node.name, traced(node)) for node in primals],
            [*examples(outputs), *stand_ins, *symbols],
        ),
        shell(
            make_runner(
                backward, importer.functions, backward_kinds, [], backward_template, Source(importer, tangents)
            ),
            [*carried, *((node.name, traced(node)) for node in tangents)],
            examples(gradients),
        ),
    )
