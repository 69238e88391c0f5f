import braze
import pytest
import torch
import torch.nn.functional as F
from braze._lowerings.table import LOWERINGS, Lowering, aten


def model(x, weight, cache):
    hidden = F.layer_norm(x, x.shape[-1:]) @ weight
    gated = hidden.sin() * F.dropout(hidden, 0.5, training=weight.requires_grad)
    cache[1].copy_(hidden.detach().amax(0))
    return (gated @ weight).softmax(-1).square().sum(0).std()


def checked(target, dynamic=False):
    options = target.options | {"check": True}
    return torch.compile(model, backend="braze", options=options, fullgraph=True, dynamic=dynamic)


def arguments(target, grad, dtype=torch.float32):
    return (
        target.randn(*size, dtype=dtype, grad=grad and i < 2) for i, size in enumerate([(33, 40), (40, 40), (3, 40)])
    )


@pytest.fixture
def plant_a_bug(monkeypatch):
    def plant(op):
        right = LOWERINGS[op].function
        monkeypatch.setitem(LOWERINGS, op, Lowering(lambda *args: right(*args) * 1.01, False))

    return plant


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_right_kernels_pass_in_both_passes(dtype, dynamic, target):
    x, weight, cache = arguments(target, True, dtype)
    launches = braze.stats()["kernel_launches"]
    checked(target, dynamic)(x, weight, cache).backward()
    assert braze.stats()["kernel_launches"] > launches + 4
    assert x.grad.isfinite().all()


def test_the_first_wrong_kernel_is_named_with_its_line(plant_a_bug, target):
    plant_a_bug(aten.sin.default)
    with pytest.raises(
        braze.CheckError, match=r"kernel braze_\w*sin\w* differs from eager by 1.0e-02.* aten.mul at test_check.py:10"
    ):
        checked(target)(*arguments(target, False))


def test_a_wrong_write_to_an_input_is_found(plant_a_bug, target):
    plant_a_bug(aten.amax.default)
    with pytest.raises(braze.CheckError, match=r"test_check\.py:11"):
        checked(target)(*arguments(target, False))


def test_a_wrong_gradient_is_found(plant_a_bug, target):
    plant_a_bug(aten._softmax_backward_data.default)
    loss = checked(target)(*arguments(target, True))
    with pytest.raises(braze.CheckError, match="softmax_backward"):
        loss.backward()


def test_jit_has_no_eager_to_check_against():
    with pytest.raises(ValueError, match=r"'check' is an option of torch\.compile"):
        braze.jit(abs, options={"check": True})
