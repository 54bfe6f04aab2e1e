from pathlib import Path

import pytest

import tirjit
from support.commands import GRAPH, IMPORTS, MATMUL, SCALE, command, with_passes, write
from tirjit import tir
from tirjit.plugins import PassSpec, Phase
from tirjit.script import from_source

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


class AddInstead(tir.PyStmtExprMutator):
    def visit_mul_(self, op):
        print("a pass may print")
        return op.a + op.b if op.dtype == "float32" else op


class Crash(tir.PyStmtExprMutator):
    def visit_for_(self, op):
        raise ZeroDivisionError


def lowered(text, *words):
    outcome = command("lower", write(text), *words)
    assert outcome.code == 0, outcome.err
    return outcome.out


def test_the_script_is_what_the_back_end_gets():
    expected = tirjit.lower(from_source(MATMUL), first=Phase.GRAPH)
    tirjit.ir.assert_structural_equal(from_source(lowered(MATMUL)), expected)


def test_before_and_after_a_pass():
    assert "R.matmul" in lowered(GRAPH, "--before", "LegalizeOps")
    assert "R.matmul" not in lowered(GRAPH, "--after", "relax.LegalizeOps")
    diff = lowered(GRAPH, "--after", "LegalizeOps", "--diff").splitlines()
    assert [line[0] for line in diff if "R.matmul" in line] == ["-"]
    assert lowered(MATMUL, "--after", "LegalizeOps", "--diff") == ""


@pytest.mark.parametrize(
    ("language", "sign"), [("python", "def kernel("), ("llvm", "define "), ("asm", ".globl")]
)
def test_final_code(language, sign):
    assert lowered(SCALE, "--emit", language, "-o", "code.txt") == ""
    assert sign in Path("code.txt").read_text()


def test_a_schedule_is_kept_even_if_it_is_serial():
    steps = "sch = tvm.tir.Schedule(scale)\nsch.split(sch.get_loops('B')[0], [None, 3])"
    assert lowered(IMPORTS + SCALE + steps, "--after", "AutoSchedule", "--diff") == ""
    assert "T.vectorized" in lowered(SCALE, "--after", "AutoSchedule", "--diff")


def test_an_outside_pass_can_be_enabled_seen_and_caught():
    words = "--as-written", "--after", "AddInstead"
    with with_passes(PassSpec("acme.AddInstead", AddInstead, Phase.TIR, default=False)):
        assert "did not run" in command("lower", write(SCALE), *words).err
        shown = lowered(SCALE, *words, "--enable", "AddInstead")
        caught = command("run", write(SCALE), "--as-written", "--enable", "AddInstead", "--verify")
    assert "A[v] + factor" in shown and "may print" not in shown
    assert caught.code == 1 and "acme.AddInstead" in caught.err


def test_a_later_failure_hides_nothing():
    with with_passes(PassSpec("acme.Crash", Crash, Phase.LOOPS)):
        assert "def scale" in lowered(SCALE, "--before", "acme.Crash")
        assert "def scale" in lowered(SCALE, "--disable", "Crash")
        failed = command("lower", write(SCALE))
    assert failed.code == 1 and "`acme.Crash`, from the plugin `acme`" in failed.err


def test_wrong_names_of_passes():
    for option in ("--after", "--disable", "--enable"):
        assert "`tir.Simplify`?" in command("lower", write(SCALE), option, "tir.Simplfy").err
    with with_passes(PassSpec("acme.Simplify", Crash, Phase.LOOPS)):
        assert "whole name" in command("lower", write(SCALE), "--after", "Simplify").err
    assert command("lower", write(SCALE), "--diff").code == 2
