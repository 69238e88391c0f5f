import braze
import pytest
import torch

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def assert_same_values(got, expected):
    assert got.dtype == expected.dtype
    got, expected = got.float(), expected.float()
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | expected.isnan())


@pytest.mark.parametrize("dtype", FLOAT8)
def test_casts_match_eager_on_every_float8_and_around_every_tie(dtype, target):
    narrow = torch.arange(256, dtype=torch.uint8, device=target.device).view(dtype)
    upper = torch.arange(1 << 13, device=target.device) << 19
    wide = torch.cat([upper - 1, upper, upper + 1]).int().view(torch.float32)

    def fn(narrow, wide):
        return narrow.float(), narrow.bfloat16(), wide.to(dtype), wide.half().to(dtype)

    report = braze.Report()
    for pair in zip(target.compile(fn, report)(narrow, wide), fn(narrow, wide), strict=True):
        assert_same_values(*pair)
    assert report.kernels
    assert not report.library_calls


@pytest.mark.parametrize("dtype", FLOAT8)
def test_quantizing_rows_is_one_kernel(dtype, target):
    def quantize(x):
        scale = 448 / x.float().abs().amax(-1, keepdim=True)
        return (x.float() * scale).clamp(-448, 448).to(dtype), scale

    x, report = target.randn(19, 256, dtype=torch.bfloat16), braze.Report()
    for pair in zip(target.compile(quantize, report)(x), quantize(x), strict=True):
        assert_same_values(*pair)
    assert (len(report.kernels), report.library_calls) == (1, [])


def test_other_ops_on_float8_are_library_calls():
    x = torch.randn(8).to(torch.float8_e5m2)
    assert [call.op for call in braze.explain(torch.isnan, x).library_calls] == ["aten.isnan"]
