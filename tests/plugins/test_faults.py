"""Kills, full disks, Ctrl-C and too little memory each give the right result or a clear error."""

import errno
import importlib
import os
import resource
import signal
import sys
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

import tirjit
from support.commands import with_passes
from support.jobs import adder, call_kernel
from support.processes import run_script
from tirjit import te
from tirjit.backends.files import replacing
from tirjit.error import TirjitError, WorkspaceError
from tirjit.plugins import PassSpec, Phase
from tirjit.plugins.tuning import search
from tirjit.plugins.tuning.records import Record, Records
from tirjit.script import from_source
from tirjit.transform import module_pass

KILLED_WRITERS = """
import os, signal, sys
from pathlib import Path
import tirjit
from support.jobs import adder
from tirjit.backends.native import cache
from tirjit.plugins.tuning.records import Record, Records

folder, lib = Path(sys.argv[1]), tirjit.build(adder(1))
os.environ["TIRJIT_CACHE_DIR"] = str(folder)
for write in (
    lambda: cache.write("entry", b"code"),
    lambda: lib.export_library(folder / "lib"),
    lambda: Records(folder).add_best(adder(1), Record("new", "rules", {}, [], 1.0, 0.5)),
):
    if os.fork() == 0:
        Path.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
        write()
    assert os.wait()[1] == signal.SIGKILL
"""
RECORD = Record("old", "rules", {}, [], 1.0, 0.5)


def drafts(folder):
    return sorted(path.parent.name for path in folder.rglob("*.partial"))


def test_a_killed_writer_loses_nothing_and_the_next_one_tidies_up(tmp_path, monkeypatch):
    lib, records = tirjit.build(adder(2)), Records(tmp_path)
    lib.export_library(tmp_path / "lib")
    records.add_best(adder(1), RECORD)
    before = (tmp_path / "lib").read_bytes()
    done = run_script(KILLED_WRITERS, tmp_path, tmp_path)
    assert drafts(tmp_path) == ["best", "objects", tmp_path.name], done.stderr
    assert (tmp_path / "lib").read_bytes() == before and records.best(adder(1)) == RECORD

    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path))
    call_kernel(31)
    lib.export_library(tmp_path / "lib")
    records.add_best(adder(1), RECORD)
    assert drafts(tmp_path) == []


def test_the_draft_of_a_living_writer_is_left_alone(tmp_path):
    with replacing(tmp_path / "slow") as file:
        tirjit.build(adder(2)).export_library(tmp_path / "lib")
        file.write(b"whole")
    assert (tmp_path / "slow").read_bytes() == b"whole"


@contextmanager
def full_disk():
    """Python ignores SIGXFSZ, so a write beyond the limit fails part of the way."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def read_only_disk():
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "mkdir", "unlink", "utime"):
            patch.setattr(os, name, refuse)
        yield


@pytest.mark.parametrize(
    ("disk", "number", "cause"), [(full_disk, 32, "too large"), (read_only_disk, 33, "Read-only")]
)
def test_a_disk_that_takes_nothing(disk, number, cause, tmp_path, monkeypatch):
    lib, records = tirjit.build(adder(2)), Records(tmp_path)
    lib.export_library(tmp_path / "lib")
    records.add_best(adder(1), RECORD)
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    with disk():
        call_kernel(number)
        with pytest.raises(TirjitError, match=f"cannot write the library.*{cause}"):
            lib.export_library(tmp_path / "lib")
        with pytest.raises(TirjitError, match=f"cannot write a tuning record.*{cause}"):
            records.add_best(adder(1), RECORD)
    assert files() == before


def test_tuning_says_when_it_cannot_start_a_process():
    a = te.placeholder((8,))
    kernel = te.create_prim_func([a, te.compute((8,), lambda i: a[i] + 1)])
    with read_only_disk(), pytest.raises(TirjitError, match="cannot start a process"):
        tirjit.tune(kernel, trials=1)


def press_ctrl_c(*ignored):
    signal.raise_signal(signal.SIGINT)


def in_a_finalizer():
    weakref.finalize(set(), press_ctrl_c)


def turned_into_an_error():
    try:
        press_ctrl_c()
    except KeyboardInterrupt:
        raise TypeError("as `ctypes` does, while it converts an argument") from None


@pytest.fixture
def usual_handler():
    """A shell has its background jobs ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def assert_stops_the_build(interrupt):
    later = []
    first = module_pass(lambda module, _: interrupt() and module or module)
    second = module_pass(lambda module, _: later.append(1) or module)
    with with_passes(PassSpec("a", first, Phase.TIR), PassSpec("b", second, Phase.TIR)):
        with pytest.raises(KeyboardInterrupt):
            tirjit.build(adder(2))
    assert not later
    call_kernel(2)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("interrupt", [press_ctrl_c, in_a_finalizer, turned_into_an_error])
def test_ctrl_c_stops_a_build_wherever_it_strikes(interrupt, usual_handler):
    assert_stops_the_build(interrupt)


def test_ctrl_c_lets_an_import_finish(tmp_path, monkeypatch, usual_handler):
    (tmp_path / "fragile.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert_stops_the_build(lambda: importlib.import_module("fragile"))
    assert sys.modules.pop("fragile", None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dropped_ctrl_c_stops_tuning(usual_handler, monkeypatch):
    trials = []

    def trial(*job):
        trials.append(in_a_finalizer())
        return [[1.0] * 5]

    monkeypatch.setattr(search, "run_in_child", trial)
    a = te.placeholder((64, 64))
    k = te.reduce_axis((0, 64))
    square = te.compute((64, 64), lambda i, j: te.sum(a[i, k] * a[k, j], axis=k))
    with pytest.raises(KeyboardInterrupt):
        tirjit.tune(te.create_prim_func([a, square]), trials=3)
    assert len(trials) == 1


def test_a_programs_own_handler_is_left_alone(usual_handler):
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append(1))
    interrupting = module_pass(lambda module, _: press_ctrl_c() or module)
    with with_passes(PassSpec("a", interrupting, Phase.TIR)):
        tirjit.lower(adder(2))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert heard == [1]


FILLED = """
@R.function
def main(shape: R.Shape(["n", "m"])):
    n, m = T.int64(), T.int64()
    return R.zeros((n, m), "float32")
"""


@pytest.mark.parametrize("side", [2**28, 2**31])
def test_arrays_too_big_to_allocate(side):
    main = tirjit.compile(from_source(FILLED))["main"]
    ones = tirjit.jit(lambda x: te.compute((side, side // 2), lambda i, j: x[0]))
    for call in (
        lambda: main((side, side)),
        lambda: ones(np.ones(1, "float32")),
        lambda: tirjit.nd.empty((side, side), "float32"),
    ):
        with pytest.raises(WorkspaceError, match=r"cannot allocate \d+ bytes"):
            call()
    assert main((2, 3)).numpy().tolist() == [[0] * 3] * 2
