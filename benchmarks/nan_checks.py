"""What dropping the NaN check of a softmax's max gains: python nan_checks.py cpu|cuda"""

import sys

import measure
import torch

DTYPES = (torch.bfloat16, torch.float32, torch.float64)


def main(device):
    for dtype in DTYPES:
        x = torch.randn(*((16384, 4096) if device == "cuda" else (256, 1024)), device=device, dtype=dtype)
        times = {True: [], False: []}
        torch.compiler.reset()
        compiled = {
            keep: torch.compile(lambda x: x.softmax(-1), backend="braze", options={"keep_nan_checks": keep})
            for keep in times
        }
        for keep in [*times] * 9:
            times[keep].append(measure.microseconds([lambda fn=compiled[keep], x=x: [fn(x)]] * 20, device))
        kept, dropped = min(times[True]), min(times[False])
        print(f"{device} {dtype}: {kept:.1f} us with the check, {dropped:.1f} us without, {kept / dropped:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1])
