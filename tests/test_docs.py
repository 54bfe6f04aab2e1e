"""The manual's examples run. The Python blocks of one page share a namespace."""

import re
import runpy
from pathlib import Path

import onnx.parser
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The README opens a model that its reader would have.
MODEL = """
    <ir_version: 9, opset_import: ["": 18]>
    model (float[m, n] x) => (float[m, n] y) { y = Relu(x) }
"""


def python_of(page):
    """Give the page with all else blanked out, so that line numbers stay the page's own."""
    lines, inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        is_fence = line.startswith("```")
        lines.append(line if inside and not is_fence else "")
        inside = line == "```python" if is_fence else inside
    return "\n".join(lines)


@pytest.mark.parametrize("page", [p for p in PAGES if python_of(p).strip()], ids=lambda p: p.name)
def test_examples_run(page, in_scratch_folder):
    script = in_scratch_folder / f"{page.stem}_examples.py"
    script.write_text(python_of(page), encoding="utf-8")
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    runpy.run_path(str(script))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors_of(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
