"""Doing once, at build time, the part of a kernel that reads only its weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ...ir import relax, services, tir
from ...ir.arith import conjuncts
from ...ir.arrays import aligned_empty
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.transform import with_calls_replaced
from ...ir.tir.function import CONSTANT_PARAMS, constant_buffers
from ...ir.tir.nests import statements_in
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find, rewrite
from .gathering import gather
from .kernel_calls import called_kernel
from .nests import perfect_nest
from .peephole import constant_of

__all__ = [
    "MarkConstantParams",
    "PackWeights",
    "Packing",
    "constant_places",
    "private_calls",
    "split_packing",
    "with_inputs_replaced",
]

_FEWEST_ELEMENTS = 256
"""Smaller constants are not worth a kernel of their own."""


def MarkConstantParams() -> Pass:
    """Tell the schedule rules which parameters of a private kernel are constants at every call."""
    return Pass(_marked, PassInfo(1, "MarkConstantParams"))


def private_calls(module: IRModule) -> dict[GlobalVar, list[Any]]:
    """Give the `call_tir`s of each private kernel that is used in no other way."""
    calls: dict[GlobalVar, list[Any]] = {}
    mentions: Counter[GlobalVar] = Counter()
    for function in module.functions.values():
        mentions.update(find(function, GlobalVar))
        for call in find(function, relax.Call) if isinstance(function, relax.Function) else ():
            if (kernel := called_kernel(call, module)) and not kernel.get_attr("global_symbol"):
                calls.setdefault(call.args[0], []).append(call)  # type: ignore[arg-type]
    return {name: own for name, own in calls.items() if len(own) == mentions[name]}


def with_inputs_replaced(
    module: IRModule, kernels: Container[Any], inputs: Callable[[Any, Any], Iterable[Any]]
) -> IRModule:
    """Give each `call_tir` of some kernels the `inputs` for that kernel and its present ones."""

    def replaced(call: Any) -> Any:
        if not relax.is_call(call, "relax.call_tir") or call.args[0] not in kernels:
            return call
        name, given, *sizes = cast("Any", call.args)
        operands = (name, relax.Tuple(tuple(inputs(name, given.fields))), *sizes)
        return call.replace(args=operands).with_type(call.struct_info)

    return with_calls_replaced(module, replaced) if kernels else module


def constant_places(kernel: tir.PrimFunc, calls: list[Any]) -> Iterator[int]:
    """Yield the inputs of a fixed shape in the kernel that are large constants at every call."""
    for place, given in enumerate(zip(*(call.args[1].fields for call in calls), strict=False)):
        if all(isinstance(e, relax.Constant) and e.data.size >= _FEWEST_ELEMENTS for e in given):
            if None not in map(tir.op.constant_of, kernel.buffer_map[kernel.params[place]].shape):
                yield place


def _marked(module: IRModule, context: PassContext) -> IRModule:
    if "relax.PackWeights" in context.disabled_pass:
        return module  # The copies that the rules make of constants would run at every call.
    for name, calls in private_calls(module).items():
        kernel = module[name]
        if not tir.is_scheduled(kernel) and (places := list(constant_places(kernel, calls))):
            module[name] = kernel.with_attr(CONSTANT_PARAMS, places)
    return module


class Packing(NamedTuple):
    """A kernel in two parts. The packed buffer takes the place of the constant that it copies."""

    place: int
    prepare: tir.PrimFunc
    """It takes the constant, and fills the packed buffer."""
    rest: tir.PrimFunc

    def packed(self, constant: Any) -> Any:
        target = self.prepare.buffer_map[self.prepare.params[1]]
        sizes: Any = target.shape
        result = aligned_empty(tuple(map(int, sizes)), target.dtype.numpy)
        if not gather(self.prepare.body, np.asarray(constant), result):
            result.fill(0)
            services.compiler.get().evaluate(self.prepare, np.asarray(constant), result)
        return result


def _for_any_size(nest: tir.Stmt, sizes: set[Any]) -> tir.Stmt:
    """Drop the guards that skip a copy when the kernel's other operands are empty."""

    def unguarded(node: Node) -> Node | None:
        if not isinstance(node, tir.BlockRealize):
            return None
        guards = conjuncts(node.predicate)
        kept = [each for each in guards if not sizes.issuperset(tir.variables_in(each))]
        return node.replace(predicate=tir.intrinsics.all_of(*kept))

    return rewrite(nest, unguarded)


def _buffers(statement: Node, *kinds: Any) -> set[tir.Buffer]:
    return {access.buffer for kind in kinds for access in find(statement, kind)}


def _scopes(kernel: tir.PrimFunc) -> Iterator[tir.Block]:
    """Yield the blocks that have no iterators and allocate buffers, the root first."""
    blocks = (each for each in statements_in(kernel.body) if isinstance(each, tir.Block))
    return (each for each in blocks if each.alloc_buffers and not each.iter_vars)


def _without(body: tir.Stmt, stage: tir.Stmt, source: tir.Buffer, target: tir.Buffer) -> tir.Stmt:
    """Drop a stage and the allocation of its target, which the blocks round it now read instead."""

    def dropped(node: Node) -> Node | None:
        if node is stage:
            return tir.nothing()
        return node if isinstance(node, tir.PrimExpr) else None

    def mended(node: Node) -> Node | None:
        if not isinstance(node, tir.Block):
            return None
        whole = tir.BufferRegion.full(target)
        reads = [whole if each.buffer is source else each for each in node.reads]
        kept = [each for each in node.alloc_buffers if each is not target]
        return node.replace(reads=reads, alloc_buffers=kept, body=tir.sequence(node.body))

    return rewrite(body, mended, before=dropped)


def split_packing(kernel: tir.PrimFunc) -> Packing | None:
    """Find a stage that fills a buffer from a constant parameter that no other stage reads.

    It may be inside loops, if it does the same in each of their iterations.
    """
    constants = constant_buffers(kernel)
    scopes = _scopes(kernel) if constants else ()
    for scope, stage in ((e, stage) for e in scopes for stage in tir.statements_of(e.body)):
        realize = perfect_nest(stage)[1]
        if not isinstance(realize, tir.BlockRealize) or tir.has_effect(stage):
            continue
        read, written = _buffers(stage, tir.BufferLoad), _buffers(stage, tir.BufferStore)
        if len(read) != 1 or len(written) != 1 or not read <= constants:
            continue
        (source,), (target,) = read, written
        if target not in scope.alloc_buffers:
            continue
        others = _without(kernel.body, stage, source, target)
        if tir.uses_any(others, {source.data}) or target in _buffers(others, tir.BufferStore):
            continue
        outer = {*tir.free_variables(stage), *tir.free_variables(kernel.body)}
        prepare = tir.PrimFunc((source, target), _for_any_size(stage, outer))  # type: ignore[arg-type]
        if any(var in outer for var in tir.variables_in(prepare) if var.dtype != "handle"):
            continue
        place = next(
            n for n, each in enumerate(kernel.params) if kernel.buffer_map.get(each) is source
        )
        buffers = {**kernel.buffer_map, kernel.params[place]: target}
        return Packing(place, prepare, kernel.replace(body=others, buffer_map=buffers))
    return None


def PackWeights() -> Pass:
    """Run now the stages that read a constant alone, and pass their results to the kernels."""
    return Pass(_packed, PassInfo(1, "PackWeights"))


def _packed(module: IRModule, context: PassContext) -> IRModule:
    packings: dict[Any, list[Packing]] = {}
    for name, calls in private_calls(module).items():
        places = set(constant_places(module[name], calls))
        while (packing := split_packing(module[name])) and packing.place in places:
            module[name] = packing.rest
            packings.setdefault(name, []).append(packing)
    results: dict[tuple[int, int], relax.Constant] = {}

    def with_packed(name: GlobalVar, given: Any) -> Any:
        inputs = list(given)
        for packing in packings[name]:
            data = inputs[packing.place].data
            if (key := (id(packing), id(data))) not in results:
                results[key] = constant_of(packing.packed(data))
            inputs[packing.place] = results[key]
        return inputs

    return with_inputs_replaced(module, packings, with_packed)
