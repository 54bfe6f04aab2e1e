"""tirjit leaves the process, and the other users of Numba in it, as it found them."""

from support.processes import output_of

SETTINGS = """
import gc, locale, logging, os, random, resource, signal, sys, threading, warnings
import numba, numpy as np
from numba.np.ufunc import parallel

def settings():
    return {
        "recursion": sys.getrecursionlimit(),
        "switching": sys.getswitchinterval(),
        "stack": (threading.stack_size(), resource.getrlimit(resource.RLIMIT_STACK)),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, sys.gettrace()),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "environment": (dict(os.environ), os.getcwd(), list(sys.path), locale.getlocale()),
        "affinity": os.sched_getaffinity(0),
        "collector": (gc.isenabled(), gc.get_threshold()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "numpy": (np.geterr(), np.get_printoptions()),
        "subnormals": np.float32(1e-38) / np.float32(4) > 0,
        "numba": {name: repr(each) for name, each in vars(numba.config).items() if name.isupper()},
        "threading layer": parallel._is_initialized,
    }

before = settings()

import tirjit
from support.jobs import call_jit, call_kernel
from tirjit import te

call_kernel(1)
call_jit(1)
x = te.placeholder((1 << 20,), name="x")
kernel = te.create_prim_func([x, te.compute(x.shape, lambda i: te.exp(x[i]), "y")])
built = tirjit.compile(tirjit.script.from_source(kernel.script()))
built(np.zeros(1 << 20, "float32"), y := np.zeros(1 << 20, "float32"))
assert (y == 1).all()
print([name for name, value in settings().items() if value != before[name]])
"""


def test_compiling_and_running_change_no_setting(tmp_path):
    assert output_of(SETTINGS, tmp_path, NUMBA_NUM_THREADS=2) == "[]"


RECURSION = """
import os, sys, threading
from tirjit.ir.traversal import deep_recursion

with deep_recursion():
    sys.setrecursionlimit(1500)  # As a plugin or another thread might.
print(sys.getrecursionlimit())

entered, done = threading.Event(), threading.Event()

@deep_recursion()
def walk():
    entered.set()
    done.wait()

threading.Thread(target=walk).start()
entered.wait()
if os.fork() == 0:
    os._exit(sys.getrecursionlimit() != 1500)
done.set()
print(os.wait()[1])
"""


def test_the_programs_own_recursion_limit_is_kept(tmp_path):
    assert output_of(RECURSION, tmp_path).split() == ["1500", "0"]


COLLECTOR = """
import gc, os, threading
from tirjit.plugins.driver.workers import compiling

gc.set_threshold(0)
with compiling():
    print(gc.get_threshold()[0])
gc.set_threshold(500)
with compiling():
    gc.set_threshold(900)  # As a plugin or another thread might.
print(gc.get_threshold()[0])

from tirjit.plugins.driver.collector import collecting_seldom

entered, done = threading.Event(), threading.Event()

@collecting_seldom()
def work():
    entered.set()
    done.wait()

(thread := threading.Thread(target=work)).start()
entered.wait()
with collecting_seldom():
    pass
print(gc.get_threshold()[0] > 900)
if os.fork() == 0:
    os._exit(gc.get_threshold()[0] != 900)
done.set()
thread.join()
print(os.wait()[1], gc.get_threshold()[0])
"""


def test_the_programs_own_collector_threshold_is_kept(tmp_path):
    assert output_of(COLLECTOR, tmp_path).split() == ["0", "900", "True", "0", "900"]


FORK_IN_A_LOAD = """
import os, threading, time
from tirjit.backends.native import loader

lock, is_held = loader._lock(), threading.Event()

def load():
    with lock:  # As `load_module` does, outside any compile.
        is_held.set()
        time.sleep(0.3)

threading.Thread(target=load).start()
is_held.wait()
if os.fork() == 0:
    os._exit(not lock.acquire(blocking=False))
print(os.wait()[1])
"""


def test_a_child_can_load_code_though_another_thread_was_loading(tmp_path):
    assert output_of(FORK_IN_A_LOAD, tmp_path) == "0"
