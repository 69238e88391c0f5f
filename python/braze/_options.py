"""The options that every front end takes."""

import sys
from collections.abc import Mapping
from typing import Any

from braze import _native


def print_stage(stage: str, text: str, milliseconds: float) -> None:
    print(f"== {stage}, {milliseconds:.1f} ms\n{text}", file=sys.stderr)


def parse_options(options: Mapping[str, Any] | None) -> _native.Options:
    given = dict(options or {})
    simulate, dump = given.pop("simulate", None), given.pop("dump", False)
    keep_nan_checks = given.pop("keep_nan_checks", False)
    if given:
        raise ValueError(f"braze has no option {next(iter(given))!r}: it has 'simulate', 'dump' and 'keep_nan_checks'")
    if not isinstance(simulate, str | None):
        raise TypeError(f"the option 'simulate' takes the name of a GPU, not {simulate!r}")
    parsed = _native.Options()
    parsed.simulate = simulate or ""
    parsed.keep_nan_checks = bool(keep_nan_checks)
    if dump:
        parsed.dump = dump if callable(dump) else print_stage
    return parsed
