"""The contract with torch.compile."""

import weakref

import braze
import pytest
import torch
import torch.nn.functional as F
from braze._backend import observing_backend
from support import Target, needs_gpu, run_python
from torch.distributions import MultivariateNormal

CPU = Target("cpu")


def test_the_entry_point_needs_no_import():
    program = """import torch
print(torch.compile(lambda x: x.exp().sum(), backend="braze")(torch.zeros(5)).item())
import braze
print(braze.stats()["kernels_compiled"])"""
    assert run_python(program).split() == ["5.0", "1"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"simulated": "h100"}}, "no option 'simulated'"),
        ({"options": {"simulate": "h900"}}, "unknown GPU 'h900'"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_unknown_settings_are_refused_by_name(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="braze", **settings)(torch.ones(2))


def test_explain_lists_kernels_and_library_calls_with_their_lines():
    def model(x):
        return (x @ x).softmax(1).sort().values

    for _ in range(torch._dynamo.config.recompile_limit + 1):
        report = braze.explain(model, torch.randn(40, 40), options={"simulate": "h100"})
    (kernel,) = report.kernels
    line = f"test_backend.py:{model.__code__.co_firstlineno + 1}"
    assert (kernel.ops, kernel.sources, kernel.bytes) == (["aten._softmax"], [line], 2 * 40 * 40 * 4)
    assert [call.op for call in report.library_calls] == ["aten.mm", "aten.sort"]
    assert "1 kernel, 2 library calls" in str(report)
    assert "no NaN check needed in: max reduction" in str(report)


def test_what_braze_cannot_compute_is_a_library_call_with_a_reason():
    def fn(x):
        return (torch.complex(x, x) * 2).abs() + x.to(torch.float8_e4m3fn).float()

    x = torch.randn(9)
    torch.testing.assert_close(CPU.compile(fn)(x), fn(x))
    report = braze.explain(fn, x)
    assert len(report.kernels) == 1
    assert "braze does not compute in torch.complex64" in [call.reason for call in report.library_calls]


def test_outputs_alias_as_in_eager(target):
    def fn(x):
        y = x + 1
        return y, y[1], y.clone(), x + 1, x

    x = target.randn(3, 4)
    whole, row, clone, twin, same = target.compile(fn)(x)
    whole.zero_()
    assert not row.any()
    assert torch.equal(clone, x + 1) and torch.equal(twin, x + 1) and clone.data_ptr() != twin.data_ptr()
    assert same is x


def test_an_update_in_place_is_one_kernel_and_no_copy(target):
    def step(weight, momentum, gradient):
        momentum.mul_(0.9).add_(gradient)
        weight.sub_(momentum, alpha=0.1)

    tensors, report = [target.randn(50, 9) for _ in range(3)], braze.Report()
    expected = [t.clone() for t in tensors]
    step(*expected)
    target.compile(step, report)(*tensors)
    torch.testing.assert_close(tensors, expected)
    assert [kernel.bytes for kernel in report.kernels] == [3 * 50 * 9 * 4]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_view_of_an_updated_input_is_a_view_of_that_input(dynamic, target):
    def fn(x):
        x.copy_(x + 1)
        return x[1:, 2], x.clone()

    x = target.randn(26)[2:].view(4, 6)
    expected = x + 1
    view, clone = target.compile(fn, dynamic=dynamic)(x)
    assert view.data_ptr() == x[1:, 2].data_ptr() != clone.data_ptr() != x.data_ptr()
    assert torch.equal(view, expected[1:, 2]) and torch.equal(clone, expected)


def test_a_cache_update_writes_only_its_rows(target):
    def step(cache, position, new):
        cache[:, position] = new * 2
        return cache.sum(1)

    cache, position, new = target.randn(2, 64, 8), torch.tensor([5], device=target.device), target.randn(2, 1, 8)
    expected, report = cache.clone(), braze.Report()
    torch.testing.assert_close(target.compile(step, report)(cache, position, new), step(expected, position, new))
    assert torch.equal(cache, expected)
    assert len(report.kernels) == 2


def test_inputs_that_first_overlap_after_tracing(target):
    def fn(x, y):
        x.add_(1)
        return x * y

    compiled = target.compile(fn)
    compiled(target.randn(8), target.randn(8))
    buffer = target.randn(12)
    expected = buffer.clone()
    assert torch.equal(compiled(buffer[:8], buffer[4:]), fn(expected[:8], expected[4:]))
    assert torch.equal(buffer, expected)


def test_the_gradient_uses_an_inputs_value_from_before_its_update(target):
    def fn(x, scale):
        y = (x * scale.clone()).sin()
        scale.mul_(3)
        return y

    x, scale = target.randn(40, grad=True), target.randn(40)
    (got,), (want,) = (torch.autograd.grad(f(x, scale.clone()).sum(), x) for f in (target.compile(fn), fn))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("name", ["cpu", "tiny"])
def test_bad_values_raise_and_leave_the_function_usable(name):
    lookup, divide = Target(name).compile(F.embedding), Target(name).compile(lambda a, b: a // b)
    table, numbers = torch.randn(5, 8), torch.tensor([-(2**63), 7, 9])
    for bad in (5, -1, 2**40):
        with pytest.raises(IndexError, match="index out of range"):
            lookup(torch.tensor([0, bad]), table)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(numbers, torch.tensor([1, 0, 1]))
    assert torch.equal(lookup(torch.tensor([4, 0]), table), table[[4, 0]])
    assert divide(numbers, torch.tensor([-1, -2, 2])).tolist() == [-(2**63), -4, 4]


@pytest.mark.parametrize("name", ["cpu", "tiny"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.cross_entropy(x[0, :2, None], i),
        lambda x, i: x.expand(4, 8)[i],
        lambda x, i: torch.ones(4)[i],
        lambda x, i: x.index_put((i,), x + 1),
    ],
)
def test_an_index_that_no_address_needs_is_still_checked(fn, name):
    x, compiled = torch.randn(1, 8), Target(name).compile(fn)
    torch.testing.assert_close(compiled(x, torch.tensor([0, 0])), fn(x, torch.tensor([0, 0])))
    with pytest.raises(IndexError, match="index out of range"):
        compiled(x, torch.tensor([0, 5]))


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (lambda x: x / 2**63, torch.tensor([2**62])),
        (lambda x: x + (2**64 - 1), torch.ones(3)),
        (lambda x: x == 1j, torch.ones(3)),
        (lambda x: x.cumsum(1).signbit(), torch.full((3, 1), -0.0)),
        (lambda x: x.cumprod(0), torch.tensor([0.0] + [1000.0] * 99).bfloat16()),
    ],
)
def test_extreme_numbers(fn, x):
    torch.testing.assert_close(Target("cpu").compile(fn)(x), fn(x), rtol=0, atol=0)


@needs_gpu
def test_a_bad_index_on_a_gpu_is_a_device_assert():
    program = """import torch
try:
    torch.compile(lambda x, i: x[i] + 1, backend="braze")(torch.ones(4).cuda(), torch.tensor([9]).cuda()).cpu()
except RuntimeError as error:
    print(error)"""
    assert "device-side assert" in run_python(program)


@needs_gpu
def test_running_out_of_memory_is_pytorchs_own_error():
    compiled = torch.compile(lambda x: x[:, None] + x, backend="braze", dynamic=True)
    with pytest.raises(torch.OutOfMemoryError):
        compiled(torch.ones(1 << 19, device="cuda"))
    assert compiled(torch.ones(4, device="cuda")).sum() == 32


@needs_gpu
def test_a_group_never_spans_devices():
    def fn(x, y, scale):
        return x.sin() * (scale + 1), y.cos()

    report = Target("cuda").check(fn, torch.randn(9, device="cuda"), torch.randn(9), torch.tensor(2.0), kernels=3)
    assert sorted(kernel.device for kernel in report.kernels) == ["cpu", "cpu", "cuda:0"]


@pytest.mark.parametrize(
    ("loc", "scale", "samples"),
    [
        ((1,), (1, 1), (4,)),
        ((3,), (3, 3), ()),
        ((0, 3), (3, 3), (2,)),
        ((5, 1, 3), (4, 3, 3), (2,)),
        ((2,), (2, 2), (0,)),
    ],
)
def test_multivariate_normal(loc, scale, samples, target, monkeypatch):
    noise = target.randn(*samples, *torch.broadcast_shapes(loc, scale[:-1]))
    monkeypatch.setattr(torch.distributions.multivariate_normal, "_standard_normal", lambda *_, **__: noise)

    def fn(loc, scale):
        normal = MultivariateNormal(loc, scale_tril=scale, validate_args=False)
        value = normal.rsample(samples)
        return value, normal.log_prob(value) if value.numel() else value

    args = target.randn(*loc), target.randn(*scale).tril() / 4 + torch.eye(scale[-1], device=target.device)
    report = braze.Report()
    torch.testing.assert_close(target.compile(fn, report)(*args), fn(*args))
    assert not {"aten.mm", "aten.bmm", "aten.mv", "aten.add"} & {call.op for call in report.library_calls}


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (lambda x: MultivariateNormal(x[0, 0], scale_tril=x), ValueError, "at least one-dimensional"),
        (lambda x: MultivariateNormal(x[0], scale_tril=-x, validate_args=True).rsample(), ValueError, "LowerCholesky"),
        (lambda x: x[:0].reshape(0, -1), RuntimeError, "cannot reshape tensor of 0 elements"),
    ],
)
def test_raises_where_eager_raises(fn, error, message):
    with pytest.raises(error, match=message):
        torch.compile(fn, backend="braze")(torch.eye(2))


def test_sizes_that_depend_on_data(target):
    def fn(x):
        positive = x[x > 0]
        return positive.exp() * positive.shape[0], x + (x < 0).sum().item()

    report = target.check(fn, target.randn(30, grad=True), library=["index_put", "_assert_scalar", "ge", "le", "add"])
    assert any("aten.exp" in kernel.ops for kernel in report.kernels)


@pytest.mark.parametrize("name", ["cpu", "tiny"])
def test_weights_mapped_from_a_file_need_no_alignment(name):
    x = torch.frombuffer(bytearray(403), dtype=torch.float32, offset=3).copy_(torch.randn(100))
    Target(name).check(lambda x: x.softmax(0), x, kernels=1)


def test_negative_symbolic_integers():
    compiled, x = CPU.compile(lambda x, i: x[i] * i + x[i:].sum(), dynamic=True), torch.randn(6, 5)
    for i in (2, -2, -3, 4):
        torch.testing.assert_close(compiled(x, i), x[i] * i + x[i:].sum())


@torch.library.custom_op("braze_test::double", mutates_args=["count"])
def double(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    count += 1
    return (x * 2).t().contiguous().t()  # not the strides that its fake promises


double.register_fake(lambda x, count: torch.empty_like(x))


def test_custom_ops_conditions_and_random_library_calls_run_in_order(target):
    def fn(x, count):
        y = double(x.sin(), count) + torch.poisson(x.abs()) - torch.poisson(x.abs() * 2)
        return torch.cond(y.sum() > 0, torch.cos, torch.tanh, (y,)) * count

    x = target.randn(4, 6)
    got, want = ((torch.manual_seed(1), f(x, torch.ones((), device=x.device)))[1] for f in (target.compile(fn), fn))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_an_optimizer_step_with_clipping_is_fused(kind, target):
    def train(compile_):
        torch.manual_seed(0)
        parameters = [target.randn(*shape, grad=True) for shape in [(30, 7), (7,), (), (4, 5, 6)]]
        optimizer = kind(parameters, lr=0.1, weight_decay=0.1, foreach=True)

        def step():
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()

        step = compile_(step)
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = target.randn(*parameter.shape)
            step()
        return parameters

    report = braze.Report()
    backend = observing_backend(target.options, report._extend)
    torch.testing.assert_close(train(lambda step: torch.compile(step, backend=backend)), train(lambda step: step))
    assert report.kernels
    assert [call.op for call in report.library_calls if "between devices" not in call.reason] == []


def test_backward_can_run_twice_and_then_frees_what_was_saved():
    x = torch.randn(50, 50, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(weakref.ref(t)) or t, lambda t: t):
        y = CPU.compile(lambda x: (x @ x).sin().sum())(x)
    assert torch.equal(torch.autograd.grad(y, x, retain_graph=True)[0], torch.autograd.grad(y, x)[0])
    assert [reference() for reference in saved if reference() is not None and reference() is not x] == []
