"""Passes that work on one Relax function, or one dataflow block, at a time."""

from collections.abc import Callable
from typing import Any

from ..error import PassError
from ..module import IRModule
from ..node import Node
from ..transform import PassContext, pass_decorator
from ..traversal import rewrite
from .expr import DataflowBlock, DataflowVar, Function
from .normalizer import Normalizer

__all__ = ["dataflowblock_pass", "function_pass"]

ModuleTransform = Callable[[IRModule, PassContext], IRModule]


def _on_each_function(
    transform: Callable[[Function, IRModule, PassContext], Any],
) -> ModuleTransform:
    def run(module: IRModule, context: PassContext) -> IRModule:
        transformed = {
            name: transform(function, module, context)
            for name, function in module.functions_items()
            if isinstance(function, Function) and not function.has_nonzero_attr("SkipOptimization")
        }
        # Only now is the module copied, so that it has what the transform added to it.
        result, normalizer = module.clone(), Normalizer(module)
        for name, function in transformed.items():
            if not isinstance(function, Function):
                raise PassError(f"a pass turned `{name.name_hint}` into {function!r}")
            if function is not module[name]:
                result[name] = normalizer.normalize(function)
        return result

    return run


def _on_each_block(
    transform: Callable[[DataflowBlock, IRModule, PassContext], Any],
) -> ModuleTransform:
    def on_function(function: Function, module: IRModule, context: PassContext) -> Function:
        def on_block(block: Node) -> Node | None:
            if not isinstance(block, DataflowBlock):
                return None
            result = transform(block, module, context)
            if not isinstance(result, DataflowBlock):
                raise PassError(f"a pass turned a dataflow block into {result!r}")
            kept = {binding.var for binding in result.bindings}
            for binding in block.bindings:
                if not isinstance(binding.var, DataflowVar) and binding.var not in kept:
                    raise PassError(f"a pass dropped `{binding.var.name}`, an output of its block")
            return result

        return rewrite(function, before=on_block)

    return _on_each_function(on_function)


function_pass = pass_decorator("transform_function", _on_each_function)
"""Make a pass of `function(func, mod, ctx)`, or of a class with such a `transform_function`."""

dataflowblock_pass = pass_decorator("transform_dataflowblock", _on_each_block)
"""Make a pass of `function(block, mod, ctx)`, or of a class with `transform_dataflowblock`."""
