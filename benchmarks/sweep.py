"""A seeded sweep of programs and shapes that no heuristic was fitted to, for measure.py.

SWEEP_SEED=1 SWEEP_COUNT=120 python measure.py sweep.py --backends eager braze
"""

import math
import os
import random

import torch
import torch.nn.functional as F
from workloads import BF16, F32, Arg, Workload, add_rms_norm, batch_norm_relu, layer_norm, rms_norm

LEAST_BYTES, MOST_BYTES = 40e6, 160e6
LONGEST_ROW, MOST_ROWS = 1 << 20, 4 << 20


def is_prime(n):
    return n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1))


def extent(rng, low, high):
    """Log-uniform, and then a prime, a round number or left as it is."""
    n = round(math.exp(rng.uniform(math.log(low), math.log(high))))
    kind = rng.choice(["prime", "round", "any"])
    while kind == "prime" and not is_prime(n):
        n += 1
    return 1 << round(math.log2(n)) if kind == "round" else n


def matrix(rng, dtype):
    while True:
        columns = extent(rng, 2, LONGEST_ROW)
        rows = round(rng.uniform(LEAST_BYTES, MOST_BYTES) / dtype.itemsize / columns)
        if rows <= MOST_ROWS:
            return rows, columns


def unary(fn, train=False):
    return lambda rng, dtype: (fn, (Arg(matrix(rng, dtype), dtype),), train)


def with_weights(fn, matrices, vectors, train=False):
    def build(rng, dtype):
        shape = matrix(rng, dtype)
        return fn, (Arg(shape, dtype),) * matrices + (Arg(shape[1:], dtype),) * vectors, train

    return build


def images(fn, vectors, train=False):
    def build(rng, dtype):
        channels, side = 4 * extent(rng, 2, 256), extent(rng, 4, 96)
        batch = max(2, round(rng.uniform(LEAST_BYTES, MOST_BYTES) / dtype.itemsize / channels / side**2))
        x = Arg((batch, channels, side, side), dtype, channels_last=rng.random() < 0.5)
        return fn, (x,) + (Arg((channels,), dtype),) * vectors, train

    return build


def volume(rng, dtype):
    while True:
        inner = extent(rng, 2, 4096), extent(rng, 2, 4096)
        outer = round(rng.uniform(LEAST_BYTES, MOST_BYTES) / dtype.itemsize / math.prod(inner))
        if 2 <= outer <= MOST_ROWS:
            return outer, *inner


def volumes(fn, *others, train=False):
    """`others` give the shapes of the later arguments, from the first one's."""

    def build(rng, dtype):
        shape = volume(rng, dtype)
        return fn, tuple(Arg(each, dtype) for each in (shape, *(other(*shape) for other in others))), train

    return build


def halves(fn, train=False):
    def build(rng, dtype):
        rows, columns = matrix(rng, dtype)
        return lambda x: fn(*x.chunk(2, -1)), (Arg((rows // 2, 2 * columns), dtype),), train

    return build


def channel_norm(x, weight, bias):
    return layer_norm(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)


def masked_mean(x, scores):
    mask = (scores > 0)[..., None]
    return (x * mask).sum(1) / mask.sum(1).clamp(min=1)


def transposed(fn):
    def build(rng, dtype):
        rows, columns = matrix(rng, dtype)
        return lambda a, b: fn(a, b.t()), (Arg((rows, columns), dtype), Arg((columns, rows), dtype)), False

    return build


def classification(fn):
    def build(rng, dtype):
        rows, columns = matrix(rng, dtype)
        return fn, (Arg((rows, columns), dtype), Arg((rows,), torch.int64, columns)), True

    return build


PROGRAMS = {
    "softmax": unary(lambda x: torch.softmax(x, -1)),
    "softmax_train": unary(lambda x: torch.softmax(x, -1), train=True),
    "log_softmax_sliced": unary(lambda x: torch.log_softmax(x[:, 1:], -1)),
    "softmax_columns": unary(lambda x: torch.softmax(x, 0)),
    "sum_rows": unary(lambda x: x.sum(-1)),
    "mean_columns": unary(lambda x: x.mean(0)),
    "norm_all": unary(lambda x: x.float().square().sum().sqrt()),
    "variance_rows": unary(lambda x: torch.var_mean(x, -1)),
    "argmax_rows": unary(lambda x: x.argmax(-1)),
    "argmin_columns": unary(lambda x: x.argmin(0)),
    "logsumexp_columns": unary(lambda x: x.logsumexp(0)),
    "z_score_columns": unary(lambda x: (x - x.mean(0)) / x.std(0)),
    "unit_rows": unary(lambda x: F.normalize(x, dim=-1)),
    "cumsum_rows": unary(lambda x: x.cumsum(-1)),
    "cumsum_columns": unary(lambda x: x.cumsum(0)),
    "difference": unary(lambda x: x[:, 1:] - x[:, :-1]),
    "cosine": with_weights(lambda a, b: (a * b).sum(-1) * torch.rsqrt((a * a).sum(-1) * (b * b).sum(-1)), 2, 0),
    "add_rms_norm": with_weights(add_rms_norm, 2, 1),
    "rms_norm_train": with_weights(rms_norm, 1, 1, train=True),
    "layer_norm": with_weights(layer_norm, 1, 2),
    "layer_norm_train": with_weights(layer_norm, 1, 2, train=True),
    "bias_silu_train": with_weights(lambda x, bias: F.silu(x + bias), 1, 1, train=True),
    "cross_entropy_train": classification(lambda x, target: F.cross_entropy(x.float(), target)),
    "transposed": transposed(torch.mul),
    "channel_sums": images(lambda x: x.sum((0, 2, 3)), 0),
    "batch_norm_train": images(batch_norm_relu, 2, train=True),
    "instance_norm": images(lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias), 2),
    "group_norm": images(lambda x, weight, bias: F.group_norm(x, 4, weight, bias), 2),
    "softmax_middle": volumes(lambda x: torch.softmax(x, 1)),
    "sum_middle": volumes(lambda x: x.sum(1)),
    "amax_outer_and_inner": volumes(lambda x: x.amax((0, 2))),
    "masked_mean": volumes(masked_mean, lambda a, b, c: (a, b)),
    "biased_softmax": volumes(lambda x, bias: torch.softmax(x / 8 + bias, -1), lambda a, b, c: (a, 1, c)),
    "swap_inner": volumes(lambda x: x.transpose(1, 2).contiguous()),
    "swap_outer": volumes(lambda x: x.transpose(0, 1).contiguous()),
    "cumsum_middle": volumes(lambda x: x.cumsum(1)),
    "softmax_transposed": unary(lambda x: torch.softmax(x.t(), -1)),
    "transposed_dot": transposed(lambda a, b: (a * b).sum(1)),
    "min_max_rows": unary(lambda x: (x - x.amin(-1, True)) / (x.amax(-1, True) - x.amin(-1, True))),
    "max_and_position": unary(lambda x: tuple(x.max(-1))),
    "sum_both_ways": unary(lambda x: (x.sum(0), x.sum(1))),
    "entropy": unary(lambda x: -(x.softmax(-1) * x.log_softmax(-1)).sum(-1)),
    "unit_rows_train": unary(lambda x: F.normalize(x, dim=-1), train=True),
    "divergence": with_weights(lambda p, q: (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1), 2, 0),
    "squared_error_train": with_weights(lambda a, b: F.mse_loss(a.float(), b.float()), 2, 0, train=True),
    "gated_train": halves(lambda a, b: F.silu(a) * b, train=True),
    "rotate_half": halves(lambda a, b: torch.cat((-b, a), -1)),
    "channel_softmax": images(lambda x: torch.softmax(x, 1), 0),
    "channel_norm": images(channel_norm, 2),
    "squeeze_excite": images(lambda x: x * x.mean((2, 3), True).sigmoid(), 0),
    "group_norm_train": images(lambda x, weight, bias: F.group_norm(x, 4, weight, bias), 2, train=True),
    "add_then_transpose": with_weights(lambda a, b: (a + b).t().contiguous(), 2, 0),
    "pad_swapped": volumes(lambda x: F.pad(x.mT, (3, 0)).contiguous()),
    "chosen_train": classification(lambda x, chosen: x.float().log_softmax(-1).gather(1, chosen[:, None])),
}


def generate(seed, count):
    rng = random.Random(seed)
    for number in range(count):
        name, build = list(PROGRAMS.items())[number % len(PROGRAMS)]
        dtype, dynamic = rng.choice([BF16, torch.float16, F32]), rng.random() < 0.25
        fn, args, train = build(rng, dtype)
        traits = ["x".join(map(str, args[0].shape)), str(dtype).removeprefix("torch.")]
        traits += ["nhwc"] * args[0].channels_last + ["dynamic"] * dynamic
        yield Workload(" ".join([name, *traits]), fn, args, train, dynamic)


WORKLOADS = list(generate(int(os.environ.get("SWEEP_SEED", "0")), int(os.environ.get("SWEEP_COUNT", "112"))))
