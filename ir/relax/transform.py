"""Passes that work on one Relax function, or one dataflow block, at a time."""

from collections.abc import Callable
from typing import Any

from ..error import PassError
from ..module import IRModule
from ..node import Node
from ..transform import PassContext, pass_decorator
from ..traversal import rewrite
from .block_builder import BlockBuilder
from .expr import Binding, Call, DataflowBlock, DataflowVar, Expr, Function, If, Loop
from .functor import PyExprMutator
from .normalizer import Normalizer

__all__ = ["dataflowblock_pass", "function_pass", "mutated", "with_calls_replaced"]

ModuleTransform = Callable[[IRModule, PassContext], IRModule]


def mutated(module: IRModule, mutator: PyExprMutator) -> IRModule:
    """Apply a mutator to each Relax function, and keep the functions that it adds."""
    if not mutator.builder_.get().functions:  # Its constructor had no place for the module.
        mutator.builder_ = BlockBuilder(module)
    for name, function in module.functions_items():
        if isinstance(function, Function):
            mutator.builder_.update_func(name, mutator.visit_expr(function))
    return mutator.builder_.get()


def with_calls_replaced(module: IRModule, replace: Callable[[Call], Expr]) -> IRModule:
    """Change calls for others in normal form and of the same type, which needs no mutator."""

    def on_binding(node: Node) -> Node | None:
        if not isinstance(node, Binding) or isinstance(node.value, If | Loop | Function):
            return None
        return node.updated(value=replace(node.value)) if isinstance(node.value, Call) else node

    result = module.clone()
    for name, function in module.functions.items():
        if isinstance(function, Function):
            result[name] = rewrite(function, before=on_binding)
    return result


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
