"""A report as HTML. It is built as a tree of elements, so names from the user's code can only be text."""

from collections.abc import Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from braze import _wording
from braze._drawing import MOST_STEPS, draw, steps_of
from braze._native import KernelReport, Report


def add(parent: Element, tag: str, text: str | None = None, kind: str | None = None) -> Element:
    element = SubElement(parent, tag, {"class": kind} if kind else {})
    element.text = text
    return element


def add_row(table: Element, number: str, kind: str, name: str, details: Sequence[str]) -> Element:
    row = add(table, "tr")
    add(row, "td", number)
    add(add(row, "td"), "span", kind, f"tag {kind}")
    cell = add(row, "td")
    add(cell, "b", name)
    for line in filter(None, details):
        add(cell, "div", line)
    return add(row, "td")


def add_table(parent: Element, graph: Report) -> None:
    table, cuts = add(parent, "table"), {cut.flow.writes[0]: cut for cut in graph.cuts}
    for number, step in enumerate(steps_of(graph), 1):
        if isinstance(step, KernelReport):
            cell = add_row(table, str(number), "kernel", step.name, _wording.details(step))
            add(cell, "div", _wording.traffic(step))
            if step.microseconds:
                add(cell, "meter").set("value", f"{step.floor_microseconds / step.microseconds:.2f}")
        else:
            add_row(table, str(number), "library", step.op, [step.reason, _wording.places([step.source])])
        for cut in (cuts.pop(buffer) for buffer in step.flow.writes if buffer in cuts):
            cell = add_row(table, "", "cut", f"after {cut.op}", [cut.reason, _wording.places([cut.source])])
            cell.text = graph.buffers[cut.flow.writes[0]]


def report_element(title: str, graphs: Sequence[Report]) -> Element:
    root = Element("div", {"class": "braze-report"})
    add(root, "style", files("braze").joinpath("report.css").read_text(encoding="utf-8"))
    add(root, "h2", title)
    add(root, "p", _wording.summary(graphs))
    for number, graph in enumerate(graphs, 1):
        if len(graphs) > 1:
            add(root, "h3", f"Graph {number}: {_wording.summary([graph])}")
        if len(graph.kernels) + len(graph.library_calls) > MOST_STEPS:
            add(root, "p", f"The first {MOST_STEPS} steps are drawn. The table has them all.")
        add(root, "div", kind="drawing").append(draw(graph))
        add_table(root, graph)
    return root


def fragment(title: str, graphs: Sequence[Report]) -> str:
    return tostring(report_element(title, graphs), "unicode", "html")


def page(title: str, graphs: Sequence[Report]) -> str:
    html = Element("html", lang="en")
    head = add(html, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width")
    add(head, "title", title)
    SubElement(html, "body", style="margin: 0").append(report_element(title, graphs))
    return "<!doctype html>\n" + tostring(html, "unicode", "html")
