"""The `braze` command."""

import argparse
import platform
import re
import signal
import sys
from importlib import metadata
from pathlib import Path

from braze import Report, __version__, _native, _wording
from braze._options import parse_options

NEIGHBOURS = ("numpy", "torch", "cupy", "cupy-cuda12x", "cupy-cuda13x")
USUAL_SYMBOL = 1024
MOST_FILE_BYTES = 64 << 20
# The comments with which an internal error records its call.
INTEGERS = re.compile(r"^\s*# integers \[([-\d, ]*)\]", re.MULTILINE)
INPUT = re.compile(r"^\s*# input \[([\d, ]*)\], strides \[([\d, ]*)\], (\d+) bytes", re.MULTILINE)

Layout = tuple[list[int], list[int], int]


def describe(cache: _native.CacheUsage) -> str:
    return f"{_wording.counted(cache.kernels, 'kernel')}, {_wording.size(cache.bytes)}, in {cache.folder}"


def info(_: argparse.Namespace) -> None:
    system, cache = _native.describe_system(), _native.cache_usage()
    rows = {"braze": __version__, "LLVM": system.llvm_version, "Python": platform.python_version()}
    rows |= {name: found.version for name in NEIGHBOURS for found in metadata.distributions(name=name)}
    rows["cpu"] = f"{system.cpu}, {system.vector_bits}-bit vectors, {_wording.counted(system.threads, 'thread')}"
    rows["CUDA"] = f"{system.cuda_version // 1000}.{system.cuda_version % 1000 // 10}" if system.gpus else "no GPU"
    rows |= {f"cuda:{ordinal}": gpu for ordinal, gpu in enumerate(system.gpus)}
    rows["cache"] = describe(cache) if cache.folder else "off: its folder cannot be made, or others can write to it"
    for name, value in rows.items():
        print(f"{name:14}{value}")


def clear_cache(_: argparse.Namespace) -> None:
    cache = _native.clear_cache()
    print(f"removed {describe(cache)}" if cache.folder else "there is no cache")


def integers_in(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def example_call(graph: _native.Graph, text: str, symbols: list[int] | None) -> tuple[list[Layout], list[int]]:
    """The call that the file records, or else one with dense inputs."""
    if symbols is None and (recorded := INTEGERS.search(text)):
        layouts = [(integers_in(shape), integers_in(steps), int(past)) for shape, steps, past in INPUT.findall(text)]
        return layouts, integers_in(recorded[1])
    count = _native.symbol_count(graph)
    if symbols is not None and len(symbols) != count:
        raise ValueError(f"the graph has {_wording.counted(count, 'symbol')}, and --symbols needs a size for each")
    value = _native.Guards(symbols or [USUAL_SYMBOL] * count).example
    return [
        ([*map(value, x.shape)], [*map(value, x.sizes or _native.row_major_strides(x.shape))], 0) for x in graph.inputs
    ], [*map(value, _native.integer_inputs(graph))]


def compile_file(arguments: argparse.Namespace) -> None:
    with arguments.file.open(encoding="utf-8-sig") as file:
        text = file.read(MOST_FILE_BYTES + 1)
    if len(text) > MOST_FILE_BYTES:
        raise ValueError(f"the file is past the limit of {MOST_FILE_BYTES >> 20} MiB")
    graph, stages = _native.parse_graph(text), []

    def show(stage: str, result: str, milliseconds: float) -> None:
        stages.append(stage)
        if arguments.stage == "all":
            print(f"== {stage}, {milliseconds:.1f} ms")
        if arguments.stage in (stage, "all"):
            print(result.rstrip("\n"), flush=True)

    simulated = None if arguments.device == "cpu" else arguments.device
    options = parse_options({"simulate": simulated, "dump": show if arguments.stage else None})
    report = Report(title=f"{arguments.file.name} for {arguments.device}")
    report._extend(_native.compile_for_layouts(graph, options, *example_call(graph, text, arguments.symbols)))
    if arguments.stage is None:
        print(report)
    elif arguments.stage not in (*stages, "all"):
        raise ValueError(f"there is no stage {arguments.stage!r}: the stages are {', '.join(stages)}")
    if arguments.html:
        report.save(arguments.html)


def size(text: str) -> int:
    if not 0 <= int(text) < 2**63:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("braze", description="A just-in-time fusion compiler for tensor programs.")
    parser.add_argument("--version", action="version", version=f"braze {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show the devices, the versions and the cache").set_defaults(run=info)
    cache = commands.add_parser("cache", help="manage the kernels on disk").add_subparsers(required=True)
    cache.add_parser("clear", help="delete them").set_defaults(run=clear_cache)
    compiler = commands.add_parser("compile", help="compile a graph in text form, without running it")
    compiler.set_defaults(run=compile_file)
    compiler.add_argument("file", type=Path, metavar="FILE")
    compiler.add_argument("--device", default="cpu", help="cpu (the default), h100, a100, t4 or tiny")
    compiler.add_argument("--stage", help="print what a stage makes, such as fuse, schedule or codegen; or all")
    compiler.add_argument("--symbols", type=size, nargs="+", metavar="N", help=f"s0, s1...; {USUAL_SYMBOL} by default")
    compiler.add_argument("--html", type=Path, metavar="PATH", help="also save the report, with its drawing")
    return parser


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `braze compile ... | head` ends quietly
    arguments = make_parser().parse_args()
    try:
        arguments.run(arguments)
    except OSError as error:
        sys.exit(f"braze: {error}")
    except (ValueError, IndexError, RuntimeError) as error:
        sys.exit(f"{getattr(arguments, 'file', 'braze')}: {error}")


if __name__ == "__main__":
    main()
