"""Cutting a kernel with very many stages into parts that are scheduled one by one.

A step of a schedule costs in proportion to its kernel, and each stage takes some steps. So the
time to schedule a whole kernel grows with the square of its stages.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, infer_block_regions
from ...ir.tir import Block, Buffer, PrimFunc, Stmt, Var
from ...ir.traversal import find
from ..analysis import with_descendant
from ..naming import root_block

__all__ = ["scheduled_in_parts"]

_MOST_STAGES = 64
"""So few are scheduled in nearly linear time. Each cut stores its live buffers whole."""


def scheduled_in_parts(kernel: PrimFunc, schedule: Callable[[PrimFunc], PrimFunc]) -> PrimFunc:
    """Apply `schedule` to a kernel, or to runs of its stages if it has too many."""
    root = root_block(kernel)
    if root is not None and kernel.has_nonzero_attr(tir.PLAIN_LOOPS):
        if (inner := _scheduled_inside(kernel, root, schedule)) is not None:
            return inner
    stages = () if root is None else tir.statements_of(root.body)
    if root is None or len(stages) <= _MOST_STAGES or root.match_buffers or root.annotations:
        return schedule(kernel)
    owned = {buffer.data: buffer for buffer in root.alloc_buffers}
    stages = _as_late_as_possible(stages, owned)
    uses = [_used(stage, owned) for stage in stages]
    runs = list(_runs(uses))
    used = [dict.fromkeys(buffer for each in uses[run] for buffer in each) for run in runs]
    counts = Counter(buffer for buffers in used for buffer in buffers)
    body: list[Stmt] = []
    for run, buffers in zip(runs, used, strict=True):
        passed = {Var(each.name, "handle"): each for each in buffers if counts[each] > 1}
        private = tuple(each for each in buffers if counts[each] == 1)
        block = root.replace(body=tir.sequence(*stages[run]), alloc_buffers=private)
        part = kernel.replace(
            params=(*kernel.params, *passed),
            buffer_map={**kernel.buffer_map, **passed},
            body=kernel.body.replace(block=block),
        )
        done = root_block(schedule(part))
        assert done is not None
        # As a block of its own, it holds its temporaries only while it runs.
        done = done.replace(name_hint=f"{root.name_hint}.{len(body)}")
        reads, writes = infer_block_regions(done)
        body.append(kernel.body.replace(block=done.replace(reads=reads, writes=writes)))
    homes = _homes([[each for each in buffers if counts[each] > 1] for buffers in used])
    renaming: dict[Any, Any] = {**homes, **{old.data: new.data for old, new in homes.items()}}
    whole = root.replace(
        body=tir.substitute(tir.sequence(*body), renaming),
        alloc_buffers=tuple(dict.fromkeys(homes.values())),
    )
    return kernel.with_body(kernel.body.replace(block=whole))


def _scheduled_inside(
    kernel: PrimFunc, root: Block, schedule: Callable[[PrimFunc], PrimFunc]
) -> PrimFunc | None:
    """Cut a long scope that stands alone under assertions, `let`s and other scopes.

    Each part is scheduled without them, and takes what they define as parameters.
    """
    path: list[Stmt] = [kernel.body, root, root.body]
    while isinstance(last := path[-1], tir.AssertStmt | tir.LetStmt | tir.BlockRealize | Block):
        if isinstance(last, Block) and (last.iter_vars or last.match_buffers):
            return None
        path.append(last.block if isinstance(last, tir.BlockRealize) else last.body)
    *around, realize, scope, body = path
    if not around or not isinstance(scope, Block) or len(tir.statements_of(body)) <= _MOST_STAGES:
        return None
    blocks = (each for each in around if isinstance(each, Block))
    outer = {Var(each.name, "handle"): each for block in blocks for each in block.alloc_buffers}
    lets = (each.var for each in around if isinstance(each, tir.LetStmt))
    inner = kernel.replace(
        params=(*kernel.params, *lets, *outer),
        buffer_map={**kernel.buffer_map, **outer},
        body=realize.replace(block=scope.replace(name_hint=root.name_hint, reads=(), writes=())),
    )
    done = root_block(scheduled_in_parts(inner, schedule))
    assert done is not None
    done = scope.replace(body=done.body, alloc_buffers=done.alloc_buffers)
    return kernel.with_body(with_descendant([*around, realize], scope, done)[0])


def _used(stage: Stmt, owned: dict[Var, Buffer]) -> list[Buffer]:
    return [owned[var] for var in dict.fromkeys(tir.variables_in(stage)) if var in owned]


def _homes(passed: Sequence[Sequence[Buffer]]) -> dict[Buffer, Buffer]:
    """Keep each buffer that parts pass on in a like one that no later part uses, or in itself."""
    last = {buffer: place for place, buffers in enumerate(passed) for buffer in buffers}
    homes: dict[Buffer, Buffer] = {}
    free: list[Buffer] = []
    for place, buffers in enumerate(passed):
        for buffer in (each for each in buffers if each not in homes):
            alike = (each for each in free if _layout(each) == _layout(buffer))
            homes[buffer] = home = next(alike, buffer)
            free = [each for each in free if each is not home]
        free += (homes[each] for each in buffers if last[each] == place)
    return homes


def _layout(buffer: Buffer) -> tuple[object, ...]:
    sizes = (*buffer.shape, *buffer.strides, buffer.elem_offset)
    return buffer.dtype, buffer.scope(), buffer.ndim, *map(Analyzer().polynomial, sizes)


def _as_late_as_possible(stages: Sequence[Stmt], owned: dict[Var, Buffer]) -> tuple[Stmt, ...]:
    """Move each stage that fills a temporary down to the first that depends on it.

    In a chain of `where(x > k, y, z)`, all of the tests come first, and a cut would store them.
    """
    later: list[tuple[Stmt, set[Buffer], set[Buffer] | None]] = []
    for stage in reversed(stages):
        used, place = set(_used(stage, owned)), 0
        stored = {owned.get(each.buffer.data) for each in find(stage, tir.BufferStore)}
        written = None if tir.has_effect(stage) or not stored <= used else used & stored
        while written and place < len(later):
            _, its_used, its_written = later[place]
            if not its_written or written & its_used or used & its_written:
                break
            place += 1
        later.insert(place, (stage, used, written))
    return tuple(stage for stage, _, _ in later)


def _runs(uses: Sequence[Sequence[Buffer]]) -> Iterator[slice]:
    """Cut where the fewest buffers are live, since those must be stored whole."""
    last = {buffer: place for place, buffers in enumerate(uses) for buffer in buffers}
    live: set[Buffer] = set()
    counts = [0]
    for place, buffers in enumerate(uses):
        live.update(buffers)
        live.difference_update(buffer for buffer in buffers if last[buffer] == place)
        counts.append(len(live))
    start = 0
    while len(uses) - start > _MOST_STAGES:
        latest = start + _MOST_STAGES // 2
        stop = min(range(latest, start + _MOST_STAGES // 4, -1), key=counts.__getitem__)
        yield slice(start, stop)
        start = stop
    yield slice(start, len(uses))
