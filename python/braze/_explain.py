"""What braze does with a function, in words."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from braze import _native, _wording
from braze._jit import Jitted, jit
from braze._jit.libraries import Torch, adapter_for
from braze._jit.trace import leaves


@dataclass(frozen=True)
class Kernel:
    """One launch of a generated kernel. The times are None unless they were measured."""

    name: str
    device: str
    schedule: str
    ops: list[str]
    sources: list[str]
    bytes: int
    dropped_nan_checks: list[str]
    microseconds: float | None = None
    floor_microseconds: float | None = None

    @property
    def floor_share(self) -> float | None:
        """The time that moving its bytes takes, as a share of the time that it took."""
        return (self.floor_microseconds or 0) / self.microseconds if self.microseconds else None


@dataclass(frozen=True)
class Break:
    """A library call, or a value that passes through memory from one kernel to another."""

    op: str
    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.op}{f' at {self.source}' if self.source else ''}: {self.reason}"


@dataclass
class Report:
    """The kernels, library calls and cuts of one call, each list in the order it ran. A notebook draws it."""

    kernels: list[Kernel] = field(default_factory=list)
    library_calls: list[Break] = field(default_factory=list)
    cuts: list[Break] = field(default_factory=list)
    title: str = "braze"
    _graphs: list[_native.Report] = field(default_factory=list, compare=False)

    def __str__(self) -> str:
        lines = [_wording.summary(self._graphs)]
        for kernel in (kernel for graph in self._graphs for kernel in graph.kernels):
            lines.append(f"kernel {kernel.name} on {kernel.device}, {_wording.traffic(kernel)}")
            lines += [f"    {line}" for line in _wording.details(kernel)]
        lines += [f"library call {call}" for call in self.library_calls]
        lines += [f"cut after {cut}" for cut in self.cuts]
        return "\n".join(lines)

    __repr__ = __str__

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the drawing and the details as one HTML file, which needs no network and runs no script."""
        from braze._html import page

        Path(path).write_text(page(self.title, self._graphs), encoding="utf-8")

    def _repr_html_(self) -> str:
        from braze._html import fragment

        return fragment(self.title, self._graphs)

    def _extend(self, graph: _native.Report) -> None:
        self._graphs.append(graph)
        for k in graph.kernels:
            times = (k.microseconds, k.floor_microseconds) if k.microseconds else (None, None)
            self.kernels.append(
                Kernel(k.name, k.device, k.schedule, k.ops, k.sources, k.bytes, k.dropped_nan_checks, *times)
            )
        self.library_calls += [Break(c.op, c.source, c.reason) for c in graph.library_calls]
        self.cuts += [Break(c.op, c.source, c.reason) for c in graph.cuts]


def _is_array_code(args: Sequence[Any]) -> bool:
    """Whether there are arrays among the arguments, and none is PyTorch's."""
    try:
        adapters = {adapter_for(type(leaf)) for leaf in leaves(args)} - {None}
    except TypeError:  # a subclass, which only torch.compile may understand
        return False
    return bool(adapters) and not any(isinstance(adapter, Torch) for adapter in adapters)


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    options: Mapping[str, Any] | None = None,
    measure: bool = False,
    **kwargs: Any,
) -> Report:
    """Compile `fn` for these arguments, and report its kernels, cuts and library calls.

    A function under `braze.jit`, or one whose arrays are not PyTorch's, is traced as `braze.jit` does. Any other
    goes through `torch.compile` and runs once, with its backward pass if it calls `backward` itself.
    `options` are those of either. With `measure`, the kernels run and are timed.
    """
    report = Report(title=getattr(fn, "__name__", type(fn).__name__))
    if isinstance(method := getattr(fn, "__func__", None), Jitted):
        fn, args = method, (fn.__self__, *args)  # type: ignore[attr-defined]
    if isinstance(fn, Jitted) and options:
        fn = jit(fn.__wrapped__, options={**fn.options, **options})
    elif not isinstance(fn, Jitted) and _is_array_code((args, kwargs)):
        fn = jit(fn, options=options)
    if isinstance(fn, Jitted):
        report._extend(fn.report(args, kwargs, measure))
        return report

    from braze._backend import run_observed  # importing braze does not import PyTorch

    run_observed((lambda *given: fn(*given, **kwargs)) if kwargs else fn, args, options, report._extend, measure)
    return report
