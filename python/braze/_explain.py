"""What braze does with a function, in words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from braze import _native


@dataclass(frozen=True)
class Kernel:
    """One launch of a generated kernel."""

    name: str
    device: str
    schedule: str
    ops: list[str]
    sources: list[str]
    bytes: int
    dropped_nan_checks: list[str]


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
    """The kernels, library calls and cuts of one call, each list in the order it ran."""

    kernels: list[Kernel] = field(default_factory=list)
    library_calls: list[Break] = field(default_factory=list)
    cuts: list[Break] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{_count(self.kernels, 'kernel')}, {_count(self.library_calls, 'library call')}"]
        for kernel in self.kernels:
            lines.append(f"kernel {kernel.name} on {kernel.device}, {_size(kernel.bytes)}")
            lines.append(f"    {kernel.schedule}")
            if kernel.ops:
                lines.append(f"    {', '.join(op.removeprefix('aten.') for op in kernel.ops)}")
            if kernel.dropped_nan_checks:
                lines.append(f"    no NaN check needed in: {', '.join(kernel.dropped_nan_checks)}")
        lines += [f"library call {call}" for call in self.library_calls]
        lines += [f"cut after {cut}" for cut in self.cuts]
        return "\n".join(lines)

    __repr__ = __str__

    def _extend(self, part: _native.Report) -> None:
        self.kernels += [
            Kernel(k.name, k.device, k.schedule, k.ops, k.sources, k.bytes, k.dropped_nan_checks) for k in part.kernels
        ]
        self.library_calls += [Break(c.op, c.source, c.reason) for c in part.library_calls]
        self.cuts += [Break(c.op, c.source, c.reason) for c in part.cuts]


def _count(items: list[Any], noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"


def _size(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"


def explain(fn: Callable[..., Any], *args: Any, options: Mapping[str, Any] | None = None) -> Report:
    """Compile `fn`, run it once on `args`, and report what ran.

    The report includes the backward pass if `fn` itself calls `backward` or `torch.autograd.grad`.
    `options` are those of `torch.compile(backend="braze", options=...)`.
    """
    from braze._backend import run_observed  # importing braze does not import PyTorch

    report = Report()
    run_observed(fn, args, options, report._extend)
    return report
