"""Passes that work on one kernel at a time."""

from collections.abc import Callable
from dataclasses import dataclass

from ..error import PassError
from ..module import IRModule
from ..transform import Pass, PassContext, pass_decorator
from .function import PrimFunc

__all__ = ["is_prim_func_pass", "prim_func_pass"]


@dataclass(frozen=True)
class _OnEachKernel:
    transform: Callable[[PrimFunc, IRModule, PassContext], PrimFunc]

    def __call__(self, module: IRModule, context: PassContext) -> IRModule:
        result = module.clone()
        for name, function in module.functions_items():
            if isinstance(function, PrimFunc):
                transformed = self.transform(function, module, context)
                if not isinstance(transformed, PrimFunc):
                    raise PassError(f"a pass turned `{name.name_hint}` into {transformed!r}")
                result[name] = transformed
        return result


def is_prim_func_pass(step: Pass) -> bool:
    return isinstance(step._transform, _OnEachKernel)


prim_func_pass = pass_decorator("transform_function", _OnEachKernel)
"""Make a pass of `function(func, mod, ctx)`, or of a class with such a `transform_function`."""
