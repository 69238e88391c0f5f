import braze
import pytest
import torch
from braze._backend import observing_backend

SHAPES = [(40, 24), (24,), (7, 9), (2100,)] * 30


def make_parameters(target):
    torch.manual_seed(0)
    parameters = [torch.nn.Parameter(target.randn(*shape)) for shape in SHAPES]
    for parameter in parameters:
        parameter.grad = target.randn(*parameter.shape)
    return parameters


def compile_observed(fn, target, report):
    return torch.compile(fn, backend=observing_backend(target.options, report._extend))


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RMSprop])
def test_a_step_over_many_tensors_is_a_few_launches_in_place(kind, target):
    if target.name in ("cpu", "tiny") and kind is torch.optim.RMSprop:
        pytest.skip("the other targets cover it")
    ours, theirs, report = make_parameters(target), make_parameters(target), braze.Report()
    optimizer, eager = kind(ours, foreach=True), kind(theirs, foreach=True)
    step = compile_observed(lambda: optimizer.step(), target, report)
    for _ in range(2):
        step()
        eager.step()
    torch.testing.assert_close(ours, theirs)
    assert report.kernels
    assert not report.library_calls
    assert target.name == "cpu" or len(report.kernels) <= 2 * 8, report


def test_clipping_many_gradients_is_a_few_launches(target):
    ours, theirs, report = make_parameters(target), make_parameters(target), braze.Report()
    norm = compile_observed(torch.nn.utils.clip_grad_norm_, target, report)(ours, 1.0)
    torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs, 1.0))
    torch.testing.assert_close([p.grad for p in ours], [p.grad for p in theirs])
    assert report.kernels
    assert not report.library_calls
    assert target.name == "cpu" or len(report.kernels) <= 12, report


def test_a_new_learning_rate_compiles_no_kernel(target):
    parameters, expected = make_parameters(target)[:3], make_parameters(target)[:3]
    optimizer, eager = torch.optim.SGD(parameters, 0.1), torch.optim.SGD(expected, 0.1)
    step, compiled = torch.compile(optimizer.step, backend="braze", options=target.options), []
    for rate in (0.1, 0.03, 0.007):
        optimizer.param_groups[0]["lr"] = eager.param_groups[0]["lr"] = rate
        launches = braze.stats()["kernel_launches"]
        step()
        eager.step()
        assert braze.stats()["kernel_launches"] > launches
        compiled.append(braze.stats()["kernels_compiled"])
    torch.testing.assert_close(parameters, expected)
    assert compiled[0] == compiled[-1]


def test_launches_merge_only_where_they_are_independent(target):
    def fn(a, b, c):
        first, second = a.sum(), b.sum()
        a.add_(second)
        return first, (c * first).softmax(0), b.amax(), b[1:9].sin(), b[:20].cos()

    ours = [target.randn(70001), target.randn(70001), target.randn(33, 5)]
    theirs, report = [x.clone() for x in ours], braze.Report()
    torch.testing.assert_close([target.compile(fn, report)(*ours), ours], [fn(*theirs), theirs], atol=1e-3, rtol=1e-4)
    assert target.name not in ("h100", "cuda") or any("side by side" in kernel.schedule for kernel in report.kernels)
