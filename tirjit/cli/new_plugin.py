"""Write a package that adds a pass. It installs, and passes its tests, as it is.

tirjit new-plugin acme
pip install -e "./acme[test]"
pytest acme
tirjit pipeline
"""

import argparse
import os
import re
import shlex
import tempfile
import unicodedata
from pathlib import Path
from string import Template

from ..ir.error import InvalidValueError
from ..plugins import API_VERSION
from .output import add_json_option, print_json

__all__ = ["configure", "run"]

_PROJECT = """\
[build-system]
requires = ["setuptools>=64"]
build-backend = "setuptools.build_meta"

[project]
name = "$distribution"
version = "0.1.0"
description = "A pass for tirjit"
readme = "README.md"
requires-python = ">=3.11"
dependencies = ["tirjit"]

[project.optional-dependencies]
test = ["pytest"]

# This is how tirjit finds the plugin.
[project.entry-points.tirjit]
$name = "$module"
"""

_README = """\
# $distribution

A tirjit plugin. Its pass, `$name.DoubleByAdding`, is in `src/$module/__init__.py`.

```sh
pip install -e ".[test]"
pytest
tirjit pipeline                 # where the pass runs
tirjit lower FILE --after $name.DoubleByAdding --diff
tirjit run FILE --verify        # whether any pass changes the answer
```
"""

_PLUGIN = '''\
"""A pass for tirjit."""

import tirjit
from tirjit import tir
from tirjit.plugins import PassSpec, Phase

tirjit_api_version = $api_version


class DoubleByAdding(tir.PyStmtExprMutator):
    """Turns `A[i] * 2.0` into `A[i] + A[i]`. Put your own rewrite in its place."""

    def visit_mul_(self, op):
        a, b = self.visit_expr(op.a), self.visit_expr(op.b)
        if isinstance(a, tir.BufferLoad) and isinstance(b, tir.FloatImm) and b.value == 2:
            return a + a
        return tir.Mul(a, b)


# A pass of Phase.GRAPH sees Relax operators, one of TIR sees blocks, and one of LOOPS plain loops.
PASS = PassSpec("$name.DoubleByAdding", DoubleByAdding, phase=Phase.TIR)


@tirjit.hookimpl
def tirjit_passes():
    return [PASS]
'''

_TESTS = """\
from tirjit.plugins import ordered_passes
from tirjit.script import tir as T
from tirjit.testing import assert_keeps_results, assert_pass_gives

from $module import PASS


@T.prim_func(private=True)
def before(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    for i in range(8):
        B[i] = A[i] * 2.0


@T.prim_func(private=True)
def expected(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    for i in range(8):
        B[i] = A[i] + A[i]


def test_it_rewrites():
    assert_pass_gives(PASS, before, expected)


def test_it_keeps_results():
    assert_keeps_results(PASS)


def test_it_is_in_the_pipeline():
    assert PASS.name in [spec.name for spec, owner in ordered_passes()]
"""

_FILES = {
    "pyproject.toml": _PROJECT,
    "README.md": _README,
    "src/$module/__init__.py": _PLUGIN,
    "tests/test_$name.py": _TESTS,
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="NAME", type=Path, help="the new folder, whose name the plugin takes"
    )
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    if os.path.lexists(folder):
        raise InvalidValueError(f"{folder} exists already\nChoose another name, or remove it.")
    names = _names(folder.name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".tirjit-") as scratch:
        draft = Path(scratch, "draft")  # It gets its name only when it is whole.
        for place, text in _FILES.items():
            path = draft / Template(place).substitute(names)
            path.parent.mkdir(parents=True, exist_ok=True)
            content = Template(text).substitute(names, api_version=API_VERSION)
            path.write_text(content, encoding="utf-8")
        draft.rename(folder)
    if arguments.json:
        print_json({"folder": str(folder), **names})
        return 0
    local = os.path.join(os.curdir, folder)  # Without the dot, pip would ask its index.
    print(f"Wrote {names['distribution']} in {folder}. Next:\n")
    print(f"  pip install -e {shlex.quote(f'{local}[test]')}")
    print(f"  pytest {shlex.quote(local)}\n  tirjit pipeline")
    return 0


def _names(given: str) -> dict[str, str]:
    """The prefix keeps them clear of keywords, and of packages that installing would replace."""
    plain = unicodedata.normalize("NFKD", given.casefold()).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[a-z0-9]+", plain)).removeprefix("tirjit_")
    if name in ("", "tirjit"):
        raise InvalidValueError(
            f"cannot name a package after {given!r}\n"
            "Use Latin letters or digits, and more than `tirjit`, as in my-pass."
        )
    module = f"tirjit_{name}"
    return {"name": name, "module": module, "distribution": module.replace("_", "-")}
