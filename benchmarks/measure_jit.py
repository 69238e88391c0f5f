"""Time `braze.jit` on tiny and large arrays: beside NumPy, numexpr and `jax.jit`, or on a GPU beside CuPy.

    python measure_jit.py [--device cuda] [-k softmax] [--json results.json]

The floor is every input read once and every output written once, at the bandwidth of a large copy in the same
run. A tiny call is timed on the host, in a loop. A large one on a GPU is timed by events, behind a spin that
hides the host. Each library gets its own arrays, makes fresh results, and is checked against float64.
"""

import argparse
import functools
import json
import os
import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import braze
import numpy as np
from array_programs import PROGRAMS

TINY = 64
LARGE = {"cpu": 1 << 24, "cuda": 1 << 26}  # elements: past the last-level cache


def as_tuple(result) -> tuple:
    return result if isinstance(result, tuple) else (result,)


class Cpu:
    def __init__(self) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"
        import jax
        import numexpr

        self.jax, self.numexpr, self.threads = jax, numexpr, len(os.sched_getaffinity(0))
        self.name = f"{self.threads} CPU threads, NumPy {np.__version__}, numexpr {numexpr.__version__}"
        self.name += f", JAX {jax.__version__}"
        self.columns = ["numpy", "numexpr", "jax", "braze"]

    def calls(self, program, arrays) -> dict:
        jitted, on_device = self.jax.jit(functools.partial(program.fn, self.jax.numpy)), self.jax.device_put(arrays)
        calls = {
            "numpy": functools.partial(program.fn, np, *arrays),
            "jax": lambda: self.jax.block_until_ready(jitted(*on_device)),
            "braze": functools.partial(braze.jit(functools.partial(program.fn, np)), *arrays),
        }
        if program.with_numexpr:
            calls["numexpr"] = functools.partial(program.with_numexpr, self.numexpr.evaluate, *arrays)
        return calls

    def to_numpy(self, array):
        return np.asarray(array)

    def wait(self) -> None:
        pass

    def microseconds(self, call) -> float:
        return min(timeit.repeat(call, number=1, repeat=3)) * 1e6

    def bytes_per_us(self) -> float:
        source, target = (np.array_split(np.ones(1 << 26, np.float32), self.threads) for _ in range(2))
        with ThreadPoolExecutor(self.threads) as pool:
            return 2 * (4 << 26) / self.microseconds(lambda: list(pool.map(np.copyto, target, source)))


class Cuda:
    def __init__(self) -> None:
        import cupy

        self.cupy, self.columns = cupy, ["cupy", "braze"]
        self.name = f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, CuPy {cupy.__version__}"
        spin = "for (long long start = clock64(); clock64() - start < 10000000;) {}"
        self.spin = cupy.RawKernel(f'extern "C" __global__ void spin() {{ {spin} }}', "spin")

    def calls(self, program, arrays) -> dict:
        on_device = [self.cupy.asarray(array) for array in arrays]
        return {
            "cupy": functools.partial(program.fn, self.cupy, *on_device),
            "braze": functools.partial(braze.jit(functools.partial(program.fn, np)), *on_device),
        }

    def to_numpy(self, array):
        return array.get()

    def wait(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    def microseconds(self, call, repeats: int = 5) -> float:
        samples = []
        for _ in range(4):
            start, end = self.cupy.cuda.Event(), self.cupy.cuda.Event()
            self.spin((1,), (1,), ())
            start.record()
            for _ in range(repeats):
                call()
            end.record()
            end.synchronize()
            samples.append(self.cupy.cuda.get_elapsed_time(start, end) * 1e3 / repeats)
        return statistics.median(samples[1:])

    def bytes_per_us(self) -> float:
        source, target = (self.cupy.ones(1 << 27, np.float32) for _ in range(2))
        return (
            2
            * source.nbytes
            / self.microseconds(lambda: target.data.copy_from_device_async(source.data, source.nbytes))
        )


def host_microseconds(call, device) -> float:
    samples = []
    for _ in range(7):
        device.wait()
        samples.append(timeit.timeit(call, number=100) * 1e6 / 100)
    return min(samples)


def error(results, exact) -> float:
    """Relative, or for positions the share that differ."""
    errors = [
        float(np.linalg.norm(r - e) / np.linalg.norm(e) if e.dtype.kind == "f" else np.mean(r != e))
        for r, e in zip(results, exact, strict=True)
    ]
    return np.inf if np.isnan(errors).any() else max(errors)


def measure(program, device, elements: int, timer) -> tuple[dict, int]:
    """Each library's figures, and the bytes that must move."""
    arrays = program.make(np.random.default_rng(0), elements)
    exact = as_tuple(program.fn(np, *(x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays)))
    calls, row = device.calls(program, arrays), {}
    for name, call in calls.items():
        began = time.perf_counter()
        results = as_tuple(call())
        row[name] = {"first_call_s": time.perf_counter() - began, "error": error(map(device.to_numpy, results), exact)}
        if name == "braze":
            moved = sum(x.nbytes for x in (*arrays, *results))
    del exact, results
    for name in [*calls, *reversed(calls)]:  # in both orders: the allocator's state favours latecomers
        row[name]["us"] = min(row[name].get("us", np.inf), timer(calls[name]))
    return row, moved


def summarize(rows: dict) -> dict:
    large = [row["large"] for row in rows.values()]
    speedups = [min(cell["us"] for name, cell in row.items() if name != "braze") / row["braze"]["us"] for row in large]
    shares = [row["floor_us"] / row["large"]["braze"]["us"] for row in rows.values() if row["is_memory_bound"]]
    return {
        "tiny_us_median": statistics.median(row["tiny"]["braze"]["us"] for row in rows.values()),
        "tiny_us_worst": max(row["tiny"]["braze"]["us"] for row in rows.values()),
        "speedup_geomean": statistics.geometric_mean(speedups),
        "speedup_worst": min(speedups),
        "floor_share_geomean": statistics.geometric_mean(shares) if shares else np.nan,
        "inaccurate": sum(row["braze"]["error"] > max(2 * next(iter(row.values()))["error"], 1e-5) for row in large),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=LARGE)
    parser.add_argument("--json")
    parser.add_argument("-k", default="")
    options = parser.parse_args()
    device = Cpu() if options.device == "cpu" else Cuda()
    bytes_per_us, rows = device.bytes_per_us(), {}
    report = {"machine": device.name, "copy_gb_s": bytes_per_us / 1e3, "rows": rows}
    print(f"{device.name}; copy {bytes_per_us / 1e3:.0f} GB/s; microseconds, tiny | large")
    titles = "".join(f"{name:>9}" for name in device.columns)
    print(f"{'':20}{titles} |{'floor':>9}{titles}")

    def cells(row: dict, digits: int) -> str:
        return "".join(f"{row[name]['us']:9.{digits}f}" if name in row else f"{'-':>9}" for name in device.columns)

    for program in PROGRAMS:
        if options.k not in program.name:
            continue
        tiny, _ = measure(program, device, TINY, functools.partial(host_microseconds, device=device))
        large, moved = measure(program, device, LARGE[options.device], device.microseconds)
        floor = moved / bytes_per_us
        rows[program.name] = {
            "tiny": tiny,
            "large": large,
            "floor_us": floor,
            "is_memory_bound": program.is_memory_bound,
        }
        print(f"{program.name:20}{cells(tiny, 2)} |{floor:9.0f}{cells(large, 0)}", flush=True)
        report["summary"] = summarize(rows)
        if options.json:
            with open(options.json, "w") as file:
                json.dump(report, file, indent=1)
    print("braze", {key: round(value, 2) for key, value in report.get("summary", {}).items()})


if __name__ == "__main__":
    main()
