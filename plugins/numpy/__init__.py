"""The plugin of `tirjit.jit`. Its front end lets `compile`, `tune` and the commands take one."""

import sys
from typing import Any

from ..registry.hooks import hookimpl
from ..registry.models import Model
from ..registry.specs import FrontendSpec, NumpyFunctionSpec


def _is_jit_function(source: object) -> bool:
    jit = sys.modules.get(f"{__name__}.jit")  # None exists until that module is imported.
    return isinstance(source, getattr(jit, "JitFunction", ()))


def _load(function: Any) -> Model:
    from .frontend import as_model

    return as_model(function)


@hookimpl
def tirjit_numpy_functions() -> list[NumpyFunctionSpec]:
    from .functions import built_in_functions

    return built_in_functions()


@hookimpl
def tirjit_frontends() -> list[FrontendSpec]:
    return [FrontendSpec("jit", _load, accepts=_is_jit_function)]
