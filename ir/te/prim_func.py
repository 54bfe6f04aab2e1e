"""From tensors to a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import tir
from ..arith import Analyzer, infer_block_regions
from ..error import InvalidTypeError, InvalidValueError
from ..tir import Block, BlockRealize, Buffer, IterVar, PrimExpr, PrimFunc, Stmt, Var
from ..traversal import deep_recursion, rewrite
from .reduction import Reduce
from .tensor import ComputeOp, ExternOp, Operation, PlaceholderOp, Tensor

__all__ = ["create_prim_func", "stages_of"]


@deep_recursion()
def create_prim_func(ops: Sequence[Tensor | Var], index_dtype_override: Any = None) -> PrimFunc:
    """Give a kernel whose parameters are these tensors and scalars, with a block for each stage.

    Index arithmetic is always int64, so `index_dtype_override` changes nothing.
    """
    for place, argument in enumerate(ops):
        if not isinstance(argument, Tensor | Var):
            raise InvalidTypeError(f"argument {place} must be a tensor or a variable: {argument!r}")
        if any(argument is earlier for earlier in ops[:place]):
            raise InvalidValueError(f"`{argument.name}` is listed twice among the arguments")
    arguments = [each for each in ops if isinstance(each, Tensor)]
    stages = _in_order([tensor.op for tensor in arguments])
    taken = {"root"}
    buffers: dict[Any, Buffer] = {}
    for tensor in (*arguments, *(tensor for op in stages for tensor in op.outputs)):
        if tensor.buffer in buffers:
            continue
        if isinstance(tensor.op, PlaceholderOp) and tensor not in set(arguments):
            raise InvalidValueError(f"the placeholder `{tensor.name}` is used, but is no argument")
        buffers[tensor.buffer] = tir.decl_buffer(
            tensor.shape, tensor.dtype, _free(tensor.name, taken)
        )
    renaming = buffers | {old.data: new.data for old, new in buffers.items()}
    names = {"root"}
    body = tir.sequence(_checks(stages, names), *(_statement(op, renaming, names) for op in stages))
    params: list[Any] = [buffers[each.buffer] if isinstance(each, Tensor) else each for each in ops]
    own = tuple(buffers.values())[len(arguments) :]
    root = BlockRealize((), tir.const(True), Block((), (), (), "root", body, None, own))
    return PrimFunc(tuple(params), root).with_attrs({"global_symbol": "main", "tir.noalias": True})


def stages_of(
    tensors: Sequence[Tensor], buffers: dict[Any, Buffer], names: set[str]
) -> Iterator[tuple[tuple[Buffer, ...], Stmt, bool]]:
    """Yield the stages for some tensors, for a kernel that is built a part at a time.

    Each has its outputs, its statement, and whether that checks sizes. `buffers` has the buffer of
    each tensor that exists already and `names` those of the blocks, and both grow.
    """
    for op in _in_order([each.op for each in tensors], lambda op: op.outputs[0].buffer in buffers):
        if isinstance(op, PlaceholderOp):
            raise InvalidValueError(f"the placeholder `{op.name}` is used, but is no argument")
        for each in op.outputs:
            buffers[each.buffer] = tir.decl_buffer(each.buffer.shape, each.dtype, each.name)
        used = {each.buffer: buffers[each.buffer] for each in (*op.input_tensors, *op.outputs)}
        renaming = used | {old.data: new.data for old, new in used.items()}
        statement = tir.sequence(_checks([op], names), _statement(op, renaming, names))
        yield tuple(buffers[each.buffer] for each in op.outputs), statement, bool(op.requirements)


def _free(name: str, taken: set[str]) -> str:
    free, number = name, 0
    while free in taken:
        free = f"{name}_{(number := number + 1)}"
    taken.add(free)
    return free


def _in_order(
    wanted: list[Operation], is_done: Callable[[Operation], bool] = lambda op: False
) -> list[Operation]:
    """List the operations that some depend on, each after its inputs."""
    done: dict[Operation, None] = {}
    pending = [(op, False) for op in reversed(wanted)]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            done[op] = None
        elif op not in done and not is_done(op):
            pending += [(op, True), *((each.op, False) for each in reversed(op.input_tensors))]
    return list(done)


def _checks(stages: Sequence[Operation], names: set[str]) -> Stmt | None:
    checks = [
        tir.AssertStmt(condition, tir.StringImm(message), tir.nothing())
        for op in stages
        for condition, message in op.requirements
    ]
    if not checks:
        return None
    block = Block((), (), (), _free("check_sizes", names), tir.sequence(*checks))
    return BlockRealize((), tir.const(True), block)


def _statement(op: Operation, renaming: dict[Any, Any], names: set[str]) -> Stmt | None:
    if isinstance(op, ExternOp):
        body = tir.with_fresh_definitions(tir.substitute(op.body, renaming))
        visible = [renaming[tensor.buffer] for tensor in (*op.input_tensors, *op.outputs)]

        def completed(node: Any) -> Block | None:
            if not isinstance(node, Block):
                return None
            block = node.replace(name_hint=_free(node.name_hint, names))
            return block if block.reads or block.writes else _with_regions(block, visible)

        block = rewrite(Block((), (), (), op.name, body), completed)
        return BlockRealize((), tir.const(True), block)
    if not isinstance(op, ComputeOp):
        return None
    if isinstance(op.body[0], Reduce):
        return _nest(op, range(len(op.body)), renaming, names)
    return tir.sequence(*(_nest(op, [place], renaming, names) for place in range(len(op.body))))


def _with_regions(block: Block, visible: Sequence[Buffer] = ()) -> Block:
    reads, writes = infer_block_regions(block, visible)
    return block.replace(reads=reads, writes=writes)


def _nest(op: ComputeOp, places: Sequence[int], renaming: dict[Any, Any], names: set[str]) -> Stmt:
    """Give the loops and the block that compute some of an operation's outputs."""
    reduction = op.body[0] if isinstance(op.body[0], Reduce) else None
    axes = (*op.axis, *op.reduce_axis)
    analyzer, values = Analyzer(), dict(renaming)
    loops: list[tuple[Var, PrimExpr]] = []
    iterators: list[IterVar] = []
    at_loops: dict[Var, PrimExpr] = {}
    for axis in axes:
        loop, var = (axis.var.renamed(prefix + axis.var.name) for prefix in ("", "v_"))
        loops.append(
            (loop, analyzer.simplify(tir.substitute(axis.dom.extent, renaming | at_loops)))
        )
        interval = tir.substitute(axis.dom, values)
        iterators.append(
            IterVar(tir.Range(analyzer.simplify(interval.extent)), var, axis.iter_type)
        )
        at_loops[axis.var] = tir.substitute(axis.dom.min, renaming | at_loops) + loop
        values[axis.var] = interval.min + var

    def inside(expr: PrimExpr) -> PrimExpr:
        return tir.with_fresh_definitions(tir.substitute(expr, values))

    cell = tuple(each.var for each in iterators[: len(op.axis)])
    outputs: list[Buffer] = [renaming[op.outputs[place].buffer] for place in places]
    name = _free(op.name if len(places) == len(op.body) else op.outputs[places[0]].name, names)

    def stores(results: Sequence[PrimExpr]) -> Stmt:
        pairs = zip(outputs, results, strict=True)
        return tir.sequence(*(tir.BufferStore(buffer, value, cell) for buffer, value in pairs))

    init = None
    if reduction is None:
        body = stores([inside(op.body[places[0]])])
    else:
        init = stores(list(map(inside, reduction.init or reduction.combiner.identity_element)))
        results = _combined(reduction, [buffer[cell] for buffer in outputs], inside)
        if len(results) == 1:
            body = stores(results)
        else:  # Each result may depend on all the old values.
            temporaries = [Var(f"v_{buffer.name}", buffer.dtype) for buffer in outputs]
            body = stores(temporaries)
            for temporary, result in reversed(list(zip(temporaries, results, strict=True))):
                body = tir.LetStmt(temporary, result, body)
    if init is not None and any(tir.op.is_constant(extent, 0) for _, extent in loops[len(cell) :]):
        # An init runs with the first element, so an empty reduction would leave nothing at all.
        del loops[len(cell) :], iterators[len(cell) :]
        body, init = init, None
    block = Block(tuple(iterators), (), (), name, body, init).replace(annotations=op.attrs)
    spatial = {var for var, _ in loops[: len(cell)]}
    if init is None or not any(tir.uses_any(extent, spatial) for _, extent in loops[len(cell) :]):
        return _in_loops(loops, _with_regions(block))
    # A range that depends on the element may be empty for some, so the init runs on its own.
    start = Block(tuple(iterators[: len(cell)]), (), (), _free(f"{name}_init", names), init)
    return tir.sequence(
        tir.with_fresh_definitions(_in_loops(loops[: len(cell)], _with_regions(start))),
        _in_loops(loops, _with_regions(block.replace(init=None))),
    )


def _combined(reduction: Reduce, so_far: list[PrimExpr], inside: Any) -> list[PrimExpr]:
    condition, combiner = inside(reduction.condition), reduction.combiner
    pairs = zip(reduction.source, combiner.identity_element, strict=True)
    sources = [
        tir.intrinsics.if_then_else(condition, inside(new), inside(idle)) for new, idle in pairs
    ]
    return [inside(result) for result in combiner.combine(so_far, sources)]


def _in_loops(loops: Sequence[tuple[Var, PrimExpr]], block: Block) -> Stmt:
    nest: Stmt = BlockRealize(tuple(var for var, _ in loops), tir.const(True), block)
    for var, extent in reversed(loops):
        nest = tir.For(var, tir.const(0), extent, tir.ForKind.SERIAL, nest)
    return nest
