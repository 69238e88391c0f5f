import braze
import pytest
import torch
import torch.nn.functional as F


@pytest.fixture
def gpu(target):
    if target.name not in ("h100", "cuda"):
        pytest.skip("only a GPU gains, and the simulated ones do the same")
    return target


def test_an_odd_product_is_padded_once_for_both_passes(gpu):
    sizes = (1024, 1024), (1027, 1024), (1027,)
    x, weight, bias = (gpu.randn(*size, dtype=torch.bfloat16, grad=True) for size in sizes)
    report = gpu.check(lambda *args: F.linear(*args).relu(), x, weight, bias, library=["mm", "addmm"])
    assert len(report.library_calls) == 3
    assert sum("constant_pad_nd" in " ".join(kernel.ops) for kernel in report.kernels) in (2, 3), report


def test_a_small_odd_product_is_left_alone():
    x = torch.randn(67, 67, dtype=torch.bfloat16)
    assert braze.explain(torch.mm, x, x.clone(), options={"simulate": "h100"}).kernels == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_one_by_one_convolution_in_channels_last_is_a_product(dynamic, gpu):
    x = gpu.randn(6, 16, 5, 7, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last).requires_grad_()
    weight, bias = (gpu.randn(*size, dtype=torch.bfloat16, grad=True) for size in [(24, 16, 1, 1), (24,)])
    library = ["mm", "addmm", *["convolution", "convolution_backward"] * dynamic]
    gpu.check(lambda *args: F.conv2d(*args).relu(), x, weight, bias, library=library, dynamic=dynamic)


def test_an_images_channels_are_padded_once_for_both_passes(gpu):
    x = gpu.randn(2, 3, 9, 10, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last).requires_grad_()
    weight = gpu.randn(16, 3, 3, 3, dtype=torch.bfloat16, grad=True)
    report = gpu.check(F.conv2d, x, weight, library=["convolution", "convolution_backward"])
    assert sum("aten.constant_pad_nd" in kernel.ops for kernel in report.kernels) == 1, report
