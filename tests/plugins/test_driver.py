"""What `build` and `compile` promise, from the front door."""

import inspect
import sys
import threading
from pathlib import Path

import numpy as np
import platformdirs
import pytest

import tirjit
from support.commands import GRAPH, MATMUL
from support.foreign import Foreign
from tirjit import relax, tir
from tirjit.backends.native import cache
from tirjit.script import from_source, tir as T


def is_rescheduled(kernel):
    return tirjit.compile(kernel).get_source() != tirjit.build(kernel).get_source()


def test_only_compile_schedules_and_only_what_is_unscheduled():
    kernel = from_source(MATMUL)
    assert is_rescheduled(kernel)
    assert not is_rescheduled(kernel.with_attr("tir.is_scheduled", True))
    sch = tir.Schedule(kernel)
    sch.parallel(sch.get_loops("C")[0])
    assert not is_rescheduled(sch.mod["main"].without_attr("tir.is_scheduled"))


@pytest.mark.parametrize("build", [tirjit.build, tirjit.compile, relax.build])
def test_a_gpu_is_refused(build):
    with pytest.raises(tirjit.TVMError, match="cuda"):
        build(from_source(MATMUL), target="cuda")


@pytest.mark.parametrize("wrap", [np.asarray, tirjit.nd.array, Foreign])
def test_a_machine_takes_and_gives_every_kind_of_array(wrap):
    main = relax.VirtualMachine(relax.build(from_source(GRAPH)), tirjit.cpu())["main"]
    x, w = np.ones((2, 4), "float32"), np.ones((4, 3), "float32")
    product, _ = main(wrap(x), wrap(w))
    views = np.asarray(product), product.numpy(), np.from_dlpack(product)
    del product
    main(x * 5, w)
    assert all((view == 4).all() for view in views)
    assert np.asarray(main(wrap(x[:0]), w)[0]).shape == (0, 3)


@T.prim_func
def slow(A: T.Buffer((1,), "int64")):
    for i in range(T.int64(1) << 22):
        A[0] = A[0] * A[0] + i


def test_a_kernel_releases_the_gil():
    """With so long a switch interval, this thread runs again only if the other lets it."""
    lib, a = tirjit.build(slow), np.zeros(1, "int64")
    stop, interval = [], sys.getswitchinterval()

    def call_until_stopped():
        for _ in range(1000):
            if stop:
                return
            lib(a)
        stop.append("it never let go")

    sys.setswitchinterval(1000)
    try:
        (thread := threading.Thread(target=call_until_stopped)).start()
        stop.append("this thread ran")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert stop == ["this thread ran"]


def test_every_error_is_a_tirjit_error():
    errors = [each for each in vars(tirjit.error).values() if inspect.isclass(each)]
    assert len(errors) > 10 and tirjit.error.TVMError is tirjit.error.TirjitError
    assert all(issubclass(each, tirjit.error.TirjitError) for each in errors)


def test_the_cache_is_the_users_unless_the_variable_moves_it(monkeypatch):
    monkeypatch.delenv("TIRJIT_CACHE_DIR")
    assert cache.cache_folder().parent == platformdirs.user_cache_path("tirjit")


def test_machine_code_is_keyed_on_the_cpu_and_the_intrinsics(monkeypatch):
    digest, read = cache._toolchain.__wrapped__, Path.read_bytes
    digests = {digest()}
    for name in ("memory.py", "halves.py"):
        monkeypatch.setattr(
            Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == name)
        )
        digests.add(digest())
    monkeypatch.setattr(cache, "machine_description", lambda: ("another", "kind", "of CPU"))
    assert len(digests | {digest()}) == 4
