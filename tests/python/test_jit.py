"""How `braze.jit` traces: symbolic sizes and numbers, structures, writes, and its errors."""

import collections
import copy
import math
import pickle
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import braze
import numpy as np
import pytest
import scipy.special
from jit_support import assert_same, check, random

PROGRAMS = runpy.run_path(Path(__file__).parents[2] / "benchmarks/array_programs.py")["PROGRAMS"]
Pair = collections.namedtuple("Pair", "first second")


@braze.jit
def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("simulate", [None, "h100", "tiny"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_the_benchmarks_programs_fuse(program, simulate):
    arrays = program.make(np.random.default_rng(0), 3000)
    jitted = check(partial(program.fn, np), *arrays, options={"simulate": simulate})
    assert 1 <= len(braze.explain(jitted, *arrays).kernels) <= 3


def test_new_sizes_need_no_new_trace_or_kernel():
    jitted = check(softmax.__wrapped__, random(40, 700), kernels=1)
    compiled = braze.stats()["plans_compiled"]
    check(jitted, random(50, 1001), kernels=1)
    assert (jitted.trace_count, braze.stats()["plans_compiled"]) == (1, compiled)


def test_one_function_serves_every_pattern_of_sizes():
    add = braze.jit(lambda x, y: x + y)
    for first, second in [((7, 7), (7,)), ((8, 7), (7,)), ((7, 1), (9,)), ((0, 7), (1, 7)), ((), ()), ((7, 7), (7,))]:
        check(add, random(*first), random(*second))
    assert add.trace_count == 5
    with pytest.raises(ValueError, match=r"broadcast together with shapes \(8, 7\) \(9,\)"):
        add(random(8, 7), random(9))


def test_sizes_that_only_happen_to_be_equal_are_checked_on_each_call():
    jitted = check(lambda x, y: (x[1:] * y).sum() + x[6:] * y, random(7), random(6))
    with pytest.raises(ValueError, match="broadcast"):
        jitted(random(9), random(6))
    check(lambda x, y: x[1:] * y + np.arange(6), random(7), random(6), kernels=1)


def test_python_may_branch_on_sizes_and_numbers():
    def fn(x, steps, rate):
        for _ in range(steps):
            x = x / math.sqrt(x.shape[0]) if x.shape[0] > 10 and rate > 0 else x[: x.shape[0] // 2] * rate
        return x, x.shape, rate / 2

    jitted = braze.jit(fn)
    for arguments in [(20, 1, 1.0), (30, 1, 1.0), (30, 1, -1.0), (30, 2, -1.0), (9, 1, 2.0), (10, 1, 3.0)]:
        check(jitted, random(arguments[0]), *arguments[1:])
    assert jitted.trace_count == 5


def test_numbers_that_change_need_no_new_trace_or_kernel():
    def fn(x, rate, step):
        assert isinstance(rate, float)
        assert isinstance(step, int)
        return x * (1 - rate**step) + np.exp(-rate) * step / x.shape[0] ** 0.5

    jitted = check(fn, random(9), 0.5, 2)
    compiled = braze.stats()["plans_compiled"]
    for rate, step in [(0.25, 3), (-1.5, 7), (np.inf, 100)]:
        check(jitted, random(9), rate, step, kernels=1)
    assert (jitted.trace_count, braze.stats()["plans_compiled"]) == (1, compiled)
    check(jitted, random(9), 0.5, -3)


def test_products_of_integers_do_not_wrap_around():
    jitted = braze.jit(lambda x, n: x + n * n * n)
    for n in (5, 2**30, -(2**40)):
        check(jitted, random(9, dtype=float), n)


def test_a_numpy_scalar_may_be_an_axis_or_a_flag():
    jitted = braze.jit(lambda x, axis, flag, scale: x.sum(axis) * scale if flag else x)
    for axis, flag, scale in [(0, True, 2), (0, True, 3), (1, True, 3), (1, False, 3)]:
        check(jitted, random(5, 6), np.int8(axis), np.bool(flag), np.float32(scale))
    assert jitted.trace_count == 3


def test_numpy_on_sizes_alone_gives_python_a_value():
    jitted = braze.jit(lambda x: x.reshape(int(np.sqrt(x.size)), -1) + np.prod(x.shape) + np.median([x.size, 2]))
    check(jitted, random(36))
    check(jitted, random(49))


def test_structures_and_settings_pass_through():
    def fn(pair, table, *rest, axis, mode="plain", dtype=None):
        total = (pair.first + pair.second * table["w"][0]).sum(axis, dtype)
        return {"total": total, "again": [total, mode, None], "pair": Pair(rest[0], 2**70 // rest[1])}

    jitted, x = braze.jit(fn), random(5, 6)
    arguments = Pair(x, random(6)), {"w": [np.float32(3)]}, x, 2**65
    for settings in [{"axis": 0}, {"axis": (-1, 0)}, {"axis": None, "mode": "other", "dtype": np.float64}]:
        got = jitted(*arguments, **settings)
        assert_same(got, fn(*arguments, **settings))
        assert got["pair"].first is x
        assert got["total"] is got["again"][0]


def test_equal_results_do_not_share_memory():
    first, second, view = braze.jit(lambda x: (x + 1, x + 1, x[:]))(x := random(9))
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(view, x)


def test_methods_nesting_and_pickling():
    class Model:
        @braze.jit
        def forward(self, x):
            return softmax(x * 2) + 1

    x = random(5, 9)
    assert_same(Model().forward(x), softmax(x * 2) + 1)
    assert len(braze.explain(Model().forward, x).kernels) == 1
    assert pickle.loads(pickle.dumps(softmax)) is softmax
    assert softmax.__name__ == "softmax"


def test_an_array_that_is_not_an_argument_keeps_the_values_it_had():
    def fn(x):
        table = np.arange(9.0)
        first = x * table
        table[:] = table[::-1]
        return first + table

    check(check(fn, random(9)), random(9, seed=1))
    x, outer = random(9), np.arange(9.0)
    jitted = braze.jit(lambda x: x * outer)
    before = jitted(x)
    outer += 1
    np.testing.assert_array_equal(jitted(x), before)


@pytest.mark.parametrize(
    "source",
    [
        "row = x[x[:, 0].argmax()]; row /= 2; r = x[n].sum()",
        "x[n][2] = 0; r = x[n, n]; x[n] += 1",
        "x[n] = x[n - 1]; r = x[n]",
        "r = x[:n] + x[: np.minimum(x.shape[0], 3)]",
        "n *= 2; r = x * n",
        "r = np.zeros_like(x, np.uint8); np.copyto(r, 5)",
        "r = np.zeros_like(x, shape=()); np.add(r, x.sum(), out=r)",
        "r = np.divide(1, x.round(), out=np.zeros_like(x), where=x.round() != 0)",
        "r = np.isclose(np.full_like(x, 0.1, np.float16), 0.1)",
        "r = np.linalg.norm(x[0], ord=n)",
    ],
)
def test_numpy_scalars_and_computed_integers_behave_as_in_numpy(source):
    def fn(x, n):
        exec(source, names := {"np": np, "x": x, "n": n})
        return names["r"] + 0

    check(fn, random(6, 9), np.int64(3))


def test_a_write_that_would_be_lost_is_refused():
    def replace(state):
        state["w"] = state["w"] - 1

    def through_diagonal(x):
        np.einsum("ii->i", x)[:] = 0

    def under_diagonal(x):
        diagonal = np.diag(x)
        x *= 2
        return diagonal + 0

    with pytest.raises(TypeError, match="cannot change the items of a list or dict"):
        braze.jit(replace)({"w": random(9)})
    for fn in (through_diagonal, under_diagonal):
        with pytest.raises(braze.TraceError, match="view"):
            braze.jit(fn)(random(9, 9))
    with pytest.raises(TypeError, match="not in a OrderedDict"):
        braze.jit(lambda x: collections.OrderedDict(a=x + 1))(random(9))


# Each is run with x and y of shape (6, 9).
WRITES = """
x += y; return x
x[1:-1, ::2] = y[:4, :5]; x[::-2, 3] = 7; x[0, 0] = x[1, 1]
x[1:] += x[:-1]; return x.sum()
row = x[2]; x *= 2; row -= 1; return row + x.T[:, 2]
old = x[0, 0]; x[0, 0] = 5; return old
x.T[1] = 0; np.flip(x)[0] = 1; np.expand_dims(y, 0)[0, 1] = 2
x[x < 0] = 0; y[y[:, 0] > 0] = 1
x[np.array([4, 0])] = y[:2]; y[1:, x[0].argmax()] = 3
z = np.zeros_like(x); z[:, 1:] = x[:, :-1]; np.exp(z, out=y); return z
z = (x + y).reshape(-1); z *= 2; return z
total = x.sum(); kept = total; total += 1; return total, kept
np.copyto(x, y, where=y > 0); np.put_along_axis(y, x.argmin(1, keepdims=True), 0, 1); y[0].fill(2)
""".strip().splitlines()


@pytest.mark.parametrize("body", WRITES, ids=lambda body: body[:20])
@pytest.mark.parametrize("step", [1, -1])
def test_writes_and_views_behave_as_in_numpy(body, step):
    exec(f"def fn(x, y): {body}", names := {"np": np})
    check(names["fn"], random(6, 9)[:, ::step], random(6, 9, seed=1))


def test_writes_that_cannot_be_honoured_are_errors():
    def add(x, y):
        x += y

    x = random(9)
    with pytest.raises(ValueError, match="read-only"):
        braze.jit(add)(np.broadcast_to(x, (2, 9)), 1)
    with pytest.raises(ValueError, match="overlap"):
        braze.jit(add)(x[1:], x[:-1])
    with pytest.raises(TypeError, match="cannot cast the output of add from float64 to int64"):
        braze.jit(add)(np.arange(9), 0.5)
    with pytest.raises(braze.TraceError, match="through a reshaped"):
        braze.jit(lambda x: add(x.reshape(3, 3), 1))(x)
    with pytest.raises(braze.TraceError, match="after a write to its base"):
        braze.jit(lambda x: [view := x.reshape(3, 3), add(x, 1), view + 1])(x)
    assert_same(x, random(9))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"cannot branch on a traced array.*np\.where"),
        (lambda x: float(x[0]), "not known until its kernel runs.*return it"),
        (lambda x: np.sort(x), "cannot trace sort.*outside the function"),
        (lambda x: np.fft.fft(x), r"cannot trace fft\.fft"),
        (lambda x: x.nonzero(), "depends on the data"),
        (lambda x: x[x > 0], r"depends on the data.*np\.where"),
        (lambda x: np.asarray(x), r"Leave np\.asarray out"),
        (lambda x: scipy.special.softmax(x), "cannot become a NumPy array"),
        (lambda x: np.exp(x, where=x > 0), "with `where` and no `out`"),
        (lambda x: np.add(x, 1, out=np.zeros(9)), r"np\.zeros_like"),
        (lambda x: braze.multivariate_normal(x[0], x[:1, None]), "the same seed"),
    ],
)
def test_an_error_names_the_users_line_and_the_way_out(fn, message):
    with pytest.raises(braze.TraceError, match=rf"^test_jit\.py:{fn.__code__.co_firstlineno}: .*{message}"):
        braze.jit(fn)(random(9))


def test_bad_arguments_are_named():
    identity, loop = braze.jit(lambda x: x), []
    loop.append(loop)
    for argument, error, message in [
        (np.zeros(2, complex), TypeError, "does not compute in complex128"),
        (np.ma.zeros(2), TypeError, "MaskedArray"),
        ({1, 2}, TypeError, "when a set changes"),
        ([0.5] * 3000, ValueError, "at most 256 Python numbers, not 3000"),
        (loop, ValueError, "nested more than 32 deep"),
    ]:
        with pytest.raises(error, match=message):
            identity(argument)
    with pytest.raises(ValueError, match="no option 'fast'"):
        braze.jit(options={"fast": True})(copy.copy)


def test_an_index_out_of_range_is_an_error():
    take = braze.jit(lambda x, i: x[i])
    assert take(random(9), 8) == random(9)[8]
    for index in (9, -10, np.array([0, 9])):
        with pytest.raises(IndexError, match="out of"):
            take(random(9), index)


def test_a_traced_array_that_escapes_is_an_error():
    kept = []
    braze.jit(kept.append)(random(9))
    with pytest.raises(braze.TraceError, match="outside the function that made it"):
        kept[0] + 1


def test_tracing_for_every_size_is_pointed_out():
    jitted = braze.jit(len)
    with pytest.warns(RuntimeWarning, match="traced 64 times"):
        assert [jitted(np.empty(n)) for n in range(300)] == list(range(300))


def test_threads_share_a_function():
    jitted, arrays = braze.jit(softmax.__wrapped__), [random(n % 7, 300 * n + 1) for n in range(12)] * 4
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(jitted, arrays)), list(map(softmax.__wrapped__, arrays)))


def test_other_threads_run_while_a_kernel_does():
    jitted, x, ticks, done = braze.jit(lambda x: np.sin(x).sum()), np.ones(1 << 20), [0], threading.Event()
    jitted(x)

    def tick():
        while not done.wait(1e-4):
            ticks[0] += 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # only a release of the GIL lets the other thread in
    thread = threading.Thread(target=tick)
    try:
        thread.start()
        before = ticks[0]
        for _ in range(20):
            jitted(x)
        assert ticks[0] > before
    finally:
        done.set()
        sys.setswitchinterval(interval)
        thread.join()
