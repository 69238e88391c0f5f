from pathlib import Path

import braze
import fuzz
import opinfo
import ops_page
import pytest
import runner
from braze import _backend
from braze._backend import Compiler
from support import needs_gpu

CASES = dict(runner.load([str(Path(runner.__file__).with_name("edge_cases.py"))], ""))
# Accumulating scatters and linear algebra.
LIBRARY_OPS = {"aten.index_put", "aten.index_add", "aten.linalg_solve_triangular"}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_eager_in_generated_kernels(name, target, monkeypatch):
    report = braze.Report()
    monkeypatch.setattr(_backend, "Compiler", lambda options, *_: Compiler(options, report._extend))
    assert runner.check(CASES[name], "braze", target.device, target.options.get("simulate")) is None
    assert report.kernels
    assert {call.op for call in report.library_calls if "between devices" not in call.reason} <= LIBRARY_OPS


@pytest.mark.parametrize(
    "arguments",
    [
        "--dtypes float32 --grad --seed 1",
        "--dtypes bfloat16 int64 --simulate tiny --seed 2",
        "--dtypes float32 --grad --dynamic --simulate t4 --samples 2 --seed 3",
        pytest.param("--dtypes float32 float16 --grad --device cuda --seed 4", marks=needs_gpu),
    ],
)
def test_a_slice_of_pytorchs_own_samples(arguments):
    assert opinfo.main([*arguments.split(), "--share", "0.06"]) == 0


def test_random_programs(target):
    first = {"cpu": 0, "h100": 40, "tiny": 80, "cuda": 120}[target.name]
    simulate = ["--simulate", target.name] if target.options else []
    assert fuzz.main(["--seeds", str(first), str(first + 40), "--device", target.device, *simulate]) == 0


def test_the_page_of_ops_is_current():
    assert ops_page.PAGE.read_text() == ops_page.page(), "run: python tests/cases/ops_page.py"
