"""Places where a block's nest can stand, and the making of such nests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ...ir import tir
from ...ir.arith import Analyzer, infer_block_regions, render
from ...ir.arith.polynomial import variable
from ...ir.arith.rendering import expression_of, render_like
from ...ir.arith.sweep import Sweep
from ...ir.dtype import INT32, INT64
from ...ir.tir import Block, BlockRealize, Buffer, For, PrimExpr, SeqStmt, Stmt, Var
from ...ir.tir.intrinsics import all_of
from ...ir.traversal import walk
from ..analysis import Access, collect_accesses
from ..analysis.iterators import analyzer_within
from ..analysis.usage import UsageFinder
from ..error import Refusal
from ..sref import StmtSRef
from ..state import ScheduleState
from .loop_kinds import require_loop_kinds
from .rebinding import loop_nest

__all__ = [
    "Level",
    "Scope",
    "box_nest",
    "loops_in",
    "nest_of",
    "path_loops",
    "rebuilt",
    "replace_keeping_handles",
    "require_fixed_range",
    "require_loop_of",
    "require_perfect_nest",
    "with_regions",
]


def require_loop_of(block: StmtSRef, loop: StmtSRef) -> None:
    if loop not in block.loops():
        raise Refusal(f"{loop} is not one of the loops of {block}", loop)


def require_fixed_range(loop: StmtSRef) -> None:
    if tir.reads_memory(loop.loop.range):
        raise Refusal(f"the range of {loop} depends on data", loop)


def require_perfect_nest(loops: Sequence[StmtSRef], advice: str) -> None:
    for outer, inner in pairwise(loops):
        if outer.loop.body is not inner.loop:
            raise Refusal(f"{outer} holds more than just {inner}\n{advice}", outer)


def path_loops(statements: Sequence[Stmt], what: object) -> list[For]:
    """Give the loops on the way to a place. Nothing else may decide whether it is reached."""
    for statement in statements:
        if not isinstance(statement, For | SeqStmt):
            kind = type(statement).__name__
            raise Refusal(f"{what} is inside a {kind}\nChoose a loop inside that too.", statement)
    return [statement for statement in statements if isinstance(statement, For)]


def replace_keeping_handles(
    state: ScheduleState, sref: StmtSRef, new: Stmt, renamed: Mapping[Block, Block] = {}
) -> None:
    """Replace a statement if its loop kinds stay valid. Rebuilt blocks keep handles by name."""
    require_loop_kinds(state, sref, new)

    def is_new(node: object) -> bool:
        return isinstance(node, Stmt) and state.get_sref(node) is None

    named = state.blocks_of(sref.function_name)
    blocks = [node for node in walk(new, is_new) if isinstance(node, Block) and is_new(node)]
    reuse = {named[each.name_hint].block: each for each in blocks if each.name_hint in named}
    assert isinstance(new, For | Block | BlockRealize)
    state.replace(sref, new, {**reuse, **renamed})


def loops_in(statements: Iterable[Stmt]) -> dict[Var, tir.Range]:
    return {each.loop_var: each.range for each in statements if isinstance(each, For)}


def with_regions(block: Block) -> Block:
    """Give a block that declares what it really reads and writes."""
    reads, writes = infer_block_regions(block)
    return block.replace(reads=reads, writes=writes)


def rebuilt(chain: Sequence[Stmt], new: Stmt) -> Stmt:
    """Give the first of a chain of nested statements, with `new` in the place of the last."""
    for place in reversed(range(len(chain) - 1)):
        outer, old = chain[place], chain[place + 1]
        if isinstance(outer, SeqStmt):
            new = tir.sequence(*(new if each is old else each for each in outer.seq))
        elif not (isinstance(outer, For) and tir.is_nothing(new)):
            names = [name for name in outer.structure if getattr(outer, name) is old]
            new = outer.replace(**{names[0]: new})
    return new


@dataclass(frozen=True)
class Level:
    """A body, seen as a list of statements, one of which leads to a block of interest."""

    chain: Sequence[Stmt]
    """From the function's body down to the block's `BlockRealize`."""
    depth: int
    """Where in the chain the body is."""

    @property
    def above(self) -> Sequence[Stmt]:
        return self.chain[: self.depth]

    @property
    def children(self) -> tuple[Stmt, ...]:
        return tir.statements_of(self.chain[self.depth])

    @property
    def below(self) -> Sequence[Stmt]:
        """The chain from the child that leads to the block."""
        return self.chain[self.depth + isinstance(self.chain[self.depth], SeqStmt) :]

    @property
    def realize(self) -> BlockRealize:
        realize = self.chain[-1]
        assert isinstance(realize, BlockRealize)
        return realize

    @property
    def place(self) -> int:
        return self.children.index(self.below[0])

    @property
    def shared(self) -> list[Var]:
        """The loops around the body."""
        return list(loops_in(self.above))

    def replaced(self, *statements: Stmt) -> list[Stmt]:
        """Give the children, with some statements in place of the one that leads to the block."""
        children, place = self.children, self.place
        return [*children[:place], *statements, *children[place + 1 :]]


class Scope:
    """The surroundings of a block, up to and including the block that holds it."""

    def __init__(self, state: ScheduleState, block: StmtSRef) -> None:
        self.state, self.block = state, block
        if (root := block.scope_root()) is None:
            raise Refusal(f"{block} is the root block\nChoose a block inside it.", block)
        self.root = root
        self.chain = state.enclosing(block)
        self.depth = self.chain.index(root.block)
        self.usage = UsageFinder(self.chain)

    def levels(self) -> Iterator[Level]:
        """Yield the bodies around the block within its scope, outermost first."""
        for depth in range(self.depth + 1, len(self.chain)):
            if not isinstance(self.chain[depth - 1], SeqStmt):
                yield Level(self.chain, depth)

    def level_of(self, sref: StmtSRef) -> Level:
        """Give the body in which a loop or a block of the scope is one of the statements."""
        chain = self.state.enclosing(sref)
        if isinstance(sref.stmt, For):
            chain.append(sref.stmt)
        return Level(chain, len(chain) - 1 - isinstance(chain[-2], SeqStmt))

    def users(self, memory: Iterable[Var]) -> list[Stmt]:
        """List the blocks and bare statements of the scope that touch some memory."""
        parts = [part for part in (self.root.block.init, self.root.block.body) if part is not None]
        wanted = set(memory)
        return [user for part in parts for user in self.usage.users(part, wanted)]

    def allocates(self, data: Var) -> bool:
        return any(buffer.data is data for buffer in self.root.block.alloc_buffers)

    def require_allocatable(self, buffers: Iterable[Buffer]) -> None:
        """Refuse new buffers whose shapes cannot be worked out at the scope's root."""
        path = self.chain[self.depth + 1 :]
        local = {*loops_in(path), *(each.var for each in path if isinstance(each, tir.LetStmt))}
        for buffer in buffers:
            if any(tir.uses_any(size, local) or tir.reads_memory(size) for size in buffer.shape):
                raise Refusal(
                    f"the shape of `{buffer.name}` is not known in {self.root}, which allocates it",
                    self.block,
                )

    def analyzer(self, enclosing: Iterable[Stmt]) -> Analyzer:
        """Give an analyzer that keeps the iterators of outer blocks as they are."""
        return analyzer_within(self.state.function(self.block), enclosing)

    def accesses(self, statement: Stmt, enclosing: Sequence[Stmt]) -> list[Access]:
        """List the accesses of a statement, which need not be in the program yet."""
        if isinstance(enclosing[-1], tir.IfThenElse):  # Nothing tells which branch it would be on.
            enclosing = enclosing[:-1]
        return collect_accesses(statement, [self.state.function(self.block), *enclosing])

    def commit(
        self,
        level: Level,
        children: Iterable[Stmt | None],
        allocated: Sequence[Buffer] = (),
        freed: Sequence[Buffer] = (),
    ) -> None:
        """Give a level new statements. A rebuilt block keeps its handle by keeping its name."""
        root = rebuilt(level.chain[self.depth : level.depth + 1], tir.sequence(*children))
        assert isinstance(root, Block)
        kept = [buffer for buffer in root.alloc_buffers if buffer not in freed]
        root = root.replace(alloc_buffers=(*kept, *allocated))
        replace_keeping_handles(self.state, self.root, root)


def box_nest(
    name: str, extents: Mapping[Var, PrimExpr], body: Stmt, stem: str, where: PrimExpr | None = None
) -> Stmt:
    """Give loops `<stem>0`, `<stem>1`, ... around a new block that has these spatial iterators."""
    axes = [tir.IterVar(tir.Range(size), var, tir.IterVar.DataPar) for var, size in extents.items()]
    loops = [var.renamed(f"{stem}{place}") for place, var in enumerate(extents)]
    block = with_regions(Block(tuple(axes), (), (), name, body))
    realize = BlockRealize(tuple(loops), all_of() if where is None else where, block)
    return loop_nest(dict(zip(loops, extents.values(), strict=True)), realize)


def nest_of(block: Block, instances: Sweep, *, unit_loops: bool) -> Stmt:
    """Give loops `ax0`, `ax1`, ... that run a block once at each point of a sweep.

    With `unit_loops`, an iterator that takes only one value gets a loop all the same.
    """
    loops: list[tuple[Var, PrimExpr]] = []
    names: dict[Var, Var] = {}

    def add_loop(like: Var, extent: PrimExpr) -> Var:
        loops.append((var := Var(f"ax{len(loops)}", like.dtype), tir.op.cast(extent, like.dtype)))
        return var

    def typed(extent: PrimExpr, iterator: Var) -> Var:
        wide = extent.dtype is INT64 or iterator.dtype is not INT32
        return Var("", INT64 if wide else INT32)

    values, extents = [], instances.loops
    for iterator, index in zip(block.iter_vars, instances.indices, strict=True):
        own = [var for var in extents if var in index.variables]
        for var in own:
            if var not in names:
                extent = extents[var].extent
                names[var] = add_loop(typed(extent, iterator.var), extent)
        if unit_loops and not own:
            one = tir.const(1)
            index += variable(add_loop(typed(one, iterator.var), one))
        values.append(index)
    for var in [var for var in extents if var not in names]:
        names[var] = add_loop(var, extents[var].extent)

    plain = Analyzer()
    for var, name in names.items():
        plain.bind(var, name)
    bindings = []
    for iterator, value in zip(block.iter_vars, values, strict=True):
        value = plain.polynomial(expression_of(value)) if names else value
        bindings.append(tir.op.cast(render_like(value, iterator.var), iterator.dtype))
    guards = [_renamed(plain, condition, names) for condition in instances.conditions()]
    realize = BlockRealize(tuple(bindings), all_of(*guards), block, span=block.span)
    return loop_nest(dict(loops), realize, block.span)


def _renamed(analyzer: Analyzer, condition: PrimExpr, names: dict[Var, Var]) -> PrimExpr:
    """Rename the variables of a condition, without the casts that substituting would leave."""
    if not (isinstance(condition, tir.Comparison) and condition.a.dtype in (INT32, INT64)):
        return tir.substitute(condition, names)
    sides = [analyzer.polynomial(side) for side in (condition.a, condition.b)]
    wide = any(expression_of(side).dtype is INT64 for side in sides)
    left, right = (render(side, INT64 if wide else INT32) for side in sides)
    return type(condition)(left, right)
