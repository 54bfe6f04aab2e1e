"""The disk cache and the linker."""

import ctypes
import os
import traceback

import pytest

from tirjit.backends.native import cache, compiler, load, loader
from tirjit.error import InternalError


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Use an empty cache, and list the sources that get compiled."""
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path / "a cache"))
    texts, compile_object = [], compiler.compile_object

    def listed(text, entries):
        texts.append(text)
        return compile_object(text, entries)

    monkeypatch.setattr(compiler, "compile_object", listed)
    monkeypatch.setattr(loader, "_loaded", {})
    return texts


def run_anew(number):
    """Load a kernel as a new process would, and check that it is the right one."""
    loader._loaded.clear()
    address = load(f"def kernel(slots):\n    return {number}\n")
    assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(address)(None) == number


def test_a_second_load_does_not_compile(compiles):
    for number in (1, 2, 1, 2):
        run_anew(number)
    assert len(compiles) == 2
    folder = cache.cache_folder()
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))


@pytest.mark.parametrize("damage", ["empty", "truncated", "changed", "swapped", "shared"])
def test_a_bad_file_is_replaced(compiles, damage):
    run_anew(1)
    (path,) = cache.cache_folder().iterdir()
    run_anew(2)
    (other,) = set(cache.cache_folder().iterdir()) - {path}
    content = path.read_bytes()
    changed = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
    versions = {"empty": b"", "truncated": content[:-1], "changed": changed}
    path.write_bytes((versions | {"swapped": other.read_bytes(), "shared": content})[damage])
    path.chmod(0o666 if damage == "shared" else 0o600)
    run_anew(1)
    run_anew(1)
    assert len(compiles) == 3


def test_a_folder_that_cannot_be_made_only_costs_time(compiles):
    cache.cache_folder().parent.write_text("a file is in the way")
    run_anew(1)
    run_anew(1)
    assert len(compiles) == 2


def test_the_least_recently_used_files_are_evicted(compiles, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    a, b, c, d = (letter * 64 for letter in "abcd")
    for age, key in enumerate((a, b, c)):
        cache.write(key, bytes(1000))
        os.utime(cache.cache_folder() / key, (age, age))
    cache.read(a)
    cache.write(d, bytes(1000))
    assert sorted(path.name for path in cache.cache_folder().iterdir()) == [a, d]


def test_eviction_neither_counts_nor_deletes_the_files_of_others(compiles, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    (folder := cache.cache_folder()).mkdir(parents=True)
    others = [folder / "scan.ply", folder / ("f" * 64)]
    for path in others:
        path.write_bytes(bytes(5000))
        os.utime(path, (0, 0))
    with cache.writing(build := "0" * 64) as file:
        file.write(build.encode() + bytes(1000))
    os.utime(folder / build, (1, 1))
    (link := folder / ("e" * 64)).symlink_to(build)
    for digit in "12":
        cache.write(digit * 64, bytes(1000))
    assert len(cache.entries(folder)) == 3
    cache.write("3" * 64, bytes(1000))
    assert len(cache.entries(folder)) == 2 and not (folder / build).exists()
    assert link.is_symlink() and all(path.stat().st_size == 5000 for path in others)


def test_an_unresolved_symbol_is_an_error(compiles):
    text = (
        "from tirjit.backends.native.language import call_symbol\n"
        "def kernel(slots):\n    return call_symbol('no_such_function')\n"
    )
    with pytest.raises(InternalError, match="does not have"):
        load(text)
    run_anew(3)


def test_a_traceback_shows_the_source(compiles):
    with pytest.raises(ZeroDivisionError) as caught:
        load("ratio = 1 // 0\n")
    assert "ratio = 1 // 0" in traceback.extract_tb(caught.tb)[-1].line


def test_an_entry_that_would_push_out_all_others_is_not_kept(compiles, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    cache.write("small", bytes(1000))
    cache.write("huge", bytes(3000))
    assert [path.name for path in cache.cache_folder().iterdir()] == ["small"]
