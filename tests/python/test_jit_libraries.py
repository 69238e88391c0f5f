"""The kinds of array that `braze.jit` takes and returns."""

import gc
import weakref

import braze
import ml_dtypes
import numpy as np
import pytest
import torch
from jit_support import assert_same, check, random
from support import needs_gpu, run_python

WEIGHTS = np.arange(9, dtype=np.float32)


def scores(x, scale):
    return np.tanh(x * scale + WEIGHTS), x.T * 2, x.sum(), x > 0


def increment(x):
    x += 1


def assert_scores(results, x, to_numpy):
    assert_same([to_numpy(result)[()] for result in results], list(scores(x, 0.5)))


def odd_layouts(x):
    packed = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    packed["value"] = x
    yield from (x.T.copy().T, x[::-1, ::-1], x[::2], np.broadcast_to(x[0], x.shape), x[:0], x[2:3, ::-1])
    yield from (packed["value"], x.astype(">f4"), np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape))


def test_numpy_arrays_of_any_layout():
    jitted = braze.jit(scores)
    for x in odd_layouts(random(6, 9)):
        check(jitted, x, 0.5)


def test_numpy_scalars_and_files(tmp_path):
    check(lambda x, y: x * y, np.float32(2), np.array(3, np.int8))
    np.save(tmp_path / "x.npy", x := random(6, 9))
    assert_scores(braze.jit(scores)(np.load(tmp_path / "x.npy", mmap_mode="r"), 0.5), x, np.asarray)


def test_results_keep_the_order_of_their_input_and_hold_nothing_else():
    x = np.asfortranarray(random(6, 9))
    result, reference = braze.jit(np.exp)(x), weakref.ref(x)
    assert result.flags.f_contiguous
    assert result.flags.writeable
    del x
    gc.collect()
    assert reference() is None


def test_bfloat16_promotes_as_float16_does():
    x = random(9).astype(ml_dtypes.bfloat16)
    results = braze.jit(lambda x, half: (x * 2.5, np.exp(x), x.sum(), x + half))(x, random(9, dtype=np.float16))
    assert [result.dtype.name for result in results] == ["bfloat16"] * 3 + ["float32"]
    assert np.array_equal(results[0], (x.astype(np.float32) * 2.5).astype(x.dtype))


def test_it_needs_no_pytorch():
    program = """
import sys; sys.modules["torch"] = None
import braze, numpy as np
print(braze.jit(lambda x: x + 1)(np.arange(2)), len(braze.explain(np.exp, np.ones(3)).kernels))"""
    assert run_python(program) == "[1 2] 1\n"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_pytorch_tensors(device):
    x = random(6, 18)[:, 1::2]
    tensor = torch.tensor(random(6, 18), device=device)[:, 1::2]
    results = braze.jit(scores)(tensor, 0.5)
    assert {result.device for result in results} == {tensor.device}
    assert_scores(results, x, lambda result: result.cpu().numpy())
    assert braze.relu(tensor).resize_(100).shape == (100,)
    torch.testing.assert_close(braze.softmax(tensor.bfloat16()), tensor.bfloat16().softmax(-1))
    torch.testing.assert_close(braze.jit(lambda a, b: a * b)(torch.tensor(2.0), tensor), 2 * tensor)

    version = tensor._version
    braze.jit(increment)(tensor)
    assert tensor._version > version
    assert_same(tensor.cpu().numpy(), x + 1)


def test_pytorch_tensors_with_more_than_their_memory_says():
    double = braze.jit(lambda x: x * 2)
    parameter, negated = torch.nn.Parameter(torch.ones(3)), torch.tensor([1 + 2j]).conj().imag
    assert double(negated).tolist() == [-4]
    with torch.no_grad():
        assert double(parameter).tolist() == [2, 2, 2]
    for tensor, message in [
        (parameter, "does not differentiate"),
        (torch.ones(2, dtype=torch.complex64), "complex64"),
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2).to_sparse(), "strided"),
    ]:
        with pytest.raises(TypeError, match=message):
            double(tensor)
    with pytest.raises(braze.TraceError, match=r"not PyTorch's exp.*torch\.compile"):
        braze.jit(torch.exp)(torch.ones(2))


class Producer:
    """Speaks only DLPack, as it was before version 1."""

    def __init__(self, array):
        self.__dlpack_device__, self.array = array.__dlpack_device__, array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_any_dlpack_producer():
    x = random(6, 9)[::-1]
    assert_scores(braze.jit(scores)(Producer(x), 0.5), x, np.asarray)
    with pytest.raises(TypeError, match="not a Producer"):
        braze.jit(increment)(Producer(x))


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_jax_arrays(platform):
    # In a process of its own, since JAX starts threads and takes most of a GPU's memory.
    program = f"""
import os; os.environ |= {{"JAX_PLATFORMS": "{platform}", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}}
import braze, jax, numpy as np
x, weights = jax.numpy.arange(6000.0).reshape(2, -1), np.arange(3000, dtype="f4")
y, total = braze.jit(lambda x: (x.T * 2, (x - weights).sum(1)))(x)
print(isinstance(y, jax.Array), y.device == x.device, bool((y == x.T * 2).all()), total.tolist())"""
    assert run_python(program) == "True True True [0.0, 9000000.0]\n"


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@needs_gpu
def test_cupy_arrays_on_cuda(cupy):
    jitted, x = braze.jit(scores), random(6, 9)
    for view in (lambda a: a, lambda a: a.T.copy().T, lambda a: a[::-1, ::-1], lambda a: a[1::2], lambda a: a[:0]):
        results = jitted(view(cupy.asarray(x)), 0.5)
        assert {type(result) for result in results} == {cupy.ndarray}
        assert_scores(results, view(x), cupy.asnumpy)
    braze.jit(increment)(written := cupy.asarray(x))
    assert_same(written.get(), x + 1)
    assert_same(braze.jit(lambda x: cupy.sum(cupy.exp(x), axis=1))(cupy.asarray(x)).get(), np.exp(x).sum(axis=1))
    with pytest.raises(ValueError, match="both cuda:0 and cpu"):
        braze.jit(np.add)(written, x)


@needs_gpu
def test_work_stays_in_the_order_of_each_librarys_cuda_stream(cupy):
    add = braze.jit(np.add)
    ours, theirs = torch.zeros(1 << 20, device="cuda"), cupy.zeros(1 << 20, "f4")
    for pair in [(ours, ours), (theirs, theirs), (ours, theirs), (theirs, ours)]:
        add(*pair)
    torch.cuda.synchronize()

    with torch.cuda.stream(stream := torch.cuda.Stream()), cupy.cuda.ExternalStream(stream.cuda_stream):
        for value, pair in enumerate([(ours, ours), (theirs, theirs), (ours, theirs), (theirs, ours)], 1):
            torch.cuda._sleep(100_000_000)  # a kernel on any other stream would read the old values
            ours.fill_(value)
            theirs.fill(value)
            result = add(*pair)
            assert type(result) is type(pair[0])
            assert float(result.min()) == 2 * value


@needs_gpu
def test_a_cuda_graph_captures_a_call():
    x, graph = torch.randn(40, 700, device="cuda"), torch.cuda.CUDAGraph()
    braze.softmax(x)
    with torch.cuda.graph(graph):
        result = braze.softmax(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(result, x.softmax(-1))
