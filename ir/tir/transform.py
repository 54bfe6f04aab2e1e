"""Passes that work on one kernel at a time."""

from collections.abc import Callable

from ..error import PassError
from ..module import IRModule
from ..transform import PassContext, pass_decorator
from .function import PrimFunc

__all__ = ["prim_func_pass"]


def _on_each_kernel(
    transform: Callable[[PrimFunc, IRModule, PassContext], PrimFunc],
) -> Callable[[IRModule, PassContext], IRModule]:
    def run(module: IRModule, context: PassContext) -> IRModule:
        result = module.clone()
        for name, function in module.functions_items():
            if isinstance(function, PrimFunc):
                transformed = transform(function, module, context)
                if not isinstance(transformed, PrimFunc):
                    raise PassError(f"a pass turned `{name.name_hint}` into {transformed!r}")
                result[name] = transformed
        return result

    return run


prim_func_pass = pass_decorator("transform_function", _on_each_kernel)
"""Make a pass of `function(func, mod, ctx)`, or of a class with such a `transform_function`."""
