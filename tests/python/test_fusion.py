"""What shares a kernel, and why the rest does not."""

import braze
import pytest
import torch
import torch.nn.functional as F
from support import Target

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def rms_norm(x, weight):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotary(q, cos, sin):
    low, high = q.transpose(1, 2).chunk(2, -1)
    return q.transpose(1, 2) * cos + torch.cat((-high, low), -1) * sin


def softmax_by_hand(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


ONE_KERNEL = {
    "softmax": (lambda x: torch.softmax(x * 2 + 1, -1), (5, 300)),
    "layer_norm": (lambda x, w, b: F.gelu(F.layer_norm(x, (96,), w, b)), (3, 7, 96), (96,), (96,)),
    "add_rms_norm": (lambda x, r, w: (rms_norm(x + r, w), x + r), (9, 128), (9, 128), (128,)),
    "group_norm": (lambda x, w, b: F.silu(F.group_norm(x, 4, w, b)), (3, 12, 8, 8), (12,), (12,)),
    "rotary": (rotary, (2, 5, 3, 16), (5, 16), (5, 16)),
    "norm_then_rotary": (lambda q, w, c, s: rotary(rms_norm(q, w), c, s), (2, 5, 3, 16), (16,), (5, 16), (5, 16)),
    "swiglu": (lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1], (6, 64)),
    "pad_and_cat": (lambda x, y: torch.cat([F.pad(x, (1, 2), value=3.0), y], -1).log_softmax(-1), (4, 9), (4, 5)),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2).tanh(), (2, 8, 5, 6)),
    "two_statistics": (lambda x: (x.amin(1), x.std(1), x.logsumexp(1)), (7, 33, 5)),
    "small_product": (lambda m, v, c: c + (m @ v.unsqueeze(-1)).squeeze(-1), (50, 3, 3), (50, 3), (50, 3)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(name, dtype, target):
    fn, *shapes = ONE_KERNEL[name]
    if name == "add_rms_norm" and dtype == torch.float32:
        dtype = torch.float16
    target.check(fn, *(target.randn(*shape, dtype=dtype) for shape in shapes), kernels=1)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool])
def test_every_dtype_computes_and_reduces(dtype, target):
    x = (target.randn(6, 70) * 3).clamp(min=0).round().to(dtype)
    target.check(lambda x: (x * x + x, x.sum(1), x.amax(1), x.any(1), torch.where(x > 1, x, x.flip(1)).double()), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_each_half_op_rounds_as_in_eager(dtype, target):
    def fn(x, y):
        return (x * y + x) / y - x * 0.1 + 0.3

    x, y = target.randn(3000, dtype=dtype), target.randn(3000, dtype=dtype)
    assert torch.equal(target.compile(fn)(x, y), fn(x, y))


def test_the_extremes_of_negated_integers(target):
    x = (target.randn(40, 2) * 9).int()
    target.check(lambda x: ((-x).amax(0), (0 - x).amin(), torch.maximum(-x, torch.maximum(-x.flip(0), x * -1 - 1))), x)


def test_softmax_by_hand_is_the_same_kernel(target):
    x = target.randn(3, 1237)
    target.check(lambda x: torch.softmax(x, -1), x, kernels=1)
    compiled = braze.stats()["kernels_compiled"]
    target.check(softmax_by_hand, x, kernels=1)
    assert braze.stats()["kernels_compiled"] == compiled


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x.sum(1).amax(), "it is reduced again"),
        (lambda x: x - x.sum(1).flip(0)[:, None], "it is read at other positions"),
        (lambda x: (x - x.mean(1, keepdim=True)).amax(0), "reduce along different axes"),
        (lambda x: x.sum(1, keepdim=True) * (x.softmax(1) @ x), None),
        (lambda x: x.cumsum(1).sum(1), "a scan joins only pointwise ops"),
    ],
)
def test_a_cut_gives_its_reason(fn, reason):
    report = Target("h100").check(fn, torch.randn(64, 64), library=["mm"])
    assert all(cut.reason and cut.source.startswith("test_fusion.py:") for cut in report.cuts)
    assert any(reason in cut.reason for cut in report.cuts) if reason else len(report.kernels) == 2


def test_a_reshape_of_symbolic_sizes_stores_nothing():
    x, weight = torch.randn(64, 67, 67, 8).permute(0, 3, 1, 2), torch.randn(8)
    report = Target("cpu").check(lambda x, w: F.group_norm(x.contiguous(), 4, w, w.flip(0)), x, weight, dynamic=True)
    assert [kernel.bytes >= 2 * x.nbytes for kernel in report.kernels].count(True) == 1


def saved_bytes(fn, *args):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        torch.compile(fn, backend="braze", fullgraph=True)(*args)
    inputs = {t.data_ptr() for t in args}
    return sum(t.nbytes for t in saved if t.data_ptr() not in inputs)


def test_cross_entropy_saves_a_few_numbers_for_each_row():
    logits, classes = torch.randn(64, 1000).bfloat16().requires_grad_(), torch.randint(1000, (64,))
    assert 0 < saved_bytes(lambda x, t: F.cross_entropy(x.float(), t), logits, classes) <= 64 * 10


def test_norms_and_activations_save_only_statistics():
    x, weight = torch.randn(64, 256).bfloat16().requires_grad_(), torch.randn(256).bfloat16().requires_grad_()
    assert saved_bytes(rms_norm, x, weight) == 64 * 4
    assert saved_bytes(lambda x, w: F.gelu(F.layer_norm(x, (256,), w) + w), x, weight) <= 64 * 8
    assert saved_bytes(lambda x, w: F.gelu(x + w), x, weight) == 0


def test_norm_backward_reads_its_inputs_once(target):
    x, weight, bias = target.randn(300, 64, grad=True), target.randn(64, grad=True), target.randn(64, grad=True)
    report = target.check(lambda x, w, b: F.layer_norm(x, (64,), w, b), x, weight, bias, kernels=3)
    assert "with column sums" in report.kernels[1].schedule


PICKS = {
    "gather": lambda x, t: x.log_softmax(-1).gather(-1, t[:, None]),
    "index": lambda x, t: x.log_softmax(-1)[torch.arange(len(t), device=t.device), t - 300],
    "token": lambda x, t: x.view(-1, 30, 10).sin()[torch.arange(len(t), device=t.device), t // 10],
    "max": lambda x, t: x.sin().max(-1).values,
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", PICKS)
def test_the_gradient_of_one_element_in_each_row_is_one_kernel(name, dynamic, target):
    x, picks = target.randn(41, 300, grad=True), torch.randint(300, (41,), device=target.device)
    report = target.check(PICKS[name], x, picks, dynamic=dynamic)
    assert sum(kernel.bytes for kernel in report.kernels) < 4.2 * x.nbytes
    assert report.kernels[-1].schedule.startswith("pointwise")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32, torch.bool])
def test_a_scatter_adds_in_a_kernel_only_where_it_cannot_collide(dtype, target):
    x, updates = (target.randn(9, 30) * 3).to(dtype), (target.randn(9, 30) * 3).to(dtype)
    target.check(lambda x, i, u: x.scatter_add(0, i, u), x, torch.randint(9, (1, 20), device=target.device), updates)
    repeated = torch.zeros(2, 20, dtype=torch.int64, device=target.device)
    report = braze.explain(lambda x, i, u: x.scatter_add(0, i, u), x, repeated, updates, options=target.options)
    assert ["accumulates" in call.reason for call in report.library_calls] == [True]


@pytest.mark.parametrize("scatter", [torch.scatter, torch.scatter_add])
@pytest.mark.parametrize("index", [-1, 5])
def test_a_one_hot_row_checks_its_index(scatter, index):
    fn = Target("cpu").compile(lambda i, u: scatter(torch.zeros(2, 5), 1, i, u).sum(1))
    with pytest.raises(IndexError):
        fn(torch.tensor([[0], [index]]), torch.ones(2, 1))


def test_a_difference_of_differences_is_one_kernel(target):
    target.check(lambda x: x.diff().tanh().diff(), target.randn(50, 300), kernels=1)


def test_a_scan_goes_through_memory_in_its_narrow_form(target):
    x = target.randn(50, 300).round().bfloat16()
    report = target.check(lambda x: x.clamp(-1, 1).cumsum(1).flip(1), x)
    assert sum(kernel.bytes for kernel in report.kernels) <= 4 * x.nbytes
