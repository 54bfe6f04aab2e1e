"""A tensor compiler in pure Python, with TVM's interface and Numba as its back end."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _wiring  # noqa: F401  It installs the services.
from .ir import IRModule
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
