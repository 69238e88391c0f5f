"""The `braze` command."""

import subprocess
import sys
from pathlib import Path

import braze
import numpy as np
import pytest

GRAPH = """braze 1
symbols 1
%x = input : f32[s0, 512] cuda:0
from "total" "model.py:3"
%total = reduce.sum %x axes=[1] : f32[s0, 1] cuda:0
outputs %total
"""


def command(*arguments):
    return subprocess.run([Path(sys.executable).with_name("braze"), *arguments], capture_output=True, text=True)


@pytest.fixture
def compile_text(tmp_path):
    def run(text, *arguments):
        (tmp_path / "graph.braze").write_bytes(text.encode() if isinstance(text, str) else text)
        return command("compile", tmp_path / "graph.braze", *arguments)

    return run


def test_info_and_clearing_the_cache(tmp_path):
    braze.jit(lambda x: x * 0.123456)(np.ones(3))
    (bystander := tmp_path / "cache/kernels/notes.txt").touch()
    info = command("info").stdout
    assert f"braze         {braze.__version__}\nLLVM          22." in info
    assert "-bit vectors" in info
    assert "cache         1 kernel, " in info
    assert command("cache", "clear").stdout.startswith("removed 1 kernel, ")
    assert "cache         0 kernels, 0 bytes" in command("info").stdout
    assert bystander.exists()


def test_it_shows_any_stage_for_any_device(compile_text, tmp_path):
    report = compile_text(GRAPH, "--symbols", "2000", "--html", tmp_path / "graph.html").stdout
    assert "kernel braze_total on cpu, 4.1 MB" in report
    assert "model.py:3" in (tmp_path / "graph.html").read_text()
    assert ".target sm_80" in compile_text(GRAPH, "--device", "a100", "--stage", "codegen").stdout
    assert "define " in compile_text(GRAPH, "--stage", "codegen").stdout
    assert "\n== fuse, " in compile_text(GRAPH, "--stage", "all").stdout


def test_line_endings_and_a_byte_order_mark_make_no_difference(compile_text):
    for text in (GRAPH, GRAPH.replace("axes=", "axis=")):
        plain, windows = compile_text(text), compile_text("\ufeff" + text.replace("\n", "\r\n"))
        assert plain.stdout + plain.stderr == windows.stdout + windows.stderr != ""


def test_it_repeats_the_call_that_an_internal_error_saved(compile_text):
    def keep(stage, text, milliseconds):
        stages[stage] = text

    stages = {}
    x = np.ones((700, 301), np.float32)[:, 1:].T
    braze.explain(lambda x, n: x.sum(1) * n, x, 5, options={"simulate": "h100", "dump": keep})
    saved = "# integers [5]\n# input [300, 700], strides [1, 301], 4 bytes past a 16-byte boundary\n" + stages["graph"]
    assert compile_text(saved, "--device", "h100", "--stage", "schedule").stdout == stages["schedule"]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (GRAPH.replace("%x axes", "%y axes"), [], "graph.braze: line 5, column 22: %y is not defined"),
        ("", [], "line 1, column 1: expected 'braze'"),
        (b"\xff\xfe", [], "can't decode byte 0xff"),
        (GRAPH, ["--device", "h900"], "unknown GPU 'h900'"),
        (GRAPH, ["--stage", "link"], "no stage 'link': the stages are graph, "),
        (GRAPH, ["--symbols", "1", "2"], "the graph has 1 symbol"),
        (GRAPH, ["--symbols", str(2**62)], "does not fit in 64 bits"),
        (GRAPH, ["--html", "/no/such/folder/graph.html"], "No such file or directory"),
    ],
)
def test_a_mistake_is_one_line(compile_text, text, arguments, message):
    result = compile_text(text, *arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
