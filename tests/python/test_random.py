import math

import braze
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

N = 1 << 15


def drawn(target, fn, *args):
    report = braze.Report()
    result = target.compile(fn, report)(*args)
    assert report.kernels, report
    assert not report.library_calls, report
    return result


def assert_follows(samples, cdf):
    """Kolmogorov and Smirnov's test, at the 0.1% level."""
    ordered = samples.flatten().double().cpu().sort().values
    steps = (torch.arange(len(ordered)) + 0.5) / len(ordered)
    assert (cdf(ordered) - steps).abs().max() < 1.95 / math.sqrt(len(ordered))


def assert_uncorrelated(a, b):
    correlation = torch.corrcoef(torch.stack([a.flatten(), b.flatten()]).double())[0, 1]
    assert correlation.abs() < 4 / math.sqrt(a.numel())


DISTRIBUTIONS = {
    "rand": (torch.rand_like, lambda x: x),
    "uniform": (lambda x: x.clone().uniform_(-2, 6), lambda x: (x + 2) / 8),
    "randn": (torch.randn_like, torch.special.ndtr),
    "normal": (lambda x: torch.normal(x + 3, 0.5), lambda x: torch.special.ndtr((x - 3) / 0.5)),
    "normal_in_place": (lambda x: x.clone().normal_(1, 2), lambda x: torch.special.ndtr((x - 1) / 2)),
    "exponential": (lambda x: x.clone().exponential_(2), lambda x: 1 - torch.exp(-2 * x)),
    "randint": (lambda x: torch.randint(-5, 1 << 40, x.shape, device=x.device), lambda x: x / (1 << 40)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_samples_follow_their_distribution(name, dtype, target):
    if target.name == "tiny":
        pytest.skip("the other simulated GPU covers it")
    fn, cdf = DISTRIBUTIONS[name]
    assert_follows(drawn(target, fn, torch.zeros(N, dtype=dtype, device=target.device)), cdf)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_uniform_half_never_reaches_one(dtype, target):
    samples = drawn(target, torch.rand_like, target.randn(N, dtype=dtype))
    assert 0 <= samples.min() < samples.max() < 1


def test_bernoulli_follows_each_probability(target):
    p = torch.tensor([0, 0.1, 0.75, 1], device=target.device).expand(N // 4, 4)
    shares = drawn(target, torch.bernoulli, p).mean(0)
    assert ((shares - p[0]).abs() <= 4 * (p[0] * (1 - p[0]) / len(p)).sqrt()).all()


def test_ops_calls_and_neighbours_are_independent(target):
    fn = target.compile(lambda x: (torch.rand_like(x), torch.rand_like(x)))
    x = target.randn(N // 128, 128)
    (a, b), (c, _) = fn(x), fn(x)
    for pair in [(a, b), (a, c), (a[1:], a[:-1]), *((a[:, lag:], a[:, :-lag]) for lag in (1, 2, 3, 4, 8))]:
        assert_uncorrelated(*pair)


def test_manual_seed_repeats_a_sequence(target):
    fn, x = target.compile(torch.randn_like), target.randn(100)
    first, again, other = ((torch.manual_seed(seed), torch.stack([fn(x) for _ in range(8)]))[1] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert len(torch.cat([first, other]).unique(dim=0)) == 16


def test_every_reader_of_a_draw_sees_the_same_values(target):
    def fn(x):
        noise = torch.rand_like(x)
        return noise, noise.t()[1:].contiguous(), noise.amax(0), noise[:, 1::3] * 2

    noise, *derived = drawn(target, fn, target.randn(37, 53))
    for got, expected in zip(derived, (noise.t()[1:], noise.amax(0), noise[:, 1::3] * 2), strict=True):
        assert torch.equal(got, expected)


@pytest.mark.parametrize("shape", [(64, 256), (83, 197)])
def test_dropout_saves_only_its_seed_and_drops_the_same_gradients(shape, target):
    x, saved, report = target.randn(*shape).abs().add(1).requires_grad_(), [], braze.Report()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes) or t, lambda t: t):
        y = target.compile(lambda x: F.dropout(x, 0.25), report)(x)
    y.sum().backward()
    assert (saved, len(report.kernels), report.library_calls) == ([8], 2, [])
    assert abs((y == 0).float().mean() - 0.25) < 4 * math.sqrt(0.25 * 0.75 / x.numel())
    torch.testing.assert_close(y, x * x.grad)
    torch.testing.assert_close(x.grad.unique().cpu(), torch.tensor([0, 4 / 3]))


@pytest.mark.parametrize("inside", [False, True])
def test_checkpointing_recomputes_the_same_mask(inside, target):
    def block(x):
        return F.dropout(x, 0.5).square()

    x = target.randn(50, 64, grad=True)
    if inside:
        y = target.compile(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    else:
        y = checkpoint(target.compile(block), x, use_reentrant=False)
    y.sum().backward()
    torch.testing.assert_close(x.grad, (y != 0) * 8 * x)


def test_repeated_layers_share_their_dropout_kernel(target):
    def layers(x, weight):
        for _ in range(6):
            x = F.dropout(x @ weight, 0.1)
        return x

    before = braze.stats()["kernels_compiled"]
    target.compile(layers)(target.randn(23, 41), target.randn(41, 41))
    assert braze.stats()["kernels_compiled"] - before == 1
