"""The composites as functions of `braze`."""

import braze
import numpy as np
import pytest
import torch
from jit_support import assert_same, random
from support import needs_gpu
from torch.nn import functional as F

X, WEIGHT, BIAS = torch.tensor(random(5, 6, 7)), torch.tensor(random(7)), torch.tensor(random(7, seed=1))
CHANNELS, CLASSES = WEIGHT[:6].abs(), torch.tensor([0, 5, -100, 2, 2, 1, 3])


@pytest.mark.parametrize(
    ("name", "args", "settings", "expected"),
    [
        ("softmax", [X], {"axis": 1}, X.softmax(1)),
        ("log_softmax", [X], {}, X.log_softmax(-1)),
        ("logsumexp", [X, (0, 2)], {"keepdims": True}, X.logsumexp((0, 2), True)),
        ("layer_norm", [X, WEIGHT, BIAS], {}, F.layer_norm(X, [7], WEIGHT, BIAS)),
        ("layer_norm", [X], {"axis": (1, 2), "eps": 0.1}, F.layer_norm(X, [6, 7], eps=0.1)),
        ("rms_norm", [X, WEIGHT], {}, F.rms_norm(X, [7], WEIGHT, 1e-6)),
        ("group_norm", [X, 2, CHANNELS, CHANNELS], {}, F.group_norm(X, 2, CHANNELS, CHANNELS)),
        ("cross_entropy", [X[0].T, CLASSES, CHANNELS], {}, F.cross_entropy(X[0].T, CLASSES, CHANNELS)),
        ("cross_entropy", [X[0, 0], CLASSES[1]], {}, F.cross_entropy(X[0, 0], CLASSES[1])),
        (
            "cross_entropy",
            [X.mT, CLASSES.expand(5, 7)],
            {"reduction": "none"},
            F.cross_entropy(X, CLASSES.expand(5, 7), reduction="none"),
        ),
        ("gelu", [X], {"approximate": True}, F.gelu(X, approximate="tanh")),
        *((name, [X], {}, getattr(F, name)(X)) for name in ("relu", "sigmoid", "silu", "gelu", "softplus")),
        ("erf", [X], {}, X.erf()),
    ],
)
def test_they_agree_with_pytorch(name, args, settings, expected):
    function, arrays = getattr(braze, name), [x.numpy() if isinstance(x, torch.Tensor) else x for x in args]
    assert_same(function(*arrays, **settings), expected.numpy()[()])
    assert 1 <= len(braze.explain(function, *arrays, **settings).kernels) <= (2 if name == "cross_entropy" else 1)


def test_they_fuse_with_their_callers():
    (kernel,) = braze.explain(lambda x: braze.gelu(braze.layer_norm(x + 1)), X.numpy()).kernels
    assert kernel.ops == ["add", "layer_norm", "gelu"]


def test_bad_shapes_are_named():
    with pytest.raises(ValueError, match=r"shape \(5, 6, 7\) need integer targets of shape \(5, 6\), not int64"):
        braze.cross_entropy(X, CLASSES)
    with pytest.raises(IndexError, match="out of range"):
        braze.cross_entropy(X[0, :1], torch.tensor([7]))
    with pytest.raises(ValueError, match=r"shape \(6,\) into the shape \(5, 6, 7\)"):
        braze.layer_norm(X, CHANNELS)
    with pytest.raises(ValueError, match="into 4 groups"):
        braze.group_norm(X, 4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("length", [3, 16])
def test_multivariate_normal_has_its_moments_from_one_kernel(device, length):
    loc, factor = (torch.tensor(random(*shape), device=device) for shape in ([length], [length, length]))
    factor /= length**0.5
    launches = braze.stats()["kernel_launches"]
    samples = braze.multivariate_normal(loc, factor + torch.full_like(factor, torch.nan).triu(1), 200_000, seed=1)
    assert braze.stats()["kernel_launches"] == launches + 1
    torch.testing.assert_close(samples.mean(0), loc, atol=0.02, rtol=0)
    torch.testing.assert_close(samples.T.cov(), factor.tril() @ factor.tril().T, atol=0.03, rtol=0)


def test_multivariate_normal_follows_its_seed_without_compiling_again():
    def draw(seed):
        return braze.multivariate_normal(np.zeros(2), np.eye(2), 50, seed=seed)

    first, compiled = draw(7), braze.stats()["plans_compiled"]
    assert np.array_equal(draw(7), first)
    assert not np.isin(np.stack([draw(8), draw(None), draw(None)]), first).any()
    assert braze.stats()["plans_compiled"] == compiled
    assert np.array_equal(draw(np.uint64(7)), first)
    assert np.array_equal(draw(-1), draw(2**64 - 1))
    assert_same(braze.jit(lambda seed: draw(seed + 1) * 2)(6), first * 2)


@pytest.mark.parametrize(
    ("loc", "scale_tril", "size", "expected"),
    [
        ((), (1, 1), (), (1,)),
        ((), (4, 1, 1), 5, (5, 4, 1)),
        ((7, 1, 3), (5, 3, 3), (2, 6), (2, 6, 7, 5, 3)),
        ((0, 3), (3, 3), (), (0, 3)),
        ((3,), (3, 3), (0,), (0, 3)),
        ((0,), (0, 0), 2, (2, 0)),
    ],
)
def test_multivariate_normal_shapes(loc, scale_tril, size, expected):
    samples = braze.multivariate_normal(random(*loc), random(*scale_tril), size, seed=0)
    assert (samples.shape, samples.dtype) == (expected, np.float32)
    assert np.unique(samples).size == samples.size


def test_multivariate_normal_takes_plain_numbers():
    assert braze.multivariate_normal(3, [[0.0]], 2, seed=0).tolist() == [[3], [3]]


@pytest.mark.parametrize(("loc", "scale_tril"), [((3,), (2, 2)), ((), (3, 3)), ((3,), (3,)), ((5, 3), (6, 3, 3))])
def test_multivariate_normal_names_shapes_that_do_not_fit(loc, scale_tril):
    with pytest.raises(ValueError, match="multivariate_normal") as caught:
        braze.multivariate_normal(random(*loc), random(*scale_tril), seed=0)
    assert f"loc of shape {loc} does not fit scale_tril of shape {scale_tril}" in str(caught.value)
