"""Running a function under `braze.jit` beside NumPy."""

import copy

import braze
import numpy as np

TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-12}  # by the size of a float


def random(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    values = rng.integers(0 if kind in "ub" else -9, 2 if kind == "b" else 10, shape) if kind in "iub" else None
    return np.asarray(rng.standard_normal(shape) if values is None else values).astype(dtype)


def assert_same(got, expected):
    """Equal in structure, type, dtype and shape; floats up to their rounding, and all else exactly."""
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic) and expected.dtype.kind == "f":
        tolerance = TOLERANCES[expected.itemsize]
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def check(fn, *args, kernels=None, options=None):
    """Compares the results, and the arguments afterwards. Returns the jitted function."""
    jitted = fn if isinstance(fn, braze.Jitted) else braze.jit(fn, options=options)
    theirs = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = jitted.__wrapped__(*theirs)
    launches = braze.stats()["kernel_launches"]
    assert_same(jitted(*args), expected)
    assert_same(args, theirs)
    assert kernels in (None, braze.stats()["kernel_launches"] - launches)
    return jitted
