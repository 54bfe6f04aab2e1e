"""`new-plugin`, `plugins` and `pipeline`."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.commands import command, with_passes
from tirjit.plugins import PassSpec, Phase, ordered_passes

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def python(*words, **variables):
    """Run Python where the folder `site` is a place of installed packages."""
    variables = {
        **os.environ,
        "PYTHONPATH": os.path.abspath("site"),
        "TIRJIT_PLUGINS": "",
    } | variables
    return subprocess.run([sys.executable, *words], env=variables, capture_output=True, text=True)


def test_four_commands_put_a_tested_pass_in_the_pipeline():
    install = "install --no-index --no-deps --no-build-isolation --no-cache-dir --target site"
    for words in (
        ["tirjit", "new-plugin", "My 1st-pass"],
        ["pip", "--disable-pip-version-check", *install.split(), "./My 1st-pass"],
        ["pytest", "My 1st-pass"],
        ["tirjit", "pipeline"],
    ):
        done = python("-m", *words)
        assert done.returncode == 0, done.stdout + done.stderr
    row = "TIR my_1st_pass.DoubleByAdding my_1st_pass tirjit-my-1st-pass by default"
    assert row.split() in [line.split() for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("given", "module"),
    [
        ("class", "tirjit_class"),
        ("3d", "tirjit_3d"),
        ("numpy", "tirjit_numpy"),
        ("tirjit-fast.math", "tirjit_fast_math"),
        ("Café", "tirjit_cafe"),
        ('a"b$name', "tirjit_a_b_name"),
        ("deep/down/acme/", "tirjit_acme"),
    ],
)
def test_any_reasonable_name_gives_valid_files(given, module):
    assert command("new-plugin", given, "--json").json["module"] == module
    project = tomllib.loads(Path(given, "pyproject.toml").read_text())["project"]
    assert project["name"] == module.replace("_", "-")
    assert list(project["entry-points"]["tirjit"].values()) == [module]
    names = {}
    exec(Path(given, "src", module, "__init__.py").read_text(), names)
    assert names["PASS"].name.endswith(".DoubleByAdding")


@pytest.mark.parametrize("name", ["taken", "file", "link", ".", "", "???", "tirjit", "file/inner"])
def test_a_refusal_writes_nothing(name):
    Path("taken").mkdir()
    Path("file").write_text("mine")
    Path("link").symlink_to("nowhere")
    assert command("new-plugin", name).code == 1
    assert sorted(map(str, Path().rglob("*"))) == ["file", "link", "taken"]


def test_an_interruption_leaves_nothing(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupt)
    assert command("new-plugin", "acme").code == 130
    assert os.listdir() == []


def test_loaded_failed_and_blocked_plugins_are_listed():
    working = "import tirjit\n@tirjit.hookimpl\ndef tirjit_passes(): return []"
    for name, text in {"good": working, "bad": "1 / 0", "off": working}.items():
        (folder := Path(f"site/acme_{name}-1.2.dist-info")).mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: acme-{name}\nVersion: 1.2\n")
        (folder / "entry_points.txt").write_text(f"[tirjit]\n{name} = acme_{name}\n")
        Path(f"site/acme_{name}.py").write_text(text)

    done = python("-m", "tirjit", "plugins", "--json", "--strict", TIRJIT_PLUGINS="-off")
    listed = {each["name"]: each for each in json.loads(done.stdout)["plugins"]}
    assert (done.returncode, done.stderr) == (1, "")
    statuses = [listed[name]["status"] for name in ("tirjit", "good", "bad", "off")]
    assert statuses == ["loaded", "loaded", "failed", "blocked"]
    assert listed["good"]["file"] == os.path.abspath("site/acme_good.py")
    assert listed["good"]["version"] == "1.2"
    assert "ZeroDivisionError" in listed["bad"]["error"]

    done = python("-m", "tirjit", "pipeline", "--json")
    assert [each["plugin"] for each in json.loads(done.stdout)["failed"]] == ["bad"]
    assert done.stderr.startswith("tirjit: warning: the plugin `bad`")


def test_the_pipeline_is_listed_in_order():
    with with_passes(PassSpec("acme.Extra", print, Phase.GRAPH, default=False)):
        passes = command("pipeline", "--json").json["passes"]
        assert [each["name"] for each in passes] == [spec.name for spec, _ in ordered_passes()]
        assert "passes: acme.Extra" in command("plugins").out
    (extra,) = (each for each in passes if each["plugin"] == "acme")
    assert (extra["phase"], extra["runs"]) == ("GRAPH", "if enabled")


def test_a_conflict_is_an_error_but_the_plugins_are_still_listed():
    with with_passes(PassSpec("tir.Simplify", print, Phase.TIR)):
        listed, pipeline = command("plugins"), command("pipeline")
    assert (listed.code, pipeline.code) == (1, 1)
    assert "acme (not installed): loaded" in listed.out
    assert listed.err.count("defined twice") == pipeline.err.count("defined twice") == 1
