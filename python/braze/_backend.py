"""The `torch.compile` backend."""

import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from braze import _native
from braze._check import Checker
from braze._importer import Importer, writes_in_place
from braze._lowerings import decompositions
from braze._lowerings.convolution import convolution_decompositions
from braze._lowerings.padding import padding_decompositions
from braze._lowerings.resampling import keep_interpolation_whole
from braze._options import parse_options
from braze._partition import Source, needs_stock_partitioner, partition, runner_inside
from braze._plain import needs_no_wrapper
from braze._segments import Boxed, compile_branches, compile_in_segments, depends_on_data

Observer = Callable[[_native.Report], None]


def boxed(function: Boxed) -> Boxed:
    """Tells AOTAutograd to pass one list, which the function may empty."""
    if not hasattr(function, "_boxed_call"):
        function._boxed_call = True  # type: ignore[attr-defined]
    return function


class Compiler:
    """Compiles the graphs that AOTAutograd makes of one graph of Dynamo's."""

    def __init__(
        self, options: _native.Options, observer: Observer | None, measure: bool = False, check: bool = False
    ) -> None:
        self.options = options
        self.observer = observer
        self.measure = measure
        self.checker_of = functools.cache(Checker) if check else None
        self.mutates = self.trains = False
        self.unwrapped: Callable[..., Any] | None = None

    def make_runner(
        self,
        graph: _native.Graph,
        functions: list[_native.LibraryFunction],
        kinds: str,
        constants: list[object],
        outputs: list[Any],
        source: Source,
    ) -> Boxed:
        runner = _native.Runner(graph, self.options, functions, kinds, constants, outputs)
        run = self.checker_of(source.importer).wrap(runner, source.inputs, source.saves) if self.checker_of else runner
        if (observer := self.observer) is None:
            return run

        def observed(arguments: list[Any]) -> Any:
            if self.measure:
                results, report = runner.measure(arguments)
                observer(report)
                return results
            observer(runner.explain(arguments))
            return run(arguments)

        return observed

    def compile_segment(self, module: GraphModule) -> Boxed:
        importer = Importer(module)
        inputs = module.graph.find_nodes(op="placeholder")
        kinds = importer.add_inputs(inputs)
        outputs: Any = module.graph.output_node().args[0]
        importer.add_nodes(module.graph.nodes, outputs, saves=self.trains)
        template = importer.add_outputs(outputs)
        return self.make_runner(
            importer.graph, importer.functions, kinds, importer.constants, template, Source(importer, inputs)
        )

    def compile(self, module: GraphModule) -> Boxed:
        self.mutates |= any(map(writes_in_place, module.graph.nodes))
        compile_branches(module, self.compile)
        if any(map(depends_on_data, module.graph.nodes)):
            return boxed(compile_in_segments(module, self.compile_segment))
        return boxed(runner_inside(module) or self.compile_segment(module))

    def compile_forward(self, module: GraphModule, input_types: Sequence[type]) -> Boxed:
        runner = self.compile(module)
        # A library call would need the wrapper to switch autograd and autocast off.
        is_all_kernels = isinstance(runner, _native.Runner) and not runner.calls_libraries
        if is_all_kernels and not self.trains and needs_no_wrapper(module, input_types):
            self.unwrapped = runner.call_with  # type: ignore[attr-defined]
        return runner

    def compile_backward(self, module: GraphModule) -> Boxed:
        # Backward may run inside a compiled function, and Dynamo must trace neither this nor its result.
        runner = torch._dynamo.disable(self.compile)(module)
        return boxed(torch._dynamo.disable(lambda arguments: runner(arguments)))

    def partition(self, joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
        self.mutates |= any(map(writes_in_place, joint.graph.nodes))
        self.trains = True
        if needs_stock_partitioner(joint):
            return min_cut_rematerialization_partition(joint, *args, **kwargs)
        compile_branches(joint, self.compile)
        return partition(self.make_runner, joint, kwargs["num_fwd_outputs"])

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        if any(isinstance(example, list | tuple | dict) for example in example_inputs):
            return flatten_graph_inputs(module, example_inputs, self)
        keep_interpolation_whole(module)
        # By this count DDP's graph splitter knows to make the first call, which AOTAutograd answers with fakes.
        counters["aot_autograd"]["total"] += 1
        simulates = bool(self.options.simulate)
        input_types = [type(example) for example in example_inputs]
        # braze never overwrites a saved tensor, so `retain_graph` need not be refused.
        with torch._functorch.config.patch(donated_buffer=False):
            compiled: Callable[..., Any] = aot_module_simplified(
                module,
                example_inputs,
                fw_compiler=lambda forward, _: self.compile_forward(forward, input_types),
                bw_compiler=lambda backward, _: self.compile_backward(backward),
                partition_fn=self.partition,
                decompositions=decompositions()
                | padding_decompositions(simulates)
                | convolution_decompositions(simulates),
                keep_inference_input_mutations=True,
            )
        if not self.mutates:
            return self.unwrapped or compiled

        def run(*arguments: Any) -> Any:
            try:
                return compiled(*arguments)
            except _native.OverlapError:
                # The traced graph assumed separate inputs. Only the ops in their own order give eager's answer.
                return module(*arguments)

        return run


def observing_backend(
    options: Mapping[str, Any] | None, observer: Observer | None, measure: bool = False
) -> Callable[..., Any]:
    """A backend that gives `observer`, if there is one, the report of each graph that it runs."""
    others = dict(options or {})
    check = bool(others.pop("check", False))
    parsed = parse_options(others)
    return lambda module, example_inputs: Compiler(parsed, observer, measure, check)(module, example_inputs)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point that `torch.compile(backend="braze")` finds."""
    if mode not in (None, "default"):
        raise ValueError(f"braze has no mode {mode!r}")
    compiled: Callable[..., Any] = observing_backend(options, None)(module, example_inputs)
    return compiled


def run_observed(
    fn: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any] | None,
    observer: Observer,
    measure: bool = False,
) -> None:
    fn = torch._dynamo.eval_frame.innermost_fn(fn._orig_mod if isinstance(fn, torch._dynamo.OptimizedModule) else fn)
    # Each report needs its own compilation, which must not use up the function's allowance of recompiles.
    # So the function is called through a copy of its code, where it has any.
    if isinstance(fn, types.FunctionType):
        copy = types.FunctionType(fn.__code__.replace(), fn.__globals__, fn.__name__, fn.__defaults__, fn.__closure__)
        copy.__kwdefaults__ = fn.__kwdefaults__
        fn = copy
    with torch._dynamo.config.patch(recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize):
        torch.compile(fn, backend=observing_backend(options, observer, measure), dynamic=False)(*args)
