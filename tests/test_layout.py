"""The layers are top-level folders that the package links to, so each could load twice."""

import json
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from support.processes import output_of

ROOT = Path(__file__).parents[1]
LAYERS = ("ir", "schedule", "passes", "backends", "plugins")


def modules_after(code):
    """Run code in a new process at the root, and give the file of each module that it loads."""
    # One module may have several names. Loaded twice, it would be two objects.
    once = "{id(m): (k, getattr(m, '__file__', None)) for k, m in reversed(sys.modules.items())}"
    report = f"print(json.dumps(dict({once}.values())))"
    command = [sys.executable, "-c", f"import json, sys, tirjit\n{code}\n{report}"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, text=True))


@pytest.mark.parametrize("code", ["", "tirjit.hookimpl, tirjit.plugins.PassSpec, tirjit.tir.For"])
def test_importing_loads_no_heavy_dependency(code):
    assert not {"numba", "llvmlite", "islpy", "onnx"} & modules_after(code).keys()


def test_every_module_imports_and_none_loads_twice():
    modules = modules_after(
        "import importlib, pkgutil\n"
        "for found in pkgutil.walk_packages(tirjit.__path__, 'tirjit.'):\n"
        "    if not found.name.endswith('__main__'):\n"
        "        module = importlib.import_module(found.name)\n"
        "        [getattr(module, name) for name in getattr(module, '__all__', ())]\n"
        "[getattr(tirjit, name) for name in tirjit.__all__]"
    )
    assert not set(LAYERS) & modules.keys()
    assert {f"tirjit.{layer}" for layer in LAYERS} <= modules.keys()
    files = Counter(Path(file).resolve() for name, file in modules.items() if "tirjit" in name)
    assert [file for file, count in files.items() if count > 1] == []


def test_every_source_folder_is_a_package():
    folders = {file.parent for top in (*LAYERS, "tirjit") for file in (ROOT / top).rglob("*.py")}
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count. The nodes of `ir/tir` and their operators need each other."""
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("tirjit", exclude_type_checking_imports=True, cache_dir=None)
    graph.squash_module("tirjit.ir.tir")
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    TopologicalSorter({name: each - {name} for name, each in imports.items()}).prepare()


@pytest.mark.parametrize(
    ("alias", "original"),
    [
        ("tirx.expr", "tir.expr"),
        ("s_tir.schedule.trace", "tir.schedule.trace"),
        ("s_tir.meta_schedule.database", "meta_schedule.database"),
    ],
)
def test_a_newer_name_is_the_same_module_even_as_the_first_import(alias, original, tmp_path):
    script = f"import tirjit.{alias} as a, tirjit.{original} as b; print(a is b, a.__spec__.name)"
    assert output_of(script, tmp_path) == f"True tirjit.{original}"
