from html.parser import HTMLParser

import braze
import numpy as np
import pytest
import torch
from jit_support import random
from support import needs_gpu


def two_passes(x):
    rows = x / x.sum(axis=1, keepdims=True)
    return rows / rows.max()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.classes, self.attributes, self.text = set(), [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()
        self.classes.append(dict(attributes).get("class"))

    def handle_data(self, data):
        self.text += data


def test_it_gives_ops_lines_schedules_bytes_and_the_reasons_for_cuts():
    report, line = braze.explain(two_passes, random(300, 400)), two_passes.__code__.co_firstlineno
    first, *_, last = report.kernels
    assert first.ops[0] == "sum"
    assert last.bytes >= 2 * 300 * 400 * 4
    assert first.microseconds is first.floor_share is None
    assert f"at test_explain.py:{line + 1}" in str(report)
    assert first.schedule in str(report)
    assert all(cut.reason and f"cut after {cut}" in str(report) for cut in report.cuts)
    assert report.cuts


def test_it_changes_no_argument_and_takes_keywords_and_options():
    @braze.jit
    def scale(x, *, by):
        x *= by

    texts, x = [], np.ones(999)
    options = {"simulate": "h100", "dump": lambda stage, text, milliseconds: texts.append(text)}
    assert len(braze.explain(scale, x, by=2.0, options=options).kernels) == 1
    assert ".target sm_90" in texts[-1]
    assert (x == 1).all()
    assert braze.explain(torch.softmax, torch.ones(9), dim=0).kernels[0].ops == ["aten._softmax"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("fn", [braze.softmax, lambda x: x.softmax(-1)])
def test_it_measures_on_request(fn, device):
    report = braze.explain(fn, torch.randn(500, 500, device=device), measure=True)
    (kernel,) = report.kernels
    assert kernel.floor_share == kernel.floor_microseconds / kernel.microseconds > 0
    assert f"{kernel.floor_share:.0%} of the memory floor" in str(report)
    assert "meter" in Page(report._repr_html_()).tags


def test_the_drawing_has_every_step(tmp_path):
    def model(x, w):
        h = (x @ w).relu()
        return h / h.sum() + x

    report = braze.explain(model, torch.randn(300, 300), torch.randn(300, 300))
    report.save(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert page.classes.count("kernel") == len(report.kernels) == 2
    assert page.classes.count("library") == page.classes.count("cut") == 1
    assert page.classes.count("tensor") == 3
    assert report.library_calls[0].reason in page.text


def test_a_report_without_kernels_draws():
    assert "0 kernels" in Page(braze.explain(np.exp, np.ones(0))._repr_html_()).text


def test_names_from_the_users_code_stay_text(tmp_path):
    name = "\"'><script>alert(1)<script><img src=x onerror=alert(1)>&amp;é"
    exec(compile("def fn(x): return x / x.sum()", name, "exec"), names := {})
    names["fn"].__name__ = f"</title></style>{name}"
    braze.explain(names["fn"], random(300, 400)).save(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert f"at {name}:1" in page.text
    assert not page.tags & {"script", "img", "link", "a"}
    assert not page.attributes & {"src", "href", "onerror"}


def test_a_function_that_is_compiled_already_can_be_explained():
    for fn in (lambda x: x.softmax(0), torch.nn.Softmax(0)):
        assert len(braze.explain(torch.compile(fn, backend="braze"), torch.randn(9)).kernels) == 1


def test_a_scan_that_blocks_share_can_be_measured():
    report = braze.explain(lambda x: x.cumsum(0), torch.randn(20003), options={"simulate": "tiny"}, measure=True)
    assert "several blocks" in report.kernels[-1].schedule
    assert report.kernels[-1].microseconds > 0
