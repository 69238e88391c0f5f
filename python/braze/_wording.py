"""The phrases that a report's text and its drawing share."""

from collections.abc import Sequence

from braze._native import KernelReport, Report


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(number: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return counted(number, "byte")


def duration(microseconds: float) -> str:
    return f"{microseconds / 1e3:.2f} ms" if microseconds >= 1e3 else f"{microseconds:.1f} us"


def op_name(op: str) -> str:
    return op.removeprefix("aten.")


def summary(graphs: Sequence[Report]) -> str:
    kernels = [kernel for graph in graphs for kernel in graph.kernels]
    text = f"{counted(len(kernels), 'kernel')}, {counted(sum(len(g.library_calls) for g in graphs), 'library call')}"
    total = sum(kernel.microseconds for kernel in kernels)
    return f"{text}, {duration(total)} in kernels" if total else text


def traffic(kernel: KernelReport) -> str:
    if not kernel.microseconds:
        return size(kernel.bytes)
    share = kernel.floor_microseconds / kernel.microseconds
    return f"{size(kernel.bytes)} in {duration(kernel.microseconds)}, {share:.0%} of the memory floor"


def places(sources: Sequence[str]) -> str:
    """Such as "model.py:12, 13; norm.py:4". Code that is in no file, such as <stdin>, has no line to look at."""
    lines: dict[str, list[str]] = {}
    for source in sources:
        file, _, line = source.rpartition(":")
        if not (file.startswith("<") and file.endswith(">")):
            lines.setdefault(file, []).append(line)
    return "; ".join(f"{file}:{', '.join(own)}".removeprefix(":") for file, own in lines.items())


def details(kernel: KernelReport) -> list[str]:
    where, unchecked = places(kernel.sources), ", ".join(kernel.dropped_nan_checks)
    lines = [
        kernel.schedule,
        ", ".join(map(op_name, kernel.ops)),
        where and f"at {where}",
        unchecked and f"no NaN check needed in: {unchecked}",
    ]
    return [line for line in lines if line]
