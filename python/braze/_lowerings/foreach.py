"""The list ops of optimizers and gradient clipping, as the same op on each tensor."""

from collections.abc import Callable
from typing import Any

import torch

from braze._lowerings.table import aten

NAMESAKES = """
    abs add addcdiv addcmul ceil clamp_max clamp_min copy cos div exp floor lerp log max mul neg pow reciprocal
    rsqrt sigmoid sign sin sqrt sub tanh zero
""".split()  # noqa: SIM905
OTHERS: dict[str, Callable[..., Any]] = {
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
}


def on_each(name: str) -> Callable[..., Any]:
    op = OTHERS.get(name) or getattr(aten, name)

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        if name in ("addcdiv", "addcmul") and len(args) == 4:
            if isinstance(args[3], torch.Tensor):
                return NotImplemented  # a tensor of scalars, which only the host can unpack
            return [op(*row[:3], value=row[3]) for row in rows(args)]
        return [op(*row, **kwargs) for row in rows(args)]

    return decomposition


def rows(args: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """The arguments for each tensor. What is not a list is the same for all."""
    length = max(len(arg) for arg in args if isinstance(arg, list | tuple))
    return [tuple(arg[i] if isinstance(arg, list | tuple) else arg for arg in args) for i in range(length)]


def foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    packets = {name: getattr(aten, f"_foreach_{name}") for name in (*NAMESAKES, *OTHERS)}
    return {
        overload: on_each(name)
        for name, packet in packets.items()
        for overload in (getattr(packet, kind) for kind in packet.overloads())
        if not overload._schema.is_mutable
    }
