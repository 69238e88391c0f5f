"""Softmax over rows of every length, for measure.py; run on that JSON file, it plots bandwidth against length.

python measure.py row_lengths.py --json rows.json && python row_lengths.py rows.json rows.svg
"""

import json
import sys

from workloads import Arg, Workload, softmax

ELEMENTS = 1 << 26
ROUND_LENGTHS = [1 << power for power in (1, 3, 5, 6, 8, 10, 12, 14, 15, 17, 18, 20)]
ODD_LENGTHS = [5, 17, 101, 197, 509, 2039, 8191, 50257, 524287]
LENGTHS = sorted(ROUND_LENGTHS + ODD_LENGTHS)
WORKLOADS = [Workload(str(length), softmax, (Arg((ELEMENTS // length, length)),)) for length in LENGTHS]


def plot(report, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    rows, copy = report["rows"], report["copy_gb_s"]
    for backend in [key for key in next(iter(rows.values())) if key != "floor_us"][::-1]:
        bandwidths = [copy * row["floor_us"] / row[backend]["us"] for row in rows.values()]
        axes.plot(list(map(int, rows)), bandwidths, marker="o", markersize=3, label=backend)
    axes.axhline(copy, color="grey", linestyle="--", label="a large copy")
    axes.set(xscale="log", ylim=0, xlabel="row length", ylabel="GB/s", title=f"bfloat16 softmax, {report['machine']}")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        plot(json.load(file), sys.argv[2])
