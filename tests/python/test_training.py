"""What training scripts put around a model: checkpointing, autocast, custom ops, conditions and graph breaks."""

import functools

import braze
import pytest
import torch
import torch.nn.functional as F
from braze._backend import observing_backend
from support import Target, assert_as_accurate_as_eager, widened, with_gradients
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

checkpointed = functools.partial(checkpoint, use_reentrant=False)
PRODUCTS = ["mm", "addmm", "bmm"]


def block(x, up, down):
    return F.gelu(F.layer_norm(x, x.shape[-1:]) @ up) @ down


def weights_for(target, layers):
    return [(target.randn(*shape) / 8).requires_grad_() for _ in range(layers) for shape in ((32, 128), (128, 32))]


def stack(run, x, *weights):
    for up, down in zip(weights[::2], weights[1::2], strict=True):
        x = x + run(block, x, up, down)
    return x


def saved_by(fn, *args):
    """The shapes of what the forward pass saves, other than its arguments."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        fn(*args)
    return sorted(tuple(t.shape) for t in saved if t.data_ptr() not in [argument.data_ptr() for argument in args])


def library_calls(report):
    return [call.op.removeprefix("aten.") for call in report.library_calls]


@pytest.mark.parametrize("dynamic", [False, True])
def test_checkpointing_saves_only_what_passes_between_regions(dynamic, target):
    fn, args = functools.partial(stack, checkpointed), [target.randn(48, 32, grad=True), *weights_for(target, 3)]
    report = target.check(fn, *args, library=PRODUCTS, dynamic=dynamic)
    assert library_calls(report).count("mm") == 3 * (2 + 1 + 4)
    assert saved_by(target.compile(fn, dynamic=dynamic), *args) == [(48, 32)] * 2


def test_a_region_is_computed_again_only_when_its_gradients_are_due():
    target = Target("cpu")

    def fn(x, *weights):
        x = checkpointed(lambda x: torch.sort(x @ weights[0]).values.sin(), x)
        return checkpointed(lambda x: torch.topk(x @ weights[1], 9).values.sin(), x)

    report = target.check(fn, target.randn(48, 32, grad=True), *weights_for(target, 1), library=["mm", "sort", "topk"])
    assert " ".join(library_calls(report)) == "mm sort mm topk " + "mm topk mm mm " + "mm sort mm mm"


def test_selective_checkpointing_saves_the_ops_that_its_policy_names(target):
    contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    fn = functools.partial(stack, functools.partial(checkpointed, context_fn=contexts))
    args = [target.randn(48, 32, grad=True), *weights_for(target, 2)]
    assert library_calls(target.check(fn, *args, library=PRODUCTS)).count("mm") == 2 * (2 + 4)
    assert saved_by(target.compile(fn), *args) == [(48, 32), (48, 128), (48, 128)]


def test_checkpointed_attention_is_computed_again():
    def fn(x):
        return checkpointed(lambda x: F.scaled_dot_product_attention(x.sin(), x.cos(), x, is_causal=True).exp(), x)

    target = Target("cpu")
    x, attention = target.randn(2, 2, 40, 16, grad=True), "_scaled_dot_product_flash_attention_for_cpu"
    target.check(fn, x, library=[attention, f"{attention}_backward"])
    assert saved_by(target.compile(fn), x) == []


def test_checkpointed_dropout_is_fused_and_repeats_its_mask(target):
    x, weight, report = target.randn(64, 40, grad=True), target.randn(40, 40), braze.Report()
    fn = target.compile(lambda x: checkpointed(lambda x: F.dropout(x @ weight, 0.25).sin(), x), report)
    y = fn(x)
    kept = y != 0
    assert 0.7 < kept.float().mean() < 0.8
    expected = torch.autograd.grad((x @ weight * kept / 0.75).sin().sum(), x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected, rtol=1e-4, atol=1e-3)
    assert set(library_calls(report)) == {"mm"}
    assert all(len(shape) == 0 or shape == (40, 40) for shape in saved_by(fn, x))


def test_a_checkpointed_random_library_call_is_saved_and_not_drawn_again(target):
    x = target.randn(500, grad=True)
    y = target.compile(lambda x: checkpointed(lambda x: x * torch.poisson(torch.full_like(x, 4)), x))(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0] * x, y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("run", [checkpointed, lambda block, *args: block(*args)], ids=["checkpointed", "plain"])
def test_autocast(run, dtype, target):
    def fn(x, *weights):
        with torch.autocast(target.device, dtype):
            y = stack(run, x, *weights) @ weights[0]
            return y, F.log_softmax(y, -1), F.interpolate(y[None], scale_factor=2, mode="linear")

    args, report = [target.randn(48, 32, grad=True), *weights_for(target, 2)], braze.Report()
    got = with_gradients(target.compile(fn, report), args)
    for results in zip(got, with_gradients(fn, args), with_gradients(fn, list(map(widened, args))), strict=True):
        assert_as_accurate_as_eager(*results)
    assert report.kernels and set(library_calls(report)) == {"mm"}


@torch.library.custom_op("braze_test::cube", mutates_args=[])
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, gradient: 3 * gradient * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class ReversedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_custom_ops_and_functions_keep_their_own_gradients(target):
    def fn(x):
        return ReversedGradient.apply(cube(x.sin()) + 1).exp()

    report = target.check(fn, target.randn(9, 20, grad=True), kernels=3, library=["braze_test.cube"])
    assert library_calls(report) == ["braze_test.cube"]


@torch.library.custom_op("braze_test::tally", mutates_args=["total"])
def tally(x: torch.Tensor, total: torch.Tensor) -> None:
    total += x.sum()


def test_a_custom_op_that_writes_runs_once_beside_checkpointed_dropout(target):
    def fn(x, total):
        tally(x.detach().exp(), total)
        return checkpointed(lambda x: F.dropout(x, 0.5) * x, x)

    x, total = target.randn(300, grad=True), torch.zeros((), device=target.device)
    y = target.compile(fn)(x, total)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0] * x, 2 * y)
    torch.testing.assert_close(total, x.detach().exp().sum())


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("sign", "taken", "other"), [(1, "_softmax", "tanh"), (-1, "tanh", "_softmax")])
def test_the_branch_that_cond_takes_is_compiled(sign, taken, other, dynamic, target):
    def fn(x, y):
        def inner(x):
            return torch.cond(y.sum() > 1e6, torch.cos, torch.tanh, (x * y,))

        return torch.cond(x.sum() > 0, lambda x: (x + y).softmax(1), inner, (x.sin(),)) * 2

    x, y = (target.randn(6, 20).abs() * sign).requires_grad_(), target.randn(20, grad=True)
    report = target.check(fn, x, y, library=["cond"], dynamic=dynamic)
    fused = {op.removeprefix("aten.") for kernel in report.kernels for op in kernel.ops}
    assert taken in fused and other not in fused


def test_cond_on_a_size_and_with_results_of_different_sizes(target):
    def fn(x):
        return torch.cond(x.shape[0] > 4, lambda x: x[1:].exp(), lambda x: x.cos(), (x,)).sum(0)

    report = braze.Report()
    compiled = target.compile(fn, report, dynamic=True)
    for x in (target.randn(3, 8), target.randn(7, 8)):
        torch.testing.assert_close(compiled(x), fn(x))
    assert {"aten.exp", "aten.cos"} <= {op for kernel in report.kernels for op in kernel.ops}


def test_each_side_of_a_graph_break_is_compiled(target):
    def fn(x):
        y = x.sin() * 2
        if y.sum() > 0:
            y = y.softmax(1)
        torch._dynamo.graph_break()
        return y.exp() + x

    report = braze.Report()
    compiled = torch.compile(fn, backend=observing_backend(target.options, report._extend))
    for sign in (1, -1):
        x = (torch.rand(7, 30, device=target.device) * sign).requires_grad_()
        torch.testing.assert_close(with_gradients(compiled, [x]), with_gradients(fn, [x]))
    assert {"aten.sin", "aten._softmax", "aten.exp"} <= {op for kernel in report.kernels for op in kernel.ops}
    assert report.library_calls == []


def test_products_share_and_save_one_conversion_of_their_input(target):
    def fn(x, *weights):
        with torch.autocast(target.device, torch.bfloat16):
            return [x.sin() @ weight for weight in weights]

    args = [target.randn(48, 32), *(target.randn(32, 16, dtype=torch.bfloat16, grad=True) for _ in range(3))]
    assert saved_by(target.compile(fn), *args) == [(48, 32)]
    torch.testing.assert_close(with_gradients(target.compile(fn), args), with_gradients(fn, args))


def test_operands_that_only_look_alike_stay_apart(target):
    def fn(x, weight):
        signs = [x.copysign(zero) @ weight for zero in (0.0, -0.0)]
        return *signs, *(torch.rand_like(x) @ weight for _ in range(2))

    positive, negative, *draws = target.compile(fn)(target.randn(8, 8), target.randn(8, 8))
    assert torch.equal(positive, -negative)
    assert not torch.equal(*draws)
