"""Putting a micro-kernel in the place of the loops that it describes."""

from __future__ import annotations

from itertools import permutations
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.error import MissingNameError
from ...ir.tir import Block, BlockRealize, Buffer, BufferRegion, For, PrimFunc, Stmt, Var
from ...ir.tir.tensor_intrinsic import WINDOW_ACCESS, TensorIntrin
from ...ir.traversal import find
from ..analysis import collect_accesses, is_covered
from ..analysis.usage import UsageFinder
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .blockize import blockize_loop
from .loop_kinds import require_loop_kinds, surroundings
from .matching import Match, match_description
from .rebinding import loop_nest

__all__ = ["access_mode", "instantiated", "tensorize"]


@instruction
def tensorize(
    self: ScheduleBase,
    block_or_loop: BlockRV | LoopRV | str,
    tensor_intrin: str,
    preserve_unit_iters: bool = True,
) -> None:
    """Replace a block's body, or a loop, by the named `TensorIntrin` that describes it.

    ```
    B_o(vi_o):                              B_o(vi_o):
        for i in range(4):           ->         X = match_buffer(A[vi_o * 4 : vi_o * 4 + 4])
            B[vi_o * 4 + i] =                   Y = match_buffer(B[vi_o * 4 : vi_o * 4 + 4])
                A[vi_o * 4 + i]                 Y[0:4] = X[0:4]
    ```
    """
    state, target = self.state, self._sref(block_or_loop)
    try:
        intrinsic = TensorIntrin.get(tensor_intrin)
    except MissingNameError as error:
        raise Refusal(error.message, target) from None
    assert intrinsic is not None
    description = intrinsic.desc
    if isinstance(target.stmt, For):
        has_init = any(block.init is not None for block in find(description, Block))
        target = blockize_loop(state, target, preserve_unit_iters, move_init=not has_init)
    old = target.block
    match = match_description(old.body, surroundings(state, target), description, tensor_intrin)
    modes = {buffer: access_mode(description, buffer) for buffer in match.regions}
    _require_separate_outputs(state, target, match, modes)
    called = instantiated(intrinsic, match, tensor_intrin)
    annotations = {**old.annotations, **called.annotations}
    # An implementation in plain TIR is analyzed directly, so it needs no annotation.
    if tir.has_effect(called.body):
        promised = [modes[buffer] for buffer in description.buffer_map.values()]
        others = len(called.match_buffers) - len(promised)
        annotations[WINDOW_ACCESS] = [*[""] * len(old.match_buffers), *promised, *[""] * others]
    new = old.replace(
        body=called.body,
        alloc_buffers=(*old.alloc_buffers, *called.alloc_buffers),
        match_buffers=(*old.match_buffers, *called.match_buffers),
        annotations=annotations,
    )
    require_loop_kinds(state, target, new)
    state.replace(target, new, {old: new})


def access_mode(description: PrimFunc, buffer: Buffer) -> str:
    """Say "w" only if every cell is written, and none is read before that."""
    cell = {Var("cell", size.dtype): size for size in buffer.shape}
    probe: Stmt = tir.Evaluate(tir.BufferLoad(buffer, tuple(cell)))
    probed = tir.sequence(description.body, loop_nest(cell, probe) if cell else probe)
    accesses = [
        each for each in collect_accesses(probed, [description]) if each.memory is buffer.data
    ]
    if not (writes := [each for each in accesses if each.is_write]):
        return "r"
    reads = (each for each in accesses if not each.is_write)
    return "w" if all(is_covered(read, writes, (), ordered=True) for read in reads) else "rw"


def _require_separate_outputs(
    state: ScheduleState, block: StmtSRef, match: Match, modes: dict[Buffer, str]
) -> None:
    """An implementation may order its work as it likes, which only separate buffers allow."""
    usage, analyzer = UsageFinder([*state.enclosing(block), block.block]), state.analyzer(block)
    for (output, written), (other, region) in permutations(match.regions.items(), 2):
        shared = usage.memory(written.buffer.data) is usage.memory(region.buffer.data)
        if modes[output] != "r" and shared and not _are_disjoint(analyzer, written, region):
            raise Refusal(
                f"the intrinsic writes `{output.name}`, which may overlap its `{other.name}` "
                f"within `{written.buffer.name}`\nCopy the input with `cache_read` first.",
                block,
            )


def _are_disjoint(analyzer: Analyzer, first: BufferRegion, second: BufferRegion) -> bool:
    return first.buffer is second.buffer and any(
        analyzer.can_prove(one.end <= other.min) or analyzer.can_prove(other.end <= one.min)
        for one, other in zip(first.region, second.region, strict=True)
    )


def instantiated(intrinsic: TensorIntrin, match: Match, name: str) -> Block:
    """Give the implementation as a block whose windows are the matched regions."""
    description, implementation = intrinsic.desc, intrinsic.impl
    values: dict[Any, Any] = {}
    sources: dict[Buffer, BufferRegion] = {}
    for described, param in zip(description.params, implementation.params, strict=True):
        if param in implementation.buffer_map:
            buffer = implementation.buffer_map[param]
            sources[buffer] = match.regions[description.buffer_map[described]]
            values[buffer.data] = values[param] = buffer.data.renamed(buffer.data.name)
        elif described in match.values:
            values[param] = match.values[described]
        else:
            raise Refusal(f"nothing determines the parameter `{described.name}` of `{name}`")
    for buffer, source in sources.items():
        for size, interval in zip(reversed(buffer.shape), reversed(source.region), strict=False):
            if isinstance(size, Var):
                values.setdefault(size, interval.extent)
    for buffer, source in sources.items():
        for size, interval in zip(reversed(buffer.shape), reversed(source.region), strict=False):
            if not Analyzer().can_prove_equal(tir.substitute(size, values), interval.extent):
                raise Refusal(
                    f"the implementation of `{name}` takes `{buffer.name}` with an extent of "
                    f"{size}, but here that is {interval.extent}"
                )
        for var in tir.variables_in(buffer):
            values.setdefault(var, var.renamed(var.name))
    root = Block((), (), (), name, implementation.body)
    match root.body:
        case BlockRealize((), tir.IntImm(value=1), Block(init=None) as own):
            root = own
    # The sources join later: they may use the same variables, if one script defined both.
    holders = (tir.MatchBufferRegion(each, BufferRegion.full(each)) for each in sources)
    root = tir.with_fresh_definitions(root)
    root = tir.substitute(root.replace(match_buffers=(*holders, *root.match_buffers)), values)
    windows = list(root.match_buffers)
    for place, source in enumerate(sources.values()):
        windows[place] = windows[place].replace(source=source)
    return root.replace(match_buffers=windows)
