"""Pooling, unfolding, padding from the edges and interpolation, each with its gradient."""

import braze
import pytest
import torch
import torch.nn.functional as F
from support import with_gradients
from torch.utils.checkpoint import checkpoint

POOLS = {
    "max": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "max_dilated": lambda x: F.max_pool2d(x, (3, 2), (1, 3), 1, (2, 3), ceil_mode=True, return_indices=True),
    "max_large": lambda x: F.max_pool2d(x, 5, 1, 2),
    "max_1d_3d": lambda x: (F.max_pool1d(x[0], 2), F.max_pool3d(x[None], 2, 2, 1)),
    "max_adaptive": lambda x: F.adaptive_max_pool2d(x, (4, 17), return_indices=True),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "average": lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool3d(x, 2, 3, 1, True)),
    "average_fixed": lambda x: F.avg_pool2d(x, (5, 4), 3, 2, divisor_override=7),
    "average_adaptive": lambda x: (F.adaptive_avg_pool2d(x, (7, 5)), F.adaptive_avg_pool3d(x, (2, 1, 4))),
    "unfold": lambda x: (F.unfold(x, (2, 3), 2, 1, 2), x.unfold(2, 4, 3) * 2),
    "edges": lambda x: (F.pad(x, (2, 3, -1, 4), "reflect"), F.pad(x, (3, -2, 0, 5), "replicate")),
    "nearest": lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 31))),
    "nearest_exact": lambda x: F.interpolate(x, scale_factor=(1.75, 0.625), mode="nearest-exact"),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear_corners": lambda x: F.interpolate(x, (30, 5), mode="bilinear", align_corners=True),
    "linear_trilinear": lambda x: (F.interpolate(x[0], 29, mode="linear"), F.interpolate(x[None], 6, mode="trilinear")),
    "bicubic": lambda x: F.interpolate(x, (16, 9), mode="bicubic"),
}


@pytest.mark.parametrize("name", POOLS)
def test_windows_and_their_gradients_are_fused(name, target):
    x = target.randn(2, 8, 11, 12)
    # PyTorch 2.11's own gradient of a padded average is wrong in channels-last on CUDA (pytorch/pytorch#188344).
    is_last = target.name == "h100" or (target.name == "cuda" and name not in ("average", "average_fixed"))
    layout = torch.channels_last if is_last else torch.contiguous_format
    target.check(POOLS[name], x.contiguous(memory_format=layout).requires_grad_(), dynamic=target.name == "tiny")


@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2), ((4, 6), (3, 2), 2, (2, 1), True)])
def test_max_pool_picks_eagers_element_among_ties_infinities_and_nans(window, target):
    x = torch.tensor([-torch.inf] * 12 + [1, 1, torch.nan])[torch.randint(15, (2, 4, 12, 12))]
    x = x.to(target.device).requires_grad_()

    def pool(x):
        return F.max_pool2d(x, *window, return_indices=True)

    got, expected = with_gradients(target.compile(pool), [x]), with_gradients(pool, [x])
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def test_max_pool_saves_one_byte_for_each_result(target):
    x = target.randn(2, 16, 12, 12, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)
    saved, report = [], braze.Report()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = target.compile(lambda x: F.max_pool2d(x, 3, 2, 1), report)(x.requires_grad_())
    y.backward(y.detach())
    assert [(t.dtype, t.shape) for t in saved] == [(torch.uint8, y.shape)]
    assert (len(report.kernels), report.library_calls) == (2, []), report


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_the_traffic_of_a_large_window_does_not_grow_with_it(pool, target):
    x = target.randn(2, 4, 20, 20, grad=True)
    report = target.check(lambda x: pool(x, 13, 1, 6), x)
    assert sum(kernel.bytes for kernel in report.kernels) <= 10 * x.nbytes


def test_interpolation_is_fused_inside_a_checkpoint(target):
    def fn(x):
        return checkpoint(torch.nn.Upsample(scale_factor=3, mode="bilinear"), x.sin(), use_reentrant=False).cos()

    target.check(fn, target.randn(2, 3, 5, 6, grad=True))


def test_interpolation_under_function_transforms(target):
    def enlarge(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear").square()

    def fn(x):
        return (
            torch.vmap(enlarge)(x[None]),
            torch.func.grad(lambda x: enlarge(x).sum())(x),
            torch.func.jvp(enlarge, (x,), (x,)),
        )

    target.check(fn, target.randn(2, 3, 5, 6), library=["_unsafe_index_put"])


def test_windows_keep_eagers_layout(target):
    def fn(x):
        return F.max_pool2d(x, 2), F.avg_pool2d(x, 3), F.interpolate(x, 9), F.interpolate(x, 4, mode="bilinear")

    for layout in (torch.contiguous_format, torch.channels_last):
        x = target.randn(2, 8, 6, 6).contiguous(memory_format=layout)
        assert [y.stride() for y in target.compile(fn)(x)] == [y.stride() for y in fn(x)]
