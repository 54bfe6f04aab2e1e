import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import tirjit
from tirjit.backends.native.cache import cache_folder
from tirjit.ir import services
from tirjit.plugins import PassSpec, Phase, plugin_manager
from tirjit.plugins.driver import building
from tirjit.script import from_source
from tirjit.transform import PassContext, module_pass

GATHER = """
@T.prim_func
def gather(a: T.handle, At: T.Buffer((2,), "int64"), B: T.Buffer((2,)), factor: T.float32):
    n = T.int64()
    A = T.match_buffer(a, (n,))
    for i in range(2):
        B[i] = A[At[i]] * factor
"""
RACE = """
@T.prim_func
def race(A: T.Buffer((9,))):
    for i in T.parallel(8):
        A[i + 1] = A[i]
"""


@pytest.fixture
def lowerings(tmp_path, monkeypatch):
    """Start from an empty cache, and list the runs of the pipeline."""
    runs, run_pipeline = [], building.run_pipeline
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(services, "IMPORT_TIME", float("inf"))
    monkeypatch.setattr(building, "run_pipeline", lambda *a: runs.append(a) or run_pipeline(*a))
    return runs


def behaviour(lib):
    a, b = np.float32([1, 2, 3]), np.empty(2, "float32")
    lib(a, np.array([2, 0]), b, 2.0)
    with pytest.raises(IndexError) as outside:
        lib(a, np.array([3, 0]), a[:2].copy(), 2.0)
    with pytest.raises(ValueError, match="writable") as read_only:
        lib(a, np.array([2, 0]), np.broadcast_to(b, 2), 2.0)
    return b.tolist(), str(outside.value), str(read_only.value), lib.get_source()


def test_a_hit_behaves_as_the_build_did(lowerings):
    first, second = (behaviour(tirjit.build(from_source(GATHER))) for _ in range(2))
    assert first == second and first[0] == [6, 2] and len(lowerings) == 1


def test_graphs_are_kept_by_their_weights_and_names_too(lowerings):
    for name, weight in [("x", 2), ("x", 3), ("x", 2), ("y", 2)]:
        x = tirjit.relax.Var(name, tirjit.relax.TensorStructInfo([2], "float32"))
        builder = tirjit.relax.BlockBuilder()
        with builder.function("main", [x]):
            builder.emit_func_output(x * tirjit.relax.const([1, weight], "float32"))
        main = tirjit.compile(builder.get())["main"]
        assert main(np.ones(2, "float32")).numpy()[1] == weight and main.parameters == (name,)
    assert len(lowerings) == 3


def test_programs_names_places_and_settings_are_in_the_key(lowerings):
    for text in (GATHER, GATHER.replace("* f", "+ f"), GATHER.replace("At", "Ix"), f"#\n{GATHER}"):
        tirjit.build(from_source(text))
    tirjit.build(from_source(GATHER), checked=True)
    tirjit.compile(from_source(GATHER))
    for context in (PassContext(opt_level=1), PassContext(config={"acme.level": 1})):
        with context:
            tirjit.build(from_source(GATHER))
    assert len(lowerings) == 8


def test_what_no_key_can_hold_bypasses_it(lowerings):
    nothing = module_pass(lambda mod, context: mod, name="nothing")

    class Plugin:
        @tirjit.hookimpl
        def tirjit_passes(self):
            return [PassSpec("nothing", nothing, Phase.TIR)]

    for _ in range(2):
        for context in (
            PassContext(instruments=[object()]),
            PassContext(config={"tir.add_lower_pass": [(1, nothing)]}),
            plugin_manager().registered(Plugin(), "by hand"),
        ):
            with context:
                tirjit.build(from_source(GATHER))
    assert len(lowerings) == 6


def test_a_warning_is_given_again_even_if_it_was_ignored(lowerings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tirjit.build(from_source(RACE))
    with pytest.warns(UserWarning, match="will run serially"):
        tirjit.build(from_source(RACE))


def test_the_warning_filters_are_left_as_they_were(lowerings):
    before = list(warnings.filters)
    tirjit.build(from_source(GATHER))
    with pytest.raises(IndexError):
        tirjit.build(from_source(GATHER.replace("B[i] =", "B[i + 2] =")))
    assert len(lowerings) == 2 and [e for e in warnings.filters if e not in before] == []


def test_nothing_is_stored_if_sources_changed_after_the_import(lowerings, monkeypatch):
    monkeypatch.setattr(services, "IMPORT_TIME", 0.0)
    for _ in range(2):
        tirjit.build(from_source(GATHER))
    assert len(lowerings) == 2


def test_damage_heals(lowerings):
    expected = behaviour(tirjit.build(from_source(GATHER)))
    for path in cache_folder().iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    for _ in range(2):
        assert behaviour(tirjit.build(from_source(GATHER))) == expected
    assert len(lowerings) == 2


PLUGIN = """
import tirjit
from tirjit.plugins import PassSpec, Phase

@tirjit.hookimpl
def tirjit_passes():
    announce = tirjit.transform.module_pass(lambda mod, context: print("{word}") or mod)
    return [PassSpec("announce", announce, Phase.TIR)]
"""
CALL = """
import sys, numpy, tirjit
offset = int(sys.argv[1])
print(tirjit.jit(lambda x: x + offset)(numpy.zeros(1, int))[0])
"""


def test_a_new_process_sees_changed_globals_and_plugins(tmp_path):
    (metadata := tmp_path / "acme-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[tirjit]\nacme = acme\n")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "TIRJIT_CACHE_DIR": str(tmp_path)}

    def printed(word, offset):
        (tmp_path / "acme.py").write_text(PLUGIN.format(word=word))
        command = [sys.executable, "-c", CALL, str(offset)]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert printed("old", 1) == ["old", "1"]
    assert printed("old", 1) == ["1"]
    assert printed("old", 2) == ["old", "2"]
    assert printed("newer", 1) == ["newer", "1"]
