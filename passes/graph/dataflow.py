"""Making dataflow blocks, and dissolving them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ...ir import relax
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax import Binding, BindingBlock, DataflowBlock, Function, SeqExpr
from ...ir.relax.inference import is_pure_call
from ...ir.relax.locality import with_locals
from ...ir.relax.normalizer import merged_blocks
from ...ir.transform import Pass, PassContext, PassInfo, pass_factory
from ...ir.traversal import rewrite
from .canonical import CanonicalizeBindings
from .cleanup import simplified

__all__ = ["ConvertToDataflow", "ToNonDataflow"]


def ConvertToDataflow(min_size: int = 2) -> Pass:
    """Put each run of bindings with no effects and no branches in a dataflow block.

    A run of fewer than `min_size` is left out, unless it borders on such a block.
    """

    def transform(module: IRModule, context: PassContext) -> IRModule:
        def may_flow(binding: Binding) -> bool:
            if isinstance(binding.value, relax.Call):
                return is_pure_call(binding.value, module.get)
            return not isinstance(binding.value, relax.If | relax.Loop | Function)

        def blocks(sequence: SeqExpr) -> Iterator[BindingBlock]:
            flowing = (each for each in sequence.blocks if isinstance(each, DataflowBlock))
            already = {binding for block in flowing for binding in block.bindings}
            runs = itertools.groupby(sequence.bindings, lambda b: b in already or may_flow(b))
            for flows, members in runs:
                run = tuple(members)
                is_worthwhile = len(run) >= min_size or not already.isdisjoint(run)
                yield (DataflowBlock if flows and is_worthwhile else BindingBlock)(run)

        def regrouped(node: Node) -> Node | None:
            return _with_blocks(node, blocks(node)) if isinstance(node, SeqExpr) else None

        grouped = simplified(module, lambda function: rewrite(function, regrouped))
        return CanonicalizeBindings().apply(grouped, context)

    return Pass(transform, PassInfo(0, "ConvertToDataflow"))


@pass_factory(0)
def ToNonDataflow(module: IRModule) -> IRModule:
    """Make plain blocks of dataflow blocks, and plain variables of their variables."""

    def joined(node: Node) -> Node | None:
        if not isinstance(node, SeqExpr):
            return None
        return _with_blocks(node, iter([BindingBlock(tuple(node.bindings))]))

    return simplified(module, lambda function: with_locals(rewrite(function, joined), ()))


def _with_blocks(sequence: SeqExpr, blocks: Iterator[BindingBlock]) -> SeqExpr:
    return sequence.replace(blocks=merged_blocks(blocks), struct_info=sequence.struct_info)
