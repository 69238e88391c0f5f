"""One compiled graph as SVG: its kernels with the ops that they fuse, and the memory between them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import fast_sugiyama

from braze import _wording
from braze._native import BreakReport, KernelReport, Report

# Pixels. The font is monospaced, so that text can be measured here.
LETTER, LINE, CHIP, PADDING, GAP = 7.3, 17, 23, 10, 36
COLUMNS = 36
WIDTH = COLUMNS * LETTER + 2 * PADDING
SMALLEST_SCALE = 0.7  # a wide drawing shrinks this far to fit, and then scrolls
MOST_STEPS = 300  # beyond this a drawing shows nothing that the table does not
MOST_LISTED = 4


@dataclass
class Box:
    kind: str
    title: str
    notes: Sequence[str] = ()
    chips: Sequence[str] = ()
    feeds: dict[int, None] = field(default_factory=dict)  # the boxes that it points to, in order


def listed(lines: Sequence[str]) -> list[str]:
    hidden = len(lines) - MOST_LISTED
    return list(lines) if hidden <= 1 else [*lines[:MOST_LISTED], f"and {hidden} more"]


def steps_of(report: Report) -> list[KernelReport | BreakReport]:
    steps: list[KernelReport | BreakReport] = [*report.kernels, *report.library_calls]
    return sorted(steps, key=lambda step: step.flow.position)


def box_of(number: int, step: KernelReport | BreakReport) -> Box:
    if isinstance(step, BreakReport):
        title = f"{number}. library {_wording.op_name(step.op)}"
        return Box("library", title, [step.reason, _wording.places([step.source])])
    notes = [step.schedule, _wording.traffic(step), _wording.places(step.sources)]
    return Box("kernel", f"{number}. kernel on {step.device}", notes, [*map(_wording.op_name, step.ops)])


def connect(report: Report) -> list[Box]:
    """Inputs that the same steps read share a box, as do the outputs of one step."""
    steps = steps_of(report)[:MOST_STEPS]
    boxes = [box_of(number, step) for number, step in enumerate(steps, 1)]
    cuts, types = {cut.flow.writes[0]: cut for cut in report.cuts}, report.buffers
    writers: dict[int, int] = {}
    cut_boxes: dict[tuple[int, int], int] = {}
    readers: dict[int, list[int]] = {}

    def add(box: Box) -> int:
        boxes.append(box)
        return len(boxes) - 1

    for position, step in enumerate(steps):
        for buffer in step.flow.reads:
            if (writer := writers.get(buffer)) is None:
                readers.setdefault(buffer, []).append(position)
                continue
            if (cut := cuts.get(buffer)) and boxes[position].kind == "kernel":
                if (writer, buffer) not in cut_boxes:
                    title = f"cut after {_wording.op_name(cut.op)}"
                    cut_boxes[writer, buffer] = add(Box("cut", title, [types[buffer], cut.reason]))
                    boxes[writer].feeds[cut_boxes[writer, buffer]] = None
                writer = cut_boxes[writer, buffer]
            boxes[writer].feeds[position] = None
        writers |= dict.fromkeys(step.flow.writes, position)

    inputs: dict[tuple[int, ...], list[str]] = {}
    outputs: dict[int, list[str]] = {}
    for buffer, positions in sorted(readers.items()):
        if buffer < report.inputs:
            inputs.setdefault(tuple(positions), []).append(f"{buffer}: {types[buffer]}")
    results = [*map(str, range(len(report.outputs))), *(f"into input {i}" for i in range(report.inputs))]
    for name, buffer in zip(results, [*report.outputs, *range(report.inputs)], strict=True):
        if buffer in writers:
            outputs.setdefault(writers[buffer], []).append(f"{name}: {types[buffer]}")
    for targets, lines in inputs.items():
        add(Box("tensor", "input" if len(lines) == 1 else "inputs", listed(lines), feeds=dict.fromkeys(targets)))
    for writer, lines in outputs.items():
        boxes[writer].feeds[add(Box("tensor", "output" if len(lines) == 1 else "outputs", listed(lines)))] = None
    return boxes


def shape(parent: Element, tag: str, kind: str, text: str | None = None, **geometry: float) -> Element:
    element = SubElement(parent, tag, {"class": kind} | {name: f"{value:.0f}" for name, value in geometry.items()})
    element.text = text
    return element


def render(box: Box) -> tuple[Element, float]:
    """The box with its top left corner at the origin, and its height."""
    group = Element("g", {"class": box.kind})
    frame, y = shape(group, "rect", "frame", width=WIDTH, rx=8), PADDING - 4.0

    def write(text: str, kind: str) -> None:
        nonlocal y
        for line in textwrap.wrap(text, COLUMNS):
            y += LINE
            shape(group, "text", kind, line, x=PADDING, y=y)

    write(box.title, "title")
    x = WIDTH
    for chip in box.chips:
        label = chip if len(chip) <= COLUMNS - 2 else f"{chip[: COLUMNS - 3]}…"
        width = len(label) * LETTER + 10
        if x + width > WIDTH - PADDING:
            x, y = PADDING, y + CHIP
        shape(group, "rect", "chip", x=x, y=y - 15, width=width, height=CHIP - 4, rx=4)
        shape(group, "text", "op", label, x=x + 5, y=y - 1)
        x += width + 4
    y += 3 if box.chips else 0
    for note in box.notes:
        write(note, "note")
    frame.set("height", f"{y + PADDING:.0f}")
    return group, y + PADDING


def draw(report: Report) -> Element:
    boxes = connect(report)
    rendered = dict(enumerate(map(render, boxes)))
    edges = [(source, target) for source, box in enumerate(boxes) for target in box.feeds]
    svg = Element("svg", role="img")
    wires, top, width = SubElement(svg, "g", {"class": "wires"}), 2.0, WIDTH
    parts = [(dict(places), links or []) for places, _, _, links in lay_out(edges)]
    parts += [({box: (0, 0)}, []) for box in sorted(set(rendered) - {box for edge in edges for box in edge})]
    for places, links in sorted(parts, key=lambda part: min(part[0])):
        left, spans = min(x for x, _ in places.values()), {}
        for level in sorted({y for _, y in places.values()}, reverse=True):
            # A place that is no box is where an edge crosses this level.
            row = {node: rendered[node][1] if node in rendered else None for node in places if places[node][1] == level}
            tallest = max(height or 0 for height in row.values())
            for node, height in row.items():
                x = places[node][0] - left + 2
                spans[node] = (x + WIDTH / 2, top, top + (height or tallest), top + tallest)
                width = max(width, x + WIDTH + 2)
                if height is not None:
                    rendered[node][0].set("transform", f"translate({x:.0f} {top:.0f})")
                    svg.append(rendered[node][0])
            top += tallest + GAP
        for source, target in links:
            (x0, start, end, bottom), (x1, y1, _, _) = spans[source], spans[target]
            middle = (bottom + y1) / 2
            path = f"M{x0:.0f} {end if source in rendered else start:.0f}V{bottom:.0f}"
            path += f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle - 6:.0f} {x1:.0f} {y1 - 6:.0f}v6"
            SubElement(wires, "path", d=path + ("m-4 -6l4 6l4 -6" if target in rendered else ""))
    svg.set("viewBox", f"0 0 {width:.0f} {max(top - GAP + 2, 1):.0f}")
    svg.set("style", f"width: {width:.0f}px; min-width: {SMALLEST_SCALE * width:.0f}px")
    return svg


def lay_out(edges: list[tuple[int, int]]) -> list[Any]:
    if not edges:
        return []
    return fast_sugiyama.from_edges(edges, vertex_spacing=WIDTH + 20, dummy_vertices=True, dummy_size=0.1)
