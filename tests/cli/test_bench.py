import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from support.commands import command
from tirjit.bench.cases import CASES
from tirjit.bench.race import race
from tirjit.cli import main
from tirjit.error import InternalError


def test_bench_prints_a_table_and_writes_json_and_a_chart(tmp_path, capsys):
    assert main(["bench", "add-small", "--threads", "1", "-o", str(tmp_path / "out")]) == 0
    assert "add-small-f32" in capsys.readouterr().out
    (result,) = json.loads((tmp_path / "out" / "bench.json").read_text())["results"]
    assert {"tirjit", "NumPy", "plain loops"} <= result["seconds"].keys()
    assert "add-small-f32, 1 thread" in "".join(
        ElementTree.parse(tmp_path / "out" / "bench.svg").getroot().itertext()
    )


def test_an_unknown_case_is_named(capsys):
    assert main(["bench", "softmx"]) == 1
    assert "softmx" in capsys.readouterr().err


def test_a_wrong_answer_is_not_timed():
    (add,) = (case for case in CASES if case.name == "add-small-f32")
    with pytest.raises(InternalError, match="tirjit is off by"):
        race(replace(add, tensors=lambda a, b: a - b), 1)


def test_the_cases_have_distinct_names():
    assert len({case.name for case in CASES}) == len(CASES) >= 25


def test_a_sweep_depends_on_its_seed_alone(capsys):
    def listed(*words):
        assert main(["bench", "--list", "--sweep", *words]) == 0
        return capsys.readouterr().out.splitlines()

    first, other = listed("1"), listed("2")
    assert len(first) >= 200 and len(set(first) & set(other)) < 5
    assert listed("1", "--count", "30") == first[:30]
    for word in ("open", "float64", "float16", "int64", "F "):
        assert any(word in line for line in first)


def test_a_sweep_lists_the_worst_first(tmp_path):
    pytest.importorskip("torch")
    words = "--sweep", "1", "--count", "24", "--threads", "1", "-o", str(tmp_path)
    assert main(["bench", "transpose 2", "gather", "cast", *words]) == 0
    speeds = [
        each["speedup"] for each in json.loads((tmp_path / "bench.json").read_text())["results"]
    ]
    assert len(speeds) == 3 and speeds == sorted(speeds)


def test_only_a_race_needs_threadpoolctl(monkeypatch):
    monkeypatch.setitem(sys.modules, "threadpoolctl", None)
    assert 'needs threadpoolctl\nIn the clone: pip install ".[bench]"' in command("bench").err
    assert command("bench", "--list").code == 0


def test_a_script_has_no_peer_to_race(tmp_path):
    pytest.importorskip("onnxruntime")
    (script := tmp_path / "script.py").write_text("import tirjit")
    outcome = command("bench", str(script), "-o", str(tmp_path))
    assert outcome.code == 1 and "ONNX model" in outcome.err
