import gc
import os
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tirjit
from support.commands import command
from tirjit import relax
from tirjit.backends import weights
from tirjit.backends.checksum import checksum
from tirjit.backends.native import cache
from tirjit.ir import services
from tirjit.onnx import InferenceSession
from tirjit.plugins.driver import building

TABLE = np.random.default_rng(0).standard_normal((1100, 64), np.float32)


@pytest.fixture
def lowerings(tmp_path, monkeypatch):
    """Start from an empty cache, and list the runs of the pipeline."""
    runs, run_pipeline = [], building.run_pipeline
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(services, "IMPORT_TIME", float("inf"))
    monkeypatch.setattr(building, "run_pipeline", lambda *a: runs.append(a) or run_pipeline(*a))
    gc.collect()
    return runs


def lookup(count=2):
    rows, builder = (
        relax.Var("rows", relax.TensorStructInfo([count], "int64")),
        relax.BlockBuilder(),
    )
    with builder.function("main", [rows]):
        builder.emit_func_output(builder.emit(relax.op.take(relax.const(TABLE), rows, axis=0)))
    return relax.build(builder.get())


def is_right(built):
    return np.array_equal(built(np.array([0, 1099])), TABLE[[0, 1099]])


def address(built):
    return built.graph.constants[0].ctypes.data


def large_files():
    return [Path(e.path) for e in cache.entries(cache.cache_folder()) if e.size >= TABLE.nbytes]


def from_the_cache():
    lookup()
    gc.collect()
    return lookup()


def test_builds_share_their_weights_in_memory_and_in_the_cache(lowerings):
    builds = [lookup(2), lookup(3), lookup(2)]
    assert len(set(map(address, builds))) == len(large_files()) == 1 and len(lowerings) == 2


def test_they_are_shared_in_memory_with_no_cache(monkeypatch):
    monkeypatch.setenv("TIRJIT_CACHE_DIR", os.devnull)
    builds = [lookup(2), lookup(3)]
    assert address(builds[0]) == address(builds[1]) and is_right(builds[0])


def test_cached_weights_are_mapped_and_outlive_their_file(lowerings):
    built, (file,) = from_the_cache(), large_files()
    assert weights.weights_of(built.graph.constants[0]).file[1] == file.stat().st_ino
    assert address(built) % 64 == 0 and address(lookup(3)) == address(built)
    command("cache", "clear")
    assert not large_files() and is_right(built)
    assert is_right(lookup()) and is_right(built) and len(large_files()) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:5000],
        lambda content: content + b"\0",
        lambda content: content[:64] + bytes(len(content) - 64),
        lambda content: content[:70] + bytes([content[70] ^ 1]) + content[71:],
        lambda content: content[:-1] + bytes([content[-1] ^ 128]),
    ],
)
def test_damaged_weights_are_built_again(damage, lowerings):
    mapped, (file,) = from_the_cache(), large_files()
    status, whole = file.stat(), file.read_bytes()
    file.chmod(0o600)
    file.write_bytes(damage(whole))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert is_right(built := lookup()) and address(built) != address(mapped)
    assert len(lowerings) == 2 and file.read_bytes() == whole


def test_the_checksum_sees_changes_that_cancel_in_a_sum():
    random = np.random.default_rng(1)
    words = random.integers(0, 1 << 64, 70_000, np.uint64)
    for gap in (1, 7, 512, 513, 32768):
        pair = random.integers(30_000) + np.array([0, gap])
        swapped, flipped = words.copy(), words.copy()
        swapped[pair] = words[pair[::-1]]
        flipped[pair] ^= np.uint64(1 << 63)
        assert len({checksum(words), checksum(swapped), checksum(flipped)}) == 3


def test_weights_too_large_for_the_cache_push_nothing_out(lowerings, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", TABLE.nbytes)
    assert is_right(lookup()) and not large_files()


def test_a_library_holds_its_own_weights(lowerings, tmp_path):
    from_the_cache().export_library(tmp_path / "library")
    command("cache", "clear")
    gc.collect()
    assert is_right(tirjit.runtime.load_module(tmp_path / "library"))


def test_the_forms_of_a_model_share_its_packed_weights(lowerings):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    nodes, w = [helper.make_node("MatMul", ["x", "w"], ["y"])], numpy_helper.from_array(TABLE, "w")
    model = helper.make_model(helper.make_graph(nodes, "model", [x], [y], [w]))
    session = InferenceSession(model)  # With no declared rank, each shape has a form.
    for shape in [(32, 1100), (1, 32, 1100)]:
        (result,) = session.run(None, {"x": np.eye(32, 1100, dtype="float32").reshape(shape)})
        assert np.array_equal(result.squeeze(), TABLE[:32])
    forms = [each.module for each in session._variants._kept.values() if each.module]
    assert len(forms) == 2 and len(set(map(address, forms))) == len(large_files()) == 1
