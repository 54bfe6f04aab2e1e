"""Where scripts come from, and how their mistakes are shown."""

import linecache
import textwrap

import pytest

from tirjit.error import DiagnosticError
from tirjit.ir import assert_structural_equal
from tirjit.script import from_source, ir as I, tir as T

KERNEL = '@T.prim_func\ndef f(A: T.Buffer((4,), "int8")):\n    A[0] = 1\n'
CLOSURES = """
size = 99

def direct(size, dtype):
    @T.prim_func
    def f(A: T.Buffer((size,), dtype)):
        A[0] = 1
    return f

def in_module(size, dtype):
    @I.ir_module
    class Module:
        @T.prim_func
        def f(A: T.Buffer((size,), dtype)):
            A[0] = 1
    return Module["f"]

def in_class(length, dtype):
    class Holder:
        size = length
        @T.prim_func
        def f(A: T.Buffer((size,), dtype)):
            A[0] = 1
    return Holder.f

def returned(size, dtype):
    def make():
        @T.prim_func
        def f(A: T.Buffer((size,), dtype)):
            A[0] = 1
        return f
    return make
"""


def run_cell(monkeypatch, text):
    """Run text as a notebook does: its source is in `linecache` and nowhere else."""
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
    names = {"T": T, "I": I}
    exec(compile(text, "<cell>", "exec"), names)
    return names


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
@pytest.mark.parametrize("maker", ["direct", "in_module", "in_class"])
def test_names_that_only_annotations_use(monkeypatch, future, maker):
    made = run_cell(monkeypatch, future + CLOSURES)[maker](4, "int8")
    assert_structural_equal(made, from_source(KERNEL))


def test_annotations_whose_scope_has_returned(monkeypatch):
    made = run_cell(monkeypatch, CLOSURES)["returned"](4, "int8")()
    assert_structural_equal(made, from_source(KERNEL))


def test_one_annotation_gives_each_parameter_its_own_buffer():
    Row = T.Buffer((4,), "int8")

    @T.prim_func
    def copy(A: Row, B: Row):
        B[0] = A[0]

    first, second = copy.buffer_map.values()
    assert (first.name, second.name) == ("A", "B")
    assert first.data is not second.data


def test_missing_source():
    with pytest.raises(DiagnosticError, match="from_source"):
        exec(KERNEL, {"T": T})


@pytest.mark.parametrize(
    "text",
    [
        KERNEL.replace("\n", "\r\n"),
        KERNEL.replace("    ", "\t"),
        "\ufeff" + KERNEL,
        "# a comment\n" + textwrap.indent(KERNEL, "   "),
        "from tirjit.script import tirx\nN = 4\n" + KERNEL.replace("T.", "tirx.").replace("4", "N"),
        "def one():\n    return given\n" + KERNEL.replace("= 1", "= one()"),
        "@T.macro\ndef put(B):\n    B[0] = 1\n" + KERNEL.replace("A[0] = 1", "put(A)"),
    ],
)
def test_forms_of_text(text):
    assert_structural_equal(from_source(text, {"given": 1}), from_source(KERNEL))


@pytest.mark.parametrize(
    ("body", "culprit", "cause"),
    [
        ("é = 1; A[é] = missing", "missing", "`missing` is not defined"),
        ("A[0] = T.flaot32(1)", "T.flaot32", "Did you mean `T.float32`"),
        ("A[0] = A[0, 1]", "A[0, 1]", "1 dimension"),
        ("A[0] = A[0.5]", "A[0.5]", "not an integer"),
        ("A[0] = A[1] / 2", "A[1] / 2", "ambiguous"),
        ("A[0] = 1 // 0", "1 // 0", "ZeroDivisionError"),
        ("A[0] = = 1", "=", "invalid syntax"),
        ("A[0] == 1", "A[0] == 1", "not used"),
        ("s = 0\nfor i in range(4):\n  s = s + A[i]", "s", "cannot carry a value"),
        ("s = 0\nfor i in range(4):\n  s += A[i]", "s", "cannot carry a value"),
        ("s = 0\nwhile s < 4:\n  s = 5", "s", "cannot carry a value"),
        ("s = 0\nfor i in range(4):\n  s = A[i]\nA[0] = s", "s", "value is lost"),
        ("s = 0\nif A[0] > 0:\n  s = 1\nA[0] = s", "s", "value is lost"),
        ("if A[0] > 0:\n  s = 1\nA[0] = s", "s", "outside the loop, branch or block"),
        ("for i in range(4):\n  break", "break", "no `break`"),
        ("for i, j in T.grid(4, 4, 4):\n  pass", "i, j", "2 name(s) are given 3"),
        ("for i in range(0.5):\n  pass", "range(0.5)", "needs integers"),
        ("v = T.axis.spatial(4, 0)", "T.axis.spatial(4, 0)", "directly in a `T.block`"),
        ("with T.init():\n  pass", "with T.init():", "directly in a `T.block`"),
        ("T.block('b')", "T.block('b')", "`with`"),
        ("n = T.int32()\nA[n] = 0", "T.int32()", "nothing gives `n` a value"),
        ("B = T.alloc_buffer(4, 'float33')", "T.alloc_buffer(4, 'float33')", "unknown dtype"),
        ("x = A[0]\nB = T.alloc_buffer(x)", "T.alloc_buffer(x)", "read from memory too late"),
    ],
)
def test_mistakes_are_shown_in_place(body, culprit, cause):
    with pytest.raises(DiagnosticError) as caught:
        from_source(KERNEL.replace("    A[0] = 1", textwrap.indent(body, "    ")))
    _, line, carets, *_ = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == culprit
    assert cause in caught.value.message


def test_a_mistake_in_a_file_names_the_file():
    with pytest.raises(DiagnosticError, match=r"test_sources.py:\d+: the parameter `A` has no"):

        @T.prim_func
        def untyped(A):
            pass


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("C = T.alloc_buffer((2,), scope=3)", "expected a string, not int"),
        ("C = T.alloc_buffer((2,), offset_factor='x')", "expected an integer, not str"),
        ("C = T.alloc_buffer((2,), strides=T.Buffer)", "not iterable"),
        ("with T.attr(0, None, 1): A[0] = 1", "expected a string, not NoneType"),
        ("R.prim_value('x')", "is not a number"),
        ("R.str(3)", "expected a string, not int"),
    ],
)
def test_plain_fields_are_checked(line, cause):
    with pytest.raises(DiagnosticError, match=cause):
        from_source(f"{KERNEL}    {line}")


def test_undefined_variables_can_be_allowed():
    text = KERNEL.replace("A[0] = 1", "n = T.int32(); A[n] = 0")
    assert from_source(text, check_well_formed=False).body.indices[0].name == "n"
