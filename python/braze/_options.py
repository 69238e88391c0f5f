"""The options that every front end takes."""

import sys
from collections.abc import Mapping
from typing import Any

from braze import _native

NAMES = "simulate", "vectors", "dump", "keep_nan_checks"


def print_stage(stage: str, text: str, milliseconds: float) -> None:
    print(f"== {stage}, {milliseconds:.1f} ms\n{text}", file=sys.stderr)


def parse_options(options: Mapping[str, Any] | None) -> _native.Options:
    given = dict(options or {})
    if "check" in given:
        raise ValueError("'check' is an option of torch.compile: it compares with eager PyTorch")
    if unknown := [name for name in given if name not in NAMES]:
        known = ", ".join(map(repr, NAMES))
        raise ValueError(f"braze has no option {unknown[0]!r}: it has {known}, and under torch.compile 'check'")
    parsed = _native.Options()
    for name, meaning in (("simulate", "a GPU"), ("vectors", "an instruction set")):
        if not isinstance(given.get(name), str | None):
            raise TypeError(f"the option {name!r} takes the name of {meaning}, not {given[name]!r}")
        setattr(parsed, name, given.get(name) or "")
    parsed.keep_nan_checks = bool(given.get("keep_nan_checks"))
    if dump := given.get("dump"):
        parsed.dump = dump if callable(dump) else print_stage
    return parsed
