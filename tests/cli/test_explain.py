from html.parser import HTMLParser
from pathlib import Path

import pytest

from support.commands import GRAPH, MATMUL, SCALE, command, with_passes, write
from tirjit import tir
from tirjit.cli import roofline
from tirjit.cli.work import float_operations
from tirjit.plugins import PassSpec, Phase
from tirjit.script import from_source
from tirjit.transform import module_pass

MARKUP = "</pre><script>alert(1)</script><img src=x>&amp;"


@pytest.fixture(autouse=True)
def small_machine(in_scratch_folder, monkeypatch):
    """The roofs are measured, but on little data."""
    monkeypatch.setattr(roofline, "_MOST_BYTES", 1 << 22)
    monkeypatch.setattr(roofline, "_STREAMED_BYTES", 1 << 20)


class Page(HTMLParser):
    def __init__(self, path="program.html"):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_has_each_pass_each_kernel_and_the_source():
    report = command("explain", write(GRAPH), "-s", "n=10", "--json").json
    page, pipeline = Page(), command("pipeline", "--json").json["passes"]
    names = [each["name"] for each in pipeline if each["runs"] != "if enabled"]
    assert [each["name"] for each in report["passes"]] == names
    assert page.tags.count("details") == len(names) + 1
    assert all(name in page.text for name in names)
    assert "-            y" in page.text
    assert report["source"] in page.text and "def kernel(" in report["source"]
    work = {each["name"]: (each["operations"], each["bytes"]) for each in report["kernels"]}
    assert work == {"matmul": (2 * 10 * 4 * 3, 4 * (40 + 12 + 30)), "exp": (40, 4 * 80)}
    assert sum(each["share"] for each in report["kernels"]) == pytest.approx(1)
    assert {each["name"]: each["source_names"] for each in report["kernels"]} == {
        each["Name"]: each["Source Names"] for each in report["calls"]
    }
    assert page.tags.count("circle") == 2
    assert not {"src", "href"} & page.attributes


def test_the_page_says_which_rule_took_each_block_and_why_the_others_declined():
    report = command("explain", write(MATMUL), "--no-measure", "--json").json
    declined, taken = report["rules"][:2]
    assert (declined["rule"], taken["rule"]) == ("tirjit.elementwise", "tirjit.contraction")
    assert declined["block"] == taken["block"] and taken["refusal"] is None
    assert f"tirjit.elementwise: {declined['refusal']}" in Page().text


def test_a_kernel_is_held_against_the_slower_roof():
    report = command("explain", write(SCALE), "--json").json
    (kernel,), machine = report["kernels"], report["machine"]
    assert (kernel["calls"], kernel["operations"], kernel["limit"]) == (1, 256, "bandwidth")
    roof = kernel["bytes"] / machine["levels"][0]["bytes_per_second"]
    assert kernel["share_of_roof"] == pytest.approx(roof / kernel["seconds"])


def test_users_text_stays_text():
    def fail(module, context):
        raise ValueError(MARKUP)

    file = write(SCALE.replace('"B"', repr(MARKUP)), "<b>é&.py")
    with with_passes(PassSpec(MARKUP, module_pass(fail), Phase.LOOPS), name=MARKUP):
        outcome = command("explain", file, "-o", "page.html")
    page = Page("page.html")
    assert outcome.code == 1 and MARKUP in outcome.err
    assert not {"script", "img", "b"} & set(page.tags)
    assert f"ValueError: {MARKUP}" in page.text and f'T.block("{MARKUP}")' in page.text
    assert file in page.text


def test_a_failure_at_run_time_leaves_the_rest_of_the_page():
    file = write(SCALE.replace("    for i", '    assert n < 5, "too long"\n    for i'))
    assert command("explain", file).code == 1
    assert "It stopped early" in Page().text and "def kernel(" in Page().text
    assert command("explain", file, "--no-measure", "--json").json["kernels"] == []


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("for i in range(n): A[i] = T.exp(A[i]) * 2.0", 18),
        ("for i in range(n): I[i] = I[i] * 2", 0),
        ("for i in range(n):\n        for j in range(i): A[i] = A[i] + A[j]", 36),
        ("for i in range(n): A[i] = T.if_then_else(i < 2, A[i] + 1.0, A[i] * A[i] - 1.0)", 18),
        ("A[0:4] = A[0:4] + A[4:8]", 4),
        ("for i in range(I[0]): A[i] = A[i] + 1.0", None),
        ("while A[0] < 1.0: A[0] = A[0] + 1.0", None),
    ],
)
def test_operations_are_counted(body, count):
    head = "@T.prim_func\ndef f(A: T.Buffer(9), I: T.Buffer(9, 'int32'), n: T.int32):"
    counts = float_operations(from_source(f"{head}\n    {body}"), {"n": 9})
    assert (counts if counts is None else counts.total()) == count


def test_a_ragged_tile_adds_no_operations():
    sch = tir.Schedule(from_source(MATMUL))
    sch.split(sch.get_loops("C")[1], [None, 4])
    assert float_operations(sch.mod["main"], {}) == {"float32": 2 * 6 * 7 * 5}
