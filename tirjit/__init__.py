"""A tensor compiler in pure Python, with TVM's interface and Numba as its back end."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .ir import IRModule, providers
from .ir.dtype import DataType
from .ir.error import TVMError

if TYPE_CHECKING:
    from . import (
        arith,
        error,
        instrument,
        ir,
        meta_schedule,
        nd,
        onnx,
        plugins,
        relax,
        runtime,
        s_tir,
        script,
        sym,
        target,
        te,
        testing,
        tir,
        tirx,
        topi,
        transform,
    )
    from .backends.calling.registry import get_global_func, register_func, register_global_func
    from .ir.target import cpu, device
    from .plugins import build, compile, hookimpl, lower
    from .plugins.driver.automatic import auto_schedule
    from .plugins.numpy.jit import jit
    from .plugins.tuning.tuner import tune

__version__ = "0.1.0"

__all__ = [
    "DataType",
    "IRModule",
    "TVMError",
    "arith",
    "auto_schedule",
    "build",
    "compile",
    "cpu",
    "device",
    "error",
    "get_global_func",
    "hookimpl",
    "instrument",
    "ir",
    "jit",
    "lower",
    "meta_schedule",
    "nd",
    "onnx",
    "plugins",
    "register_func",
    "register_global_func",
    "relax",
    "runtime",
    "s_tir",
    "script",
    "sym",
    "target",
    "te",
    "testing",
    "tir",
    "tirx",
    "topi",
    "transform",
    "tune",
]

# Where each name lives that is not a submodule. All load on first use, to keep the import quick.
_HOMES: dict[str, str] = {
    **dict.fromkeys(("build", "compile", "hookimpl", "lower"), ".plugins"),
    "auto_schedule": ".plugins.driver.automatic",
    "jit": ".plugins.numpy.jit",
    "tune": ".plugins.tuning.tuner",
    "cpu": ".ir.target",
    "device": ".ir.target",
    "get_global_func": ".backends.calling.registry",
    "register_func": ".backends.calling.registry",
    "register_global_func": ".backends.calling.registry",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _HOMES:
        return import_module(f".{name}", __name__)
    value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


_IMPORT_TIME = time.time()

providers.install("import_time", lambda: _IMPORT_TIME)
providers.install("arith", lambda: import_module(".ir.arith", __name__))
providers.install(
    "externs", lambda: import_module(".backends.calling.externs", __name__).for_interpreter
)
providers.install(
    "operators",
    lambda: import_module(".plugins.registry.operators", __name__).RegisteredOperators(),
)
providers.install("topi", lambda: import_module(".ir.operators.topi", __name__).VIEWS)
providers.install("evaluator", lambda: import_module(".plugins.driver.building", __name__).evaluate)
providers.install(
    "packed", lambda: import_module(".backends.graph.runtime", __name__).packed_for_interpreter
)
providers.install("relax", lambda: import_module(".ir.relax", __name__))
providers.install(
    "array_externs",
    lambda: import_module(".backends.calling.array_externs", __name__).register_array_extern,
)
providers.install(
    "intrinsics",
    lambda: import_module(".plugins.registry.intrinsics", __name__).contributed_intrinsics(),
)
providers.install("cpu", lambda: import_module(".backends.native", __name__).host_cpu())
providers.install("workers", lambda: import_module(".plugins.driver.workers", __name__))
providers.install("progress", lambda: import_module(".plugins.driver.progress", __name__))
providers.install("instruments", lambda: import_module(".instrument", __name__))
providers.install("runtime", lambda: import_module(__name__))
providers.install("printer", lambda: import_module(".ir.script.printer", __name__))
