"""The programs that measure_jit.py times. Each is written once, for any namespace `xp` that follows NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

F32 = np.float32


@dataclass
class Program:
    name: str
    fn: Callable  # takes a namespace, and then arrays
    make: Callable  # takes a generator and a number of elements, and gives the arrays
    with_numexpr: Callable | None = None  # takes `numexpr.evaluate`, and then arrays
    is_memory_bound: bool = True  # on a GPU


def softmax(xp, x):
    weights = xp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax_numexpr(evaluate, x):
    weights = evaluate("exp(x - m)", {"x": x, "m": x.max(axis=-1, keepdims=True)})
    return evaluate("w / s", {"w": weights, "s": weights.sum(axis=-1, keepdims=True)}, out=weights)


def logsumexp_columns(xp, x):
    peak = x.max(axis=0)
    return peak + xp.log(xp.exp(x - peak).sum(axis=0))


def logsumexp_numexpr(evaluate, x):
    peak = x.max(axis=0)
    return peak + np.log(evaluate("exp(x - m)", {"x": x, "m": peak}).sum(axis=0))


def z_scores(xp, x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def z_scores_numexpr(evaluate, x):
    names = {"x": x, "m": x.mean(axis=0)}
    return evaluate("(x - m) / s", names | {"s": np.sqrt(evaluate("(x - m)**2", names).mean(axis=0))})


def cosine_similarity(xp, a, b):
    return (a * b).sum(axis=1) / (xp.linalg.norm(a, axis=1) * xp.linalg.norm(b, axis=1))


def nearest_centroid(xp, points, centroids):
    return ((points[:, None, :] - centroids) ** 2).sum(axis=-1).argmin(axis=-1)


def nearest_centroid_numexpr(evaluate, points, centroids):
    return evaluate("(p - c)**2", {"p": points[:, None, :], "c": centroids}).sum(axis=-1).argmin(axis=-1)


def haversine(xp, lat1, lon1, lat2, lon2):
    a = xp.sin((lat2 - lat1) / 2) ** 2 + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * xp.arcsin(xp.sqrt(a))


def haversine_numexpr(evaluate, a, b, c, d):
    names = {"a": a, "b": b, "c": c, "d": d}
    return evaluate("12742 * arcsin(sqrt(sin((c - a) / 2)**2 + cos(a) * cos(c) * sin((d - b) / 2)**2))", names)


# Abramowitz and Stegun's 26.2.17, since neither NumPy nor numexpr has erf.
CDF_SCALE, CDF_TERMS = 0.2316419, (0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
RATE, VOLATILITY = 0.02, 0.3


def normal_cdf(xp, d):
    k = 1 / (1 + CDF_SCALE * xp.abs(d))
    a1, a2, a3, a4, a5 = CDF_TERMS
    tail = xp.exp(-0.5 * d * d) * (1 / math.sqrt(2 * math.pi)) * k * (a1 + k * (a2 + k * (a3 + k * (a4 + k * a5))))
    return xp.where(d > 0, 1 - tail, tail)


def black_scholes(xp, spot, strike, years):
    spread = VOLATILITY * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    discounted = strike * xp.exp(-RATE * years)
    call = spot * normal_cdf(xp, d1) - discounted * normal_cdf(xp, d1 - spread)
    return call, call - spot + discounted


def black_scholes_numexpr(evaluate, spot, strike, years):
    names = {"s": spot, "x": strike, "t": years, "r": F32(RATE), "v": F32(VOLATILITY), "p": F32(CDF_SCALE)}
    names |= {f"a{i}": F32(term) for i, term in enumerate(CDF_TERMS, 1)} | {"c": F32(1 / math.sqrt(2 * math.pi))}

    def cdf(d):
        own = names | {"d": d}
        own["k"] = evaluate("1 / (1 + p * abs(d))", own)
        own["w"] = evaluate("exp(-d * d / 2) * c * k * (a1 + k * (a2 + k * (a3 + k * (a4 + k * a5))))", own)
        return evaluate("where(d > 0, 1 - w, w)", own)

    names["d1"] = evaluate("(log(s / x) + (r + v * v / 2) * t) / (v * sqrt(t))", names)
    names |= {"n1": cdf(names["d1"]), "n2": cdf(evaluate("d1 - v * sqrt(t)", names))}
    names["e"] = evaluate("x * exp(-r * t)", names)
    call = evaluate("s * n1 - e * n2", names)
    return call, evaluate("call - s + e", names | {"call": call})


def stencil(xp, u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def stencil_numexpr(evaluate, u):
    names = {"n": u[:-2, 1:-1], "s": u[2:, 1:-1], "w": u[1:-1, :-2], "e": u[1:-1, 2:], "c": u[1:-1, 1:-1]}
    return evaluate("n + s + w + e - 4 * c", names)


def mixture_log_density(xp, x, means, scales, log_weights, squared=lambda x, m, s: ((x - m) / s) ** 2):
    constant = log_weights - xp.log(scales).sum(axis=-1) - 0.5 * math.log(2 * math.pi) * x.shape[-1]
    each = constant - 0.5 * squared(x[:, None, :], means, scales).sum(axis=-1)
    peak = each.max(axis=-1)
    return peak + xp.log(xp.exp(each - peak[:, None]).sum(axis=-1))


def mixture_numexpr(evaluate, *arrays):
    return mixture_log_density(np, *arrays, lambda x, m, s: evaluate("((x - m) / s)**2", {"x": x, "m": m, "s": s}))


def grey(xp, image):
    rgb = image.astype(F32)
    return ((0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]) / 255 - 0.449) / 0.226


def grey_numexpr(evaluate, image):
    names = {name: image[..., i] for i, name in enumerate("rgb")}
    names |= dict(zip("xyzms", map(F32, (0.299, 0.587, 0.114, 0.449, 0.226)), strict=True))
    return evaluate("((x * r + y * g + z * b) / 255 - m) / s", names)


def masked_mean(xp, x, mask):
    return xp.where(mask, x, 0).sum(axis=1) / mask.sum(axis=1).astype(x.dtype)


def masked_mean_numexpr(evaluate, x, mask):
    return evaluate("where(m, x, 0)", {"m": mask, "x": x}).sum(axis=1) / mask.sum(axis=1).astype(x.dtype)


def cumulative_return(xp, returns):
    return xp.cumprod(1 + returns / 100, axis=-1) - 1


def cumulative_return_numexpr(evaluate, returns):
    return evaluate("c - 1", {"c": np.cumprod(evaluate("1 + r / 100", {"r": returns}), axis=-1)})


def normal(rng, *shape):
    return rng.standard_normal(shape, F32)


def uniform(rng, low, high, *shape):
    return low + (high - low) * rng.random(shape, F32)


def matrix(rng, elements, columns):
    columns = min(columns, math.isqrt(elements))
    return normal(rng, elements // columns, columns)


PROGRAMS = [
    Program("softmax", softmax, lambda rng, n: [matrix(rng, n, 1024)], softmax_numexpr),
    Program("logsumexp_columns", logsumexp_columns, lambda rng, n: [matrix(rng, n, 1024)], logsumexp_numexpr),
    Program("z_scores", z_scores, lambda rng, n: [matrix(rng, n, 1024)], z_scores_numexpr),
    Program("cosine_similarity", cosine_similarity, lambda rng, n: [matrix(rng, n // 2, 512) for _ in "ab"]),
    Program(
        "nearest_centroid",
        nearest_centroid,
        lambda rng, n: [normal(rng, max(n // 128, 2), 16), normal(rng, min(n // 16, 32), 16)],
        nearest_centroid_numexpr,
        is_memory_bound=False,
    ),
    Program("haversine", haversine, lambda rng, n: [uniform(rng, -1, 1, n // 4) for _ in "abcd"], haversine_numexpr),
    Program(
        "black_scholes",
        black_scholes,
        lambda rng, n: [uniform(rng, *bounds, n // 4) for bounds in ((5, 30), (1, 100), (0.25, 10))],
        black_scholes_numexpr,
    ),
    Program("stencil", stencil, lambda rng, n: [matrix(rng, n, 4096)], stencil_numexpr),
    Program(
        "mixture_log_density",
        mixture_log_density,
        lambda rng, n: [
            normal(rng, max(n // 64, 2), 16),
            normal(rng, k := min(n // 16, 8), 16),
            uniform(rng, 0.5, 2, k, 16),
            normal(rng, k),
        ],
        mixture_numexpr,
        is_memory_bound=False,
    ),
    Program("grey", grey, lambda rng, n: [rng.integers(0, 256, (*[math.isqrt(n)] * 2, 3), np.uint8)], grey_numexpr),
    Program(
        "masked_mean",
        masked_mean,
        lambda rng, n: [x := matrix(rng, n, 1024), rng.random(x.shape, F32) < 0.8],
        masked_mean_numexpr,
    ),
    Program("cumulative_return", cumulative_return, lambda rng, n: [matrix(rng, n, 2520)], cumulative_return_numexpr),
]
