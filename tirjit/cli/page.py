"""The page that `tirjit explain` writes. It is a tree of elements, so all text in it is escaped."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ..backends.graph.report import abridged
from .output import scaled

__all__ = ["render"]

Record = Mapping[str, Any]

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --faint: light-dark(#5c6470, #a0a8b4);
  --accent: light-dark(#1f66d0, #6aa8ff) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin: 2rem 0 .5rem }
h3 { font-size: .8rem; letter-spacing: .06em; color: var(--faint); margin: 1rem 0 .2rem }
pre { font: 13px/1.45 ui-monospace, monospace; overflow: auto; max-height: 45rem; margin: .4rem 0;
  padding: .6rem; background: #8881; border-radius: 6px }
pre span { display: block; min-width: fit-content }
.added { background: #2ea04330 } .removed, .error { background: #f8514930 }
.error { white-space: pre-wrap } .place { color: var(--accent) } .faint { color: var(--faint) }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: right; padding: .3rem .5rem; border-bottom: 1px solid var(--line);
  white-space: nowrap; vertical-align: top }
:is(th, td):nth-child(-n+2) { text-align: left; white-space: normal }
td:nth-child(2) { overflow-wrap: anywhere; min-width: 12rem } td small { display: block }
details { border-bottom: 1px solid var(--line) } summary { cursor: pointer; padding: .2rem 0 }
summary span { display: inline-block; vertical-align: top; overflow-wrap: anywhere; width: 17% }
summary span:first-child { width: 40% } progress { width: 4%; accent-color: var(--accent) }
svg { width: 100%; max-width: 50rem; font-size: 12px; fill: currentColor }
svg line { stroke: var(--line) } svg polyline { fill: none; stroke-width: 2 }
svg circle { fill: var(--accent); fill-opacity: .8 }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LINE_CLASSES = {"+": "added", "-": "removed", "@": "place"}
_LEVEL_COLORS = ("#2a9d8f", "#c98a00", "#a05cd6", "#d9534f")
_NAMES_WIDTH = 160
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 780, 20, 310


def _tag(tag: str, /, *content: Element | str, **attributes: object) -> Element:
    """Make an element. `class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(tag, named)
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + part
        else:
            element.text = (element.text or "") + part
    return element


def render(report: Record) -> str:
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        _tag("title", f"{report['program']}: tirjit explain"),
        _tag("style", _STYLE),
    )
    origin = f"{report['file']}, compiled by tirjit {report['version']}"
    body = [_tag("h1", report["program"]), _tag("p", origin, class_="faint")]
    if report["error"]:
        body += [_tag("h2", "It stopped early"), _tag("pre", report["error"], class_="error")]
    if report.get("parts"):
        body += _parts(**report["parts"])
    if report["kernels"]:
        body += _speeds(report)
    if not report.get("parts") or report["parts"]["kernels"]:
        body += [_tag("h2", "The program"), _tag("pre", report["script"])]
        body += _rules(report["rules"]) if report["rules"] else ()
        body += _passes(report["passes"])
    if report["source"]:
        body += [_tag("h2", "The Python that Numba compiles"), _tag("pre", report["source"])]
    page = _tag("html", head, _tag("body", *body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _parts(kernels: Sequence[Record], handed_back: Sequence[Record]) -> Iterable[Element]:
    yield _tag("h2", "Kernels")
    for number, each in enumerate(kernels, 1):
        cost = f"{each['calls']} call(s), {scaled(each['seconds'], 's')}"
        yield _tag("h3", f"Kernel {number}, in {each['name']}: {cost}")
        yield _tag("pre", "\n".join(f"{e['line']:>5} {e['text']}" for e in each["lines"]))
        yield _tag("pre", "\n".join(each["loops"]) or "It has no loops.")
    if len(kernels) != 1:
        yield _tag("p", "The sections below are about the costliest." if kernels else "None ran.")
    if handed_back:
        yield _tag("h2", "Handed back to Python")
    for each in handed_back:
        yield _tag("p", f"{each['file']}:{each['line']}: {each['reason']}")
        yield _tag("pre", each["text"].strip())


def _rules(verdicts: Sequence[Record]) -> Iterable[Element]:
    rows = []
    for (kernel, block), tried in groupby(verdicts, itemgetter("kernel", "block")):
        lines = [f"{each['rule']}: {each['refusal'] or 'took it'}" for each in tried]
        rows.append((_tag("td", kernel), block, _tag("pre", "\n".join(lines))))
    yield _tag("h2", "Schedule rules")
    yield _tag("div", _table(("Block", "Rules, as they were tried"), rows), class_="scroll")


def _passes(passes: Sequence[Record]) -> Iterable[Element]:
    total = sum(each["seconds"] for each in passes)
    changed = sum(bool(each["diff"]) for each in passes)
    yield _tag("h2", "Passes")
    yield _tag(
        "p", f"{len(passes)} ran in {scaled(total, 's')}, and {changed} changed the program."
    )
    phase = None
    for each in passes:
        if each["phase"] not in (phase, None):
            yield _tag("h3", phase := each["phase"])
        lines = each["diff"].split("\n")[2:]  # The first two are labels.
        added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
        change = f"+{added} −{removed}" if lines else "failed" if each["failed"] else "no change"
        summary = _tag(
            "summary",
            _tag("span", each["name"]),
            _tag("span", each["owner"] or ""),
            _tag("span", change),
            _tag("span", scaled(each["seconds"], "s")),
            _tag("progress", value=each["seconds"], max=total),
            class_="error" if each["failed"] else "" if lines else "faint",
        )
        marked = (_tag("span", line, class_=_LINE_CLASSES.get(line[:1], "")) for line in lines)
        yield _tag("details", summary, _tag("pre", *marked) if lines else "It changed nothing.")


def _speeds(report: Record) -> Iterable[Element]:
    machine, kernels = report["machine"], report["kernels"]
    sizes = "".join(f", {name} = {size}" for name, size in report["sizes"].items())
    rates = [f"{scaled(machine['peak_operations_per_second'], 'FLOP/s')} in float32"]
    rates += [
        f"{scaled(each['bytes_per_second'], 'B/s')} from {each['name']}"
        for each in machine["levels"]
    ]
    yield _tag("h2", "Speed")
    yield _tag(
        "p",
        f"Function {report['function']}{sizes}. On {machine['threads']} thread(s) of "
        f"{machine['cpu']}, tirjit's own kernels reach {', '.join(rates)}.",
    )
    yield _tag("p", f"One call takes {scaled(report['seconds'], 's')}.")
    headings = "Share", "Calls", "Time a call", "Arithmetic", "Data", "Roof", "Reaches"
    yield _tag("div", _table(headings, map(_kernel_row, kernels)), class_="scroll")
    if any(each["operations"] and each["bytes"] for each in kernels):
        yield _roofline(machine, kernels)
    yield _tag(
        "p",
        "A kernel's roof is the time that its arithmetic takes at the peak rate, or, if longer, "
        "the time to move its arguments once from the nearest level that holds them. A function "
        "such as exp counts as one operation, and each time is the least of several runs. "
        "On a busy machine all figures are too low, the roofs included.",
        class_="faint",
    )
    if len(report["calls"]) > 1:
        calls = _table(("Share", "Calls", "Time"), map(_call_row, report["calls"]))
        yield _tag("details", _tag("summary", "Each call, in order"), calls)


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Element:
    """Number the rows. Each is a `_kernel_cell`, and then a text for each heading."""
    lines = (
        _tag("tr", _tag("td", str(number)), kernel, *(_tag("td", cell) for cell in cells))
        for number, (kernel, *cells) in enumerate(rows, 1)
    )
    head = _tag("tr", *(_tag("th", each) for each in ("", "Kernel", *headings)))
    return _tag("table", head, *lines)


def _call_row(call: Record) -> Sequence[Any]:
    return (
        _kernel_cell(call["Name"], call["Argument Shapes"], call["Source Names"]),
        f"{call['Percent']:.1f}%",
        str(call["Count"]),
        scaled(call["Duration (us)"] / 1e6, "s"),
    )


def _kernel_cell(name: str, arguments: str, source_names: Sequence[str]) -> Element:
    names = _tag("small", abridged(source_names, _NAMES_WIDTH), title="\n".join(source_names))
    return _tag("td", name, _tag("small", arguments, class_="faint"), names)


def _kernel_row(kernel: Record) -> Sequence[Any]:
    operations, seconds = kernel["operations"], kernel["seconds"]
    return (
        _kernel_cell(kernel["name"], kernel["arguments"], kernel["source_names"]),
        f"{kernel['share']:.1%}",
        str(kernel["calls"]),
        scaled(seconds, "s"),
        "not counted" if operations is None else scaled(operations / seconds, "FLOP/s"),
        scaled(kernel["bytes"] / seconds, "B/s"),
        "arithmetic" if kernel["limit"] == "arithmetic" else f"{kernel['level']} bandwidth",
        f"{kernel['share_of_roof']:.0%}",
    )


def _roofline(machine: Record, kernels: Sequence[Record]) -> Element:
    """Plot GFLOP/s against operations a byte, both on logarithmic axes."""
    peak = machine["peak_operations_per_second"] / 1e9
    slopes = {level["name"]: level["bytes_per_second"] / 1e9 for level in machine["levels"]}
    points = {
        number: (each["operations"] / each["bytes"], each["operations"] / each["seconds"] / 1e9)
        for number, each in enumerate(kernels, 1)
        if each["operations"] and each["bytes"]
    }
    across = _decades(
        [0.05, *(2 * peak / s for s in slopes.values()), *(x for x, _ in points.values())]
    )
    least = 10.0 ** across[0]
    up = _decades([2 * peak, least * min(slopes.values()), *(y for _, y in points.values())])

    def at(x: float, y: float) -> tuple[float, float]:
        right = (math.log10(x) - across[0]) / (len(across) - 1)
        high = (math.log10(y) - up[0]) / (len(up) - 1)
        return round(_LEFT + right * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - high * (_BOTTOM - _TOP), 1
        )

    def label(text: str, x: float, y: float, anchor: str = "middle") -> Element:
        return _tag("text", text, x=x, y=y, text_anchor=anchor)

    parts = [label("operations a byte", (_LEFT + _RIGHT) / 2, _BOTTOM + 38)]
    parts.append(label("GFLOP/s", _LEFT + 6, _TOP + 14, "start"))
    for power in across:
        x, _ = at(10.0**power, peak)
        parts.append(_tag("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM))
        parts.append(label(f"{10.0**power:g}", x, _BOTTOM + 18))
    for power in up:
        _, y = at(least, 10.0**power)
        parts.append(_tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
        parts.append(label(f"{10.0**power:g}", _LEFT - 8, y + 4, "end"))
    for place, (name, slope) in enumerate(slopes.items()):
        color, middle = _LEVEL_COLORS[place], _RIGHT - 260 + 60 * place
        corners = (
            at(least, min(least * slope, peak)),
            at(peak / slope, peak),
            at(10.0 ** across[-1], peak),
        )
        line = _tag("polyline", points=" ".join(f"{x},{y}" for x, y in corners), stroke=color)
        parts.append(_tag("g", line, label(f"— {name}", middle, _BOTTOM - 8, "start"), fill=color))
    for number, point in points.items():
        x, y = at(*point)
        parts.append(_tag("circle", _tag("title", kernels[number - 1]["name"]), cx=x, cy=y, r=5))
        parts.append(label(str(number), x + 8, y + 12, "start"))
    return _tag("svg", *parts, viewBox="0 0 800 355", role="img", aria_label="Roofline")


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)
