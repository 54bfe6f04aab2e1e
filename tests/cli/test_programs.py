"""How FILE is read, and how errors end."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import GRAPH, IMPORTS, MATMUL, SCALE, command, write
from tirjit.cli import COMMANDS

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def ran(*words):
    return command("run", *words, "--target", "interpreter", "--json")


@pytest.mark.parametrize("header", ["", IMPORTS], ids=["bare", "python"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("    ", "\t"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace('"C"', '"é"').rstrip(),
        lambda text: f"# coding: latin-1\n# é\n{text}".encode("latin-1"),
    ],
    ids=["crlf", "cr", "tabs", "bom", "accents", "declared-encoding"],
)
def test_the_way_a_file_is_saved_changes_nothing(header, saved):
    variant = write(saved(header + MATMUL), "my modèle.txt")
    assert ran(variant).json == ran(write(MATMUL)).json


@pytest.mark.parametrize("header", ["", IMPORTS], ids=["bare", "python"])
def test_the_last_program_is_taken_unless_one_is_named(header):
    file = write(header + MATMUL + SCALE)
    assert ran(file).json["function"] == "scale"
    assert "`matmul`, `scale`" in ran(file).err
    assert ran(file, "--name", "matmul").json["function"] == "matmul"
    assert "no program `other`; it has `matmul`, `scale`" in ran(file, "-n", "other").err


def test_a_module_without_main_needs_a_function():
    file = write(f"{IMPORTS}{MATMUL}{SCALE}\nboth = tvm.IRModule(dict(a=matmul, b=scale))")
    assert "--function" in ran(file).err
    assert ran(file, "--function", "b").json["function"] == "b"
    assert "no function `c`" in ran(file, "--function", "c").err


def test_a_file_is_run_as_an_import_would_run_it():
    write(IMPORTS + GRAPH, "neighbour_of_program.py")
    lines = ["from neighbour_of_program import Model", "class Plain: pass", "print('hello')"]
    file = write("\n".join([*lines, "if __name__ == '__main__':", "    1 / 0"]))
    before = list(sys.path)
    assert ran(file).json["function"] == "main"
    assert sys.path == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "defines no PrimFunc"),
        ("x = (", "program.py:1: '(' was never closed"),
        ("import os\ndef f():\n    1 / 0\nf()", "program.py:3: ZeroDivisionError"),
        ("import no_such_module", "program.py:1: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)", "program.py:2: SystemExit"),
        (MATMUL.replace("B[vk", "D[vk"), "program.py:9: "),
        (IMPORTS + MATMUL.replace("B[vk", "D[vk"), "program.py:11: "),
        (f"{IMPORTS}{MATMUL}tvm.tir.Schedule(matmul).get_block('D')", "program.py:12: "),
        (MATMUL.replace("B[vk", "B[vk + 5"), "program.py:9: "),
        (MATMUL.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_shown_with_its_line(text, message):
    outcome = command("run", write(text))
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


@pytest.mark.parametrize("name", ["run", "lower", "explain"])
def test_a_missing_file(name):
    assert command(name, "gone.py") == (1, "", "tirjit: gone.py: No such file or directory\n")
    with pytest.raises(FileNotFoundError):
        command(name, "gone.py", "--traceback")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_and_wrong_usage(name):
    assert name in command("--help").out
    assert command(name, "--help").out.startswith(f"usage: tirjit {name}")
    assert command(name, "--no-such-option").code == 2


def test_help_loads_no_command():
    words = [sys.executable, "-X", "importtime", "-m", "tirjit", "--help"]
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "tirjit.cli" in imports
    assert not [name for name in ("tirjit.plugins", "numba", "rich") if name in imports]


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "tirjit", "cache"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_manuals_first_commands_work():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    program, commands = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)[:2]
    write(program, "scale.py")
    assert [command(*line.split()[1:]).code for line in commands.splitlines()] == [0, 0, 0]
