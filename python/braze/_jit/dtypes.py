"""NumPy's dtypes as braze's, and NumPy 2's promotion with bfloat16 added."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from braze._native import DType

NumPyDType = np.dtype[Any]

BFLOAT16, FLOAT16, FLOAT32 = np.dtype(ml_dtypes.bfloat16), np.dtype("float16"), np.dtype("float32")
FROM_NUMPY: dict[NumPyDType, DType] = {
    np.dtype("bool"): DType.bool,
    **{np.dtype(f"{kind}{size}"): DType[f"{kind}{8 * size}"] for kind in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): DType[f"f{8 * size}"] for size in (2, 4, 8)},
    BFLOAT16: DType.bf16,
}
TO_NUMPY = {ours: theirs for theirs, ours in FROM_NUMPY.items()}


def to_braze(dtype: Any) -> DType:
    if (known := FROM_NUMPY.get(np.dtype(dtype))) is None:
        raise TypeError(f"braze.jit does not compute in {np.dtype(dtype)}")
    return known


def is_float(dtype: NumPyDType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def promote(rule: Callable[..., Sequence[NumPyDType]], kinds: Sequence[Any]) -> list[NumPyDType]:
    """Applies one of NumPy's rules. bfloat16 ranks as float16 does, and the two meet in float32."""
    dtypes = [kind for kind in kinds if isinstance(kind, np.dtype)]
    if BFLOAT16 not in dtypes:
        return list(rule(*kinds))
    stand_in = FLOAT32 if FLOAT16 in dtypes else FLOAT16
    results = rule(*(stand_in if isinstance(kind, np.dtype) and kind == BFLOAT16 else kind for kind in kinds))
    return [BFLOAT16 if result == FLOAT16 else result for result in results]
