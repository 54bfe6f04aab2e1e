"""A module under scheduling, with the tree of srefs that mirrors it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from enum import IntFlag
from typing import Any, NamedTuple

from ..ir import arith
from ..ir.error import InternalError, InvalidTypeError, InvalidValueError
from ..ir.module import IRModule
from ..ir.node import Node
from ..ir.tir import Block, BlockRealize, Buffer, For, PrimFunc, Stmt, Var, variables_in
from . import flags
from .admission import Admission, admitted_function, definitions, loops_and_blocks
from .analysis.iterators import analyzer_within
from .error import Refusal
from .naming import ROOT, free_name
from .scope import BlockScope
from .sref import Route, StmtSRef, follow, nearest_statements, with_replaced

__all__ = ["CachedFlags", "ScheduleDebugMask", "ScheduleState"]


class CachedFlags(NamedTuple):
    affine_binding: bool
    region_cover: bool
    stage_pipeline: bool


class ScheduleDebugMask(IntFlag):
    """What to work out again from scratch, and compare, after each `replace`."""

    VERIFY_SREF_TREE = 1
    VERIFY_AFFINE_BINDING = 2
    VERIFY_REGION_COVER = 4
    VERIFY_STAGE_PIPELINE = 8
    VERIFY_CACHED_FLAGS = 14


_Target = For | Block | BlockRealize
_Position = tuple[StmtSRef, For | Block | None, StmtSRef | None, Route]


class ScheduleState:
    """Changes only through `replace`. Scopes and flags are worked out when they are asked for."""

    def __init__(
        self,
        mod: IRModule | PrimFunc,
        *,
        debug_mask: str | int = "none",
        debug_mode: str | int | None = None,
        enable_check: bool = True,
    ) -> None:
        """`debug_mode` is another name for `debug_mask`. The checks run whatever `enable_check`."""
        if not isinstance(mod, IRModule | PrimFunc):
            raise InvalidTypeError(f"expected an IRModule or a PrimFunc, got {type(mod).__name__}")
        self.debug_mask = _parsed_mask(debug_mask if debug_mode is None else debug_mode)
        self._module = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        self._published: IRModule | None = None
        self._srefs: dict[int, StmtSRef] = {}
        self._blocks: dict[str, dict[str, StmtSRef]] = {}
        self._owners: dict[str, dict[str | Var, StmtSRef]] = {}
        self._journal: list[_Position] | None = None
        for variable, function in self._module.functions_items():
            if isinstance(function, PrimFunc):
                name = variable.name_hint
                self._module[name] = function = admitted_function(function, self._srefs)
                self._blocks[name], self._owners[name] = {}, {}
                for statement, route in nearest_statements(function):
                    self._attach(statement, None, route, name, {})

    @property
    def mod(self) -> IRModule:
        """The program now. Later steps leave it alone, and changing it does not affect them."""
        if self._published is None:
            self._published = self.snapshot()
        return self._published

    def snapshot(self) -> IRModule:
        """Give the program as a module that nobody else holds."""
        return self._module.clone()

    @property
    def debug_mode(self) -> ScheduleDebugMask:
        return self.debug_mask

    # Finding things.

    def get_sref(self, stmt: Stmt) -> StmtSRef | None:
        """Give the sref of a loop or a block, or None if it is not in the program."""
        return self._srefs.get(id(stmt))

    def sref_of(self, statement: For | Block | BlockRealize) -> StmtSRef:
        """Give the sref of a statement that must be in the program."""
        sref = self.get_sref(statement.block if isinstance(statement, BlockRealize) else statement)
        if sref is None:
            raise Refusal("the statement is not in the program that is being scheduled")
        return sref

    def statement(self, sref: StmtSRef) -> For | Block:
        """Give an sref's statement, and refuse one that is reset or belongs to another state."""
        if not isinstance(sref, StmtSRef):
            raise Refusal(f"expected a StmtSRef, but got {type(sref).__name__}")
        if sref.stmt is None:
            raise Refusal(f"expected a loop or a block of the program, but got {sref}")
        if self.get_sref(sref.stmt) is not sref:
            raise Refusal(f"{sref} belongs to another schedule")
        return sref.stmt

    def kernel_names(self) -> list[str]:
        return list(self._blocks)

    def blocks_of(self, function_name: str) -> Mapping[str, StmtSRef]:
        """Give a function's blocks by name."""
        return self._blocks[function_name]

    def function(self, sref: StmtSRef) -> PrimFunc:
        return self.kernel(sref.function_name)

    def kernel(self, function_name: str) -> PrimFunc:
        function: PrimFunc = self._module[function_name]
        return function

    def variables(self, function_name: str) -> list[Var]:
        """List a function's sizes and scalar parameters."""
        function = self.kernel(function_name)
        sources = (*function.params, *function.buffer_map.values())
        found = dict.fromkeys(variable for source in sources for variable in variables_in(source))
        return [variable for variable in found if variable.dtype != "handle"]

    def realize(self, block: StmtSRef) -> BlockRealize:
        realize: BlockRealize = follow(self._holder(block), block.route)[-2]
        return realize

    def enclosing(self, sref: StmtSRef) -> list[Stmt]:
        """List the statements of every kind around one, from the function's body inwards."""
        chain = [sref, *sref.ancestors()][::-1]
        return follow(self.function(sref), tuple(step for up in chain for step in up.route))[:-1]

    def children(self, sref: StmtSRef) -> list[StmtSRef]:
        """List the loops and blocks whose parent this is, in order."""
        return [self.sref_of(inner) for inner, _ in nearest_statements(self.statement(sref))]

    def child_blocks(self, sref: StmtSRef) -> list[StmtSRef]:
        """List the blocks under a loop or a block, in order, but not those nested in them."""
        found, pending = [], self.children(sref)[::-1]
        while pending:
            current = pending.pop()
            if isinstance(current.stmt, Block):
                found.append(current)
            else:
                pending += self.children(current)[::-1]
        return found

    def analyzer(self, sref: StmtSRef) -> arith.Analyzer:
        """Give an analyzer that knows the sizes, loops and iterators around a statement.

        A block's own iterators equal their bindings. Those of the blocks around it stay as they
        are, so that what is simplified never mentions a loop outside its block.
        """
        enclosing = self.enclosing(sref)
        is_block = isinstance(sref.stmt, Block)
        analyzer = analyzer_within(self.function(sref), enclosing[:-1] if is_block else enclosing)
        if is_block:
            analyzer.enter(enclosing[-1])
        return analyzer

    def new_block_name(self, near: StmtSRef, default: str, name: str | None = None) -> str:
        """Name a new block in the function of `near`: as the user asks, else after `default`."""
        taken = self._blocks[near.function_name]
        if name is None:
            return free_name(default, taken.__contains__)
        if not isinstance(name, str) or not name.removesuffix("*"):
            raise Refusal(f"a block's name is a string that is not empty, not {name!r}")
        if name.endswith("*"):
            return free_name(name[:-1], taken.__contains__)
        if name == ROOT or name in taken:
            raise Refusal(
                f"the block name `{name}` is {'reserved' if name == ROOT else 'taken'}\n"
                f'Choose another, or pass name="{name}*" to get a free suffix.',
                taken.get(name),
            )
        return name

    # Scopes and flags.

    def get_block_scope(self, block_sref: StmtSRef) -> BlockScope:
        """Give the dependencies among a block's children."""
        self.statement(block_sref)
        return block_sref.memoized(
            "scope", [block_sref.block], lambda: BlockScope(self.child_blocks(block_sref))
        )

    def affine_binding(self, block: StmtSRef) -> bool:
        """Tell whether a block's iterators are a one-to-one quasi-affine map of its loops."""
        return flags.affine_binding(self, block)

    def region_cover(self, block: StmtSRef) -> bool:
        """Tell whether a block's producers write all it reads, within the loops that they share."""
        return flags.region_cover(self, block)

    def stage_pipeline(self, block: StmtSRef) -> bool:
        """Tell whether a block's children all have region cover, with only RAW and WAW edges."""
        return flags.stage_pipeline(self, block)

    def _get_cached_flags(self, block_sref: StmtSRef) -> CachedFlags:
        self.statement(block_sref)
        return CachedFlags(*(getattr(self, name)(block_sref) for name in CachedFlags._fields))

    # Changing the program.

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo every `replace` made inside, if it ends in an exception. Transactions may nest."""
        outer = self._journal
        self._journal = journal = [] if outer is None else outer
        start, module, published = len(journal), self._module, self._published
        try:
            yield
        except BaseException:
            self._journal = None
            while len(journal) > start:
                self._move(*journal.pop())
            self._module, self._published = module, published
            raise
        finally:
            self._journal = outer

    def replace(
        self,
        src_sref: StmtSRef,
        tgt_stmt: For | Block | BlockRealize,
        block_sref_reuse: Mapping[Block, Block] | None = None,
    ) -> None:
        """Put a loop or a `BlockRealize` in the place of a loop, or a block in that of a block.

        Srefs survive for subtrees that the target holds unchanged, for loops that keep their
        variable, and for blocks that `block_sref_reuse` maps from old to new. The rest are reset.
        The cost is that of the changed statements and of the path from them to the root.
        """
        old = self.statement(src_sref)
        if not isinstance(tgt_stmt, Block if isinstance(old, Block) else For | BlockRealize):
            allowed = "a Block" if isinstance(old, Block) else "a For or a BlockRealize"
            raise Refusal(
                f"{src_sref} can be replaced by {allowed}, not by {type(tgt_stmt).__name__}", old
            )
        kept = self._kept_subtrees(src_sref, tgt_stmt)
        while True:
            gone = (inner for inner in loops_and_blocks(old, kept) if id(inner) not in kept)
            leaving = {self.sref_of(inner): inner for inner in gone}
            target = self._admitted(src_sref, tgt_stmt, kept, leaving)
            # A subtree is not kept after all if a loop around it had to get a new variable.
            lost = target is not tgt_stmt and kept - set(map(id, loops_and_blocks(target, kept)))
            if not lost:
                break
            kept -= lost
        heirs = _reused_srefs(leaving, block_sref_reuse or {}, tgt_stmt, target, kept)

        parent, route = src_sref.parent, src_sref.route
        with self.transaction():
            for sref in leaving:
                self._move(sref, None, None, ())
            self._rebuild_path(parent, route, target, src_sref.function_name)
            if isinstance(target, BlockRealize):
                self._attach(target.block, parent, (*route, "block"), src_sref.function_name, heirs)
            else:
                self._attach(target, parent, route, src_sref.function_name, heirs)
            if self.debug_mask:
                self.verify(self.debug_mask)

    def replace_parameter(self, function_name: str, old: Buffer, new: Buffer) -> None:
        """Change a buffer in a function's signature. The same step must `replace` its uses."""
        function = self.kernel(function_name)
        buffers = {key: new if each is old else each for key, each in function.buffer_map.items()}
        self._module, self._published = self._module.clone(), None
        self._module[function_name] = function.replace(buffer_map=buffers)

    def _kept_subtrees(self, source: StmtSRef, target: Stmt) -> set[int]:
        """Give the ids of the outermost statements under `source` that `target` holds too."""
        held = [self.get_sref(inner) for inner in loops_and_blocks(target, self._srefs)]
        inside = {sref for sref in held if sref and (sref is source or source in sref.ancestors())}
        # One that is also part of another kept subtree is there twice, and so will be copied.
        return {id(sref.stmt) for sref in inside if inside.isdisjoint(sref.ancestors())}

    def _admitted(
        self, source: StmtSRef, target: _Target, kept: set[int], leaving: Container[StmtSRef]
    ) -> _Target:
        owners = self._owners[source.function_name]
        admission = Admission(self._srefs, lambda key: key in owners and owners[key] not in leaving)
        root = target if source.parent is None and isinstance(target, Block) else None
        return admission.admit(target, root, kept)

    def _holder(self, sref: StmtSRef) -> Node:
        return self.function(sref) if sref.parent is None else self.statement(sref.parent)

    def _rebuild_path(self, parent: StmtSRef | None, route: Route, new: Stmt, name: str) -> None:
        for above in [parent, *parent.ancestors()] if parent else ():
            new = rebuilt = with_replaced(self.statement(above), route, new)
            route = above.route
            self._move(above, rebuilt, above.parent, route)
        self._module, self._published = self._module.clone(), None
        self._module[name] = with_replaced(self.kernel(name), route, new)

    def _attach(
        self,
        top: For | Block,
        parent: StmtSRef | None,
        route: Route,
        function_name: str,
        heirs: Mapping[int, StmtSRef],
    ) -> None:
        pending = [(top, parent, route)]
        while pending:
            statement, parent, route = pending.pop()
            sref = self.get_sref(statement)
            if sref is None:
                sref = heirs.get(id(statement)) or StmtSRef(function_name)
                inside = nearest_statements(statement)
                pending += [(inner, sref, way) for inner, way in reversed(inside)]
            if sref.stmt is None or sref.parent is not parent or sref.route != route:
                self._move(sref, statement, parent, route)

    def _move(
        self, sref: StmtSRef, statement: For | Block | None, parent: StmtSRef | None, route: Route
    ) -> None:
        """Point an sref elsewhere. Nothing else changes srefs, so the journal sees it all."""
        if self._journal is not None:
            self._journal.append((sref, sref.stmt, sref.parent, sref.route))
        names, owners = self._blocks[sref.function_name], self._owners[sref.function_name]
        if sref.stmt is not None:
            del self._srefs[id(sref.stmt)]
            for key in definitions(sref.stmt):
                owners.pop(key, None)
            if isinstance(sref.stmt, Block):
                del names[sref.stmt.name_hint]
        sref.stmt, sref.parent, sref.route = statement, parent, route
        if statement is not None:
            self._srefs[id(statement)] = sref
            owners.update(dict.fromkeys(definitions(statement), sref))
            if isinstance(statement, Block):
                names[statement.name_hint] = sref

    # Consistency checks.

    def verify(self, debug_mask: str | int = "all") -> None:
        """Build a new state of the same module, and raise `InternalError` where this differs."""
        mask, fresh = _parsed_mask(debug_mask), ScheduleState(self._module)
        if mask & ScheduleDebugMask.VERIFY_SREF_TREE and self._tree() != fresh._tree():
            raise InternalError("the sref tree no longer mirrors the program")
        checked = [
            flag
            for flag in CachedFlags._fields
            if mask & ScheduleDebugMask[f"VERIFY_{flag.upper()}"]
        ]
        for function_name, blocks in self._blocks.items():
            for name, block in blocks.items():
                for flag in checked:
                    cached = getattr(self, flag)(block)
                    if cached != getattr(fresh, flag)(fresh._blocks[function_name][name]):
                        raise InternalError(f"{block} wrongly has {flag}={cached} in its cache")

    def _tree(self) -> tuple[Any, ...]:
        places = {
            key: (id(sref.stmt), sref.parent and id(sref.parent.stmt), sref.route)
            for key, sref in self._srefs.items()
        }
        names = {
            (function, name): id(sref.stmt)
            for function, blocks in self._blocks.items()
            for name, sref in blocks.items()
        }
        return places, names


def _reused_srefs(
    leaving: Mapping[StmtSRef, For | Block],
    reuse: Mapping[Block, Block],
    given: Stmt,
    admitted: Stmt,
    kept: set[int],
) -> dict[int, StmtSRef]:
    """Find the old sref that each new loop or block takes over, by the id of the admitted one."""
    available: dict[Var | Block, StmtSRef] = {}
    for sref, old in leaving.items():
        if isinstance(old, For):
            available[old.loop_var] = sref
        else:
            available[reuse.get(old, old)] = sref
    heirs = {}
    pending = [(given, admitted)]
    while pending:
        before, after = pending.pop()
        if id(after) in kept:
            continue
        key = before.loop_var if isinstance(before, For) else before
        if isinstance(key, Var | Block) and key in available:
            heirs[id(after)] = available.pop(key)
        pairs = zip(nearest_statements(before), nearest_statements(after), strict=True)
        pending += [(first, second) for (first, _), (second, _) in pairs][::-1]
    return heirs


def _parsed_mask(mask: str | int) -> ScheduleDebugMask:
    if not isinstance(mask, str | int):
        raise InvalidTypeError(f"debug_mask is a string or an integer, not {type(mask).__name__}")
    bits = 15 if mask is True or mask in ("all", -1) else 0 if mask == "none" else mask
    if isinstance(bits, str) or not 0 <= bits <= 15:
        raise InvalidValueError(
            f'debug_mask is "all", "none" or a sum of 1, 2, 4 and 8, not {mask!r}'
        )
    return ScheduleDebugMask(bits)
