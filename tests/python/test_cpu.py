"""Each of the CPU's schedules, with the host's vectors and with AVX2's, on lengths that leave tails."""

import platform

import pytest
import torch
import torch.nn.functional as F
from support import Target


@pytest.fixture(params=["cpu", "avx2"])
def cpu(request):
    if request.param == "avx2" and platform.machine() != "x86_64":
        pytest.skip("this CPU has no AVX2")
    return Target(request.param)


# The words of a kernel's schedule, a function, and the shapes of its arguments.
CASES = {
    "short_softmax": ("across short rows", lambda x: x.softmax(-1), [(203, 13)]),
    "short_scan": ("across short rows", lambda x: x.cumsum(-1), [(203, 11)]),
    "pairs": ("across short rows", lambda x, y: (x - y) * x.sum(-1, keepdim=True), [(5, 41, 2), (2,)]),
    "interleaved": ("pointwise", lambda x: x[:, 0] * x[:, 1] + x[:, 4], [(203, 5)]),
    "every_other": ("pointwise", lambda x: F.pad(x, (3, 2))[:, ::2] + x[:, 1::2].sum(), [(7, 101)]),
    "halves": ("pointwise", lambda x: torch.cat([-x[:, 150:], x[:, :150]], 1), [(7, 301)]),
    "transposed": ("transposed in", lambda a, b, c: a * b.mT + c.mT, [(2, 301, 139), (2, 139, 301), (139, 301)]),
    "transposed_sum": ("transposed in", lambda a, b: (a + b).t().contiguous(), [(301, 139), (301, 139)]),
    "rolled_transposed": ("transposed in", lambda a, b: a.t().roll(41, 1) + b, [(301, 139), (139, 301)]),
    "turned_load": ("transposed in", lambda a, b: (a * b.t()).sum(1), [(301, 239), (239, 301)]),
    "turned_store": ("transposed in", lambda x: x.t().cumsum(1), [(301, 239)]),
    "wide_columns": ("in strips", lambda x, y: (x.var(0), (x * y).amax(0)), [(403, 2501), (2501,)]),
    "wide_positions": ("in strips", lambda x: x.argmin(1), [(3, 203, 301)]),
    "tall_softmax": ("in strips", lambda x: x.softmax(0), [(1203, 601)]),
    "long_softmax": ("rows", lambda x: x.softmax(-1), [(33, 150_001)]),
    "small_groups": ("columns", lambda x: F.group_norm(x.permute(0, 3, 1, 2), 4).relu(), [(6, 41, 43, 20)]),
}


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.bfloat16, False), (torch.float32, True), (torch.float64, False)])
@pytest.mark.parametrize("name", CASES)
def test_a_schedule_matches_eager(name, dtype, dynamic, cpu):
    if dtype == torch.float64 and name in ("tall_softmax", "long_softmax"):
        pytest.skip("eager's own long sum is less accurate than the bound, and there is no wider reference")
    words, fn, shapes = CASES[name]
    report = cpu.check(fn, *(cpu.randn(*shape, dtype=dtype) for shape in shapes), dynamic=dynamic)
    if dtype == torch.bfloat16:
        assert any(words in kernel.schedule for kernel in report.kernels), report


def test_bfloat16_rounds_as_in_eager_around_every_tie_and_below_the_normal_range(cpu):
    upper = torch.arange(1 << 17) << 15
    x = torch.cat([upper - 1, upper, upper + 1]).int().view(torch.float32)
    torch.testing.assert_close(cpu.compile(lambda x: x.bfloat16())(x), x.bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_results_do_not_depend_on_the_number_of_threads():
    fn, x = Target("cpu").compile(lambda x: (x.sum(), x.var(0), x.logsumexp(0))), torch.randn(3001, 701)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(fn(x))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_vectors_that_the_cpu_lacks_are_refused():
    other = "neon" if platform.machine() == "x86_64" else "avx2"
    with pytest.raises(Exception, match=f"has no {other}"):
        torch.compile(torch.sin, backend="braze", options={"vectors": other})(torch.ones(3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.bfloat16])
def test_a_narrowing_store_of_one_lane_leaves_its_neighbours_alone(dtype, cpu):
    x, memory = torch.rand(3, 65) * 100, torch.ones(3, 80, dtype=dtype)
    cpu.compile(lambda target, x: target.copy_(x))(memory[:, :65], x)
    assert torch.equal(memory, F.pad(x.to(dtype), (0, 15), value=1))
