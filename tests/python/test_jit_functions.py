"""NumPy's functions under `braze.jit`, against NumPy."""

import itertools
import operator

import braze
import numpy as np
import pytest
import scipy.special
from braze._jit import elementwise
from jit_support import assert_same, check, random

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about NaN and empty slices

UFUNCS = sorted({getattr(np, name) for name in elementwise.LOWERINGS} | {np.power}, key=lambda ufunc: ufunc.__name__)
COMPARISONS = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]
FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 1.5, 3, 100]


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(FLOATS, dtype)
    limits = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([0, 1, -1, 2, -3, 7, 70], np.int64).astype(dtype).tolist() + list(limits)


def accepts(ufunc, *operands):
    try:
        with np.errstate(all="ignore"):
            ufunc(*operands)
    except (TypeError, ValueError):
        return False
    return True


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64])
def test_ufuncs_agree_on_awkward_values(dtype):
    x, y = (grid.ravel().copy() for grid in np.meshgrid(*[np.array(awkward(dtype), dtype)] * 2))
    usable = [ufunc for ufunc in UFUNCS + COMPARISONS if accepts(ufunc, *(x, y)[: ufunc.nin])]
    if x.dtype.kind != "f":
        usable.remove(np.reciprocal)  # of 0, NumPy's is an undefined conversion of infinity
    assert len(usable) > 50

    def fn(x, y):
        return {ufunc.__name__: ufunc(*(x, y)[: ufunc.nin]) for ufunc in usable}

    got = braze.jit(fn)(x, y)
    for name, expected in fn(x, y).items():
        try:
            assert_same(got[name], expected)
        except AssertionError as error:
            raise AssertionError(name) from error


def test_promotion_is_numpy_2s():
    dtypes = [bool, np.uint8, np.int8, np.int32, np.uint64, np.int64, np.float16, np.float32]
    arrays = [random(3, dtype=dtype) for dtype in dtypes]

    def fn(arrays, numbers):
        others = [*arrays, *numbers, 2, 2.5, True, np.float64(2), np.int16(2)]
        return [(x + y).dtype for x in arrays for y in others], [
            np.where(x > 0, x, y).dtype for x in arrays for y in others
        ]

    assert braze.jit(fn)(arrays, (3, 1.5)) == fn(arrays, (3, 1.5))


def test_integers_compare_exactly_whatever_their_dtypes():
    signed, unsigned = np.array([-1, 0, 2**62 + 1, 5]), np.array([2**64 - 1, 0, 2**62, 6], np.uint64)
    check(lambda a, b: [op(*pair) for op in COMPARISONS for pair in ((a, b), (b, a))], signed, unsigned)
    check(lambda x, n: (x < 300, x > -1, x == n, x.clip(-5, 300)), random(9, dtype=np.uint8), 256)


def test_a_python_integer_that_does_not_fit_is_numpys_error():
    add = check(operator.add, random(9, dtype=np.uint8), 200)
    with pytest.raises(OverflowError, match="300 out of bounds for uint8"):
        add(random(9, dtype=np.uint8), 300)


def test_scipys_special_functions_are_ufuncs_too():
    check(lambda x: [getattr(scipy.special, name)(x) for name in elementwise.SPECIAL], abs(random(40)) / 4)


REDUCTIONS = ["sum", "prod", "max", "min", "mean", "var", "std", "any", "all", "ptp", "count_nonzero", "average"]
REDUCTIONS += ["nansum", "nanprod", "nanmax", "nanmin", "nanmean", "nanvar", "nanstd"]


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, True), ((0, -1), False), ((), False)])
def test_reductions(dtype, axis, keepdims):
    x = random(5, 6, 3, dtype=dtype)
    if dtype is np.float32:
        x[1, 2, 1] = x[3, :, 0] = np.nan
    check(lambda x: [getattr(np, name)(x, axis=axis, keepdims=keepdims) for name in REDUCTIONS], x)


def test_a_scalar_has_a_last_axis_where_numpy_says_so():
    check(lambda x: (x.sum(-1), x.max(0), x.argmax(-1), x.cumsum(0), x.repeat(2, -1), x.mean(), x.var()), random())


def test_reductions_of_empty_arrays():
    names = ["sum", "prod", "mean", "var", "any", "all", "cumsum", "nansum"]
    check(lambda x: [getattr(np, name)(x, axis=axis) for name in names for axis in (0, 1, None)], random(0, 7))
    check(lambda x: (x.max(1), x.argmin(1), x.max(0, initial=2)), random(0, 7))
    for name in ("max", "min", "argmax"):
        with pytest.raises(ValueError, match=r"zero-size array|empty sequence"):
            braze.jit(lambda x, name=name: getattr(x, name)(0))(random(0, 7))


# Each is called with x and y of shape (6, 9), v of shape (9,), and six integers i in [-6, 6).
CALLS = (
    """
x.argmax(), x.argmin(axis=0), np.argmax(x, 1, keepdims=True), (x > 0).sum(0), (x > 0).argmax(1), (x > 0).max(0)
x.sum(1, where=y > 0, initial=2), x.mean(0, where=y > -1), x.max(1, where=y > 1, initial=-9), x.std(1, where=y > -1)
x.var(0, ddof=1), np.std(x, correction=1), x.mean(dtype=np.float64), i.mean(), i.sum(dtype=np.int8)
np.average(x, 1, abs(v)), np.average(x, weights=abs(y)), np.add.reduce(x), np.multiply.accumulate(v),
    np.subtract.outer(v, i)
x.cumsum(), x.cumprod(0), np.cumulative_sum(x, axis=1, include_initial=True), (x > 0).cumsum(1)
np.diff(x), np.diff(x, 2, axis=0), np.diff(v, prepend=np.float32(0)), np.diff(x > 0)
np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.norm(v, np.inf), np.linalg.vector_norm(x, ord=3, axis=1),
    np.linalg.norm(i, 0)
x @ y.T, x @ v, v @ x.T, v @ v, x[None] @ y.T, np.dot(x, v), x.dot(2), np.inner(x, y), np.outer(v, i), np.vdot(x, y)
np.vecdot(x, v), np.tensordot(x, y)[()], np.tensordot(x, y, (0, 0)), np.trace(x, 1), (x > 0) @ (v > 0), i @ i
np.einsum("ij,ij->i", x, y), np.einsum("ji", x), np.einsum("...j,j", x, v), np.einsum("ii->i", x[:, :6]),
    np.einsum("ij,kj,j->", x, y, v)
x.reshape(-1), x.reshape(3, -1, 3), np.reshape(x, (9, 6), order="F"), x.T.ravel(), x.flatten(),
    x.reshape(x.shape[::-1])
x.T, x.mT, x[None].transpose(2, 0, 1), np.moveaxis(x[None], 0, -1), x.swapaxes(0, 1), np.expand_dims(x, (0, 3)),
    x[:1].squeeze()
np.broadcast_to(v, x.shape), np.broadcast_arrays(v, i[:, None]), np.atleast_2d(v), np.meshgrid(v, i),
    np.meshgrid(v, i, indexing="ij")
np.concatenate([x, y[1:]]), np.concatenate([x, i[:, None]], 1), np.concatenate([x, v], None), np.stack([x, y], -1),
    np.append(v, i)
np.hstack([x, y]), np.vstack([x, v]), np.column_stack([i, x]), np.split(x, 3, 1), np.array_split(x, 4),
    np.split(v, [2, 7]), np.unstack(x[:2])
np.flip(x), np.fliplr(x), np.roll(x, 2), np.roll(x, (-1, 20), (0, 1)), np.tile(v, (2, 2)), np.tile(x, 2),
    x.repeat(2, 0), np.repeat(v[:2], [1, 3])
np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=(3, 4)),
    [np.pad(x, (2, 3), m) for m in ("edge", "wrap", "reflect", "symmetric")]
np.tril(x), np.triu(x, 2), np.diag(v, -1), np.diag(v, 2), np.diag(x, 1), x.diagonal(-2).copy(), np.zeros_like(x),
    np.ones_like(i, bool), np.full_like(v, 2.5)
x[1], x[-1, -2], x[1:-1, ::2], x[::-1, 7:1:-3], x[..., None, 3], x[4:2], x[-99:99], x[:, 8:], x[()], x[...],
    x[1:] - x[:-1], x[0, 0][None]
x[i], x[:, i], x[i, i], x[i[:, None], i], x[1:, i], x[2, i], x[None, i, None, 1], x[[0, -1]], x[[]],
    x[np.arange(6) > 2], x[i[0]]
np.take(x, i), np.take(x, i * 5, 1, mode="wrap"), x.take(i, 0, mode="clip"),
    np.take_along_axis(x, x.argmax(1, keepdims=True), 1)
np.where(x > 0, x, 0), np.where(v, 1, 2.5), np.select([x > 1, x > 0], [x, y], 7), x.clip(-1, y), np.clip(x, max=0.5),
    np.clip(i, 0.5, None)
np.round(x * 9), x.astype(float).round(2), np.round(i * 7, -1), np.nan_to_num(np.log(x) / (y > 0)),
    np.isclose(x, x + y * 1e-5), np.sinc(x), divmod(i, 4)
x**2, x**-1, abs(x) ** 0.5, 2**x, i**3, i ** abs(i), x ** x.ndim, np.add(x, y, dtype=np.float64), -x, +x, ~i,
    1 << abs(i), x.astype(np.int32), x.real, x.imag
x * [1, 2, 3, 4, 5, 6, 7, 8, 9], x + np.arange(9), x + np.ones(x.shape), np.arange(x.shape[1]) * v,
    np.stack([v[0], v[1]]), x * [v[0]], np.shape(x), x.size
""".replace("\n    ", " ")
    .strip()
    .splitlines()
)


@pytest.mark.parametrize("source", CALLS, ids=lambda source: source[:24])
def test_calls(source):
    arrays = random(6, 9), random(6, 9, seed=1), random(9), np.array([3, -6, 0, 5, -1, 3])
    check(eval(f"lambda x, y, v, i: ({source})"), *arrays)


def test_every_slice():
    ends = [None, -9, -3, 0, 2, 9]
    keys = [slice(*parts) for parts in itertools.product(ends, ends, [1, 3, -1, -2])]
    check(lambda x: np.concatenate([x[key] for key in keys]), np.arange(7))


def test_the_array_api():
    def fn(x):
        xp = x.__array_namespace__()
        rows, columns = x.shape
        made = xp.zeros(x.shape), xp.ones((rows, 2), dtype=xp.int8), xp.full((columns,), 3), xp.eye(rows, columns, k=1)
        ranges = xp.arange(rows), xp.arange(columns, 0, -2), xp.arange(0, 1, 0.25), xp.linspace(0, 1, rows)
        y = xp.astype(xp.permute_dims(x, (1, 0)), xp.float64) * xp.pi + xp.finfo(x.dtype).eps
        assert xp.isdtype(x.dtype, "real floating")
        return made, ranges, xp.concat([y, xp.asarray(y, device=x.device)]), xp.linalg.vector_norm(xp.atan(x), axis=0)

    jitted = check(fn, random(6, 9))
    check(jitted, random(11, 7))
    assert jitted.trace_count == 1
