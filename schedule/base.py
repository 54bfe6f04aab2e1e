"""What the primitives share: resolving their arguments, and the decorator that records a call.

A primitive is a method of `Schedule` that is written outside the class, in `primitives/`, as a
function of `self: ScheduleBase`. The underscored methods here are for its use.
"""

from __future__ import annotations

import functools
import numbers
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from ..ir import arith
from ..ir.arith.index_map import IndexMap, index_dtype_of
from ..ir.error import InvalidTypeError, InvalidValueError, ScheduleError
from ..ir.module import IRModule
from ..ir.tir import Buffer, IntImm, PrimExpr, PrimFunc, Var, as_expr, substitute, variables_in
from .error import Refusal
from .handles import BlockRV, Handle, LoopRV, SampleRV
from .instruction import DECISION, Instruction, InstructionKind
from .report import explained
from .sref import StmtSRef
from .state import ScheduleState

__all__ = ["BufferChoice", "IndexMapLike", "ScheduleBase", "instruction", "traced_map"]

Method = TypeVar("Method", bound=Callable[..., Any])
BufferChoice = tuple[str, int] | str | Buffer
IndexMapLike = IndexMap | Callable[..., Any]

_RENDER_LEVELS = ("detail", "fast", "none")


def instruction(method: Method) -> Method:
    """Make a method one step: it is recorded in the trace, or else it changes nothing at all.

    Where a parameter's annotation mentions `BlockRV`, a block may be given by name. A method
    called `get_*`, or with a `decision` parameter, must leave the program as it is.
    """
    kind = InstructionKind(method)

    @functools.wraps(method)
    def step(self: ScheduleBase, /, *positional: Any, **named: Any) -> Any:
        try:
            call = kind.signature.bind(*positional, **named)
        except TypeError as error:
            raise InvalidTypeError(f"`{kind.method_name}`: {error}") from None
        call.apply_defaults()
        return self._run(kind, call.arguments, lambda: method(self, *call.args, **call.kwargs))

    return cast(Method, step)


class ScheduleBase:
    """The state, the table of handles and the record of steps."""

    def __init__(
        self,
        mod: IRModule | PrimFunc,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
        debug_mode: str | int | None = None,
    ) -> None:
        """Start from a copy of a module. A bare function becomes `mod["main"]`.

        At the `error_render_level`s "fast" and "none", errors do not print the program.
        Legality is checked whatever `enable_check` says.
        """
        if error_render_level not in _RENDER_LEVELS:
            raise InvalidValueError(
                f"error_render_level is one of {_RENDER_LEVELS}, not {error_render_level!r}"
            )
        self.state = ScheduleState(
            mod, debug_mask=debug_mask, debug_mode=debug_mode, enable_check=enable_check
        )
        self._render_level = error_render_level
        self._random = random.Random()
        self.seed(seed)
        self._srefs: dict[BlockRV | LoopRV, StmtSRef] = {}
        self._samples: dict[SampleRV, PrimExpr] = {}
        self._instructions: list[Instruction] = []
        self._decisions: dict[Instruction, Any] = {}
        self._working_on: str | None = None
        self._running: dict[str, Any] | None = None

    def seed(self, seed: int | None) -> None:
        """Make later sampling repeatable. None or -1 takes a seed from the system."""
        if not isinstance(seed, numbers.Integral | None):
            raise InvalidTypeError(f"a seed is an integer or None, not {seed!r}")
        self._random.seed(None if seed is None or seed == -1 else int(seed))

    @instruction
    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        """Find a block by its name."""
        sref = self._named_block(name, func_name)
        self._record(func_name=sref.function_name)
        return self._block_handle(sref)

    get_sblock = get_block

    def _named_block(self, name: str, func_name: str | None = None) -> StmtSRef:
        func_name = self._function_name(func_name)
        blocks = self.state.blocks_of(func_name)
        if name not in blocks:
            raise Refusal(f"`{func_name}` has no block named {name!r}\n{_listed('blocks', blocks)}")
        return blocks[name]

    def _function_name(self, given: str | None = None) -> str:
        kernels = self.state.kernel_names()
        name = self._working_on if given is None else given
        if name is None and (len(kernels) == 1 or "main" in kernels):
            return "main" if "main" in kernels else kernels[0]
        if name is None:
            raise Refusal(
                "it is not clear which function is meant\n"
                f"Call `work_on`, or pass `func_name`. {_listed('PrimFuncs', kernels)}"
            )
        if name not in kernels:
            raise Refusal(f"the module has no PrimFunc {name!r}\n{_listed('PrimFuncs', kernels)}")
        return name

    # From handles to what they stand for.

    def _sref(self, handle: BlockRV | LoopRV | str) -> StmtSRef:
        """Give the sref of a block or a loop that is still in the program."""
        sref = self._location(handle)
        self.state.statement(sref)
        return sref

    def _location(self, handle: BlockRV | LoopRV | str) -> StmtSRef:
        """Give a handle's sref, even if that is a mark or has been reset."""
        if not isinstance(handle, BlockRV | LoopRV):
            raise Refusal(
                f"expected a handle on a block or a loop, but got {type(handle).__name__}\n"
                "Get one from `get_block` or `get_loops`."
            )
        if handle not in self._srefs:
            raise Refusal("the handle belongs to another schedule")
        return self._srefs[handle]

    def _block(self, handle: BlockRV | str) -> StmtSRef:
        sref = self._sref(handle)
        if not isinstance(handle, BlockRV):
            raise Refusal(f"expected a block, but got {sref}", sref)
        return sref

    def _loop(self, handle: LoopRV) -> StmtSRef:
        sref = self._sref(handle)
        if not isinstance(handle, LoopRV):
            raise Refusal(f"expected a loop, but got {sref}", sref)
        return sref

    def _expression(self, value: PrimExpr | int) -> PrimExpr:
        """Give an expression with the sampled numbers filled in."""
        if not isinstance(value, PrimExpr):
            if not isinstance(value, numbers.Integral) or not -(2**63) <= int(value) < 2**63:
                raise Refusal(f"expected a 64-bit integer or an expression, but got {value!r}")
            return as_expr(int(value))
        if isinstance(value, SampleRV) and value in self._samples:
            return self._samples[value]
        samples = [each for each in variables_in(value) if isinstance(each, SampleRV)]
        if not all(sample in self._samples for sample in samples):
            raise Refusal("the sampled value belongs to another schedule")
        if not samples:
            return value
        value = substitute(value, {sample: self._samples[sample] for sample in samples})
        return arith.simplify_index(value) if value.dtype.is_integer else value

    def _integer(self, value: PrimExpr | int) -> int:
        expression = self._expression(value)
        if not isinstance(expression, IntImm):
            raise Refusal(f"expected a constant integer, but got `{expression}`")
        return expression.value

    def _integers(self, values: Sequence[int]) -> list[int]:
        return [self._integer(value) for value in values]

    def _buffer_index(self, block: StmtSRef, verb: str, given: int | str | Buffer) -> int:
        """Find a buffer among a block's reads or writes. The trace gets the index, not the name."""
        buffers = _declared(block, verb)
        if isinstance(given, str | Buffer):
            index = next((k for k, each in enumerate(buffers) if given in (each, each.name)), None)
            if index is None:
                name = getattr(given, "name", given)
                raise Refusal(f"`{name}` is not among the {verb}s of {block}", block)
        elif not isinstance(index := given, numbers.Integral) or not 0 <= given < len(buffers):
            listed = ", ".join(f"{place} is `{each.name}`" for place, each in enumerate(buffers))
            raise Refusal(
                f"the {verb} buffer index {given!r} is out of range for {block}\n"
                + (f"Of its {verb}s, {listed}." if buffers else f"It has no {verb}s."),
                block,
            )
        # A primitive has one of these parameters.
        self._record(buffer=(verb, index), buffer_index=index, **{f"{verb}_buffer_index": index})
        return index

    def _buffer(self, block: StmtSRef, verb: str, given: int | str | Buffer) -> Buffer:
        return _declared(block, verb)[self._buffer_index(block, verb, given)]

    def _chosen_buffer(self, block: StmtSRef, choice: BufferChoice) -> tuple[str, Buffer]:
        """Give "read" or "write", and the buffer. One that is both counts as written."""
        match choice:
            case ("read" | "write" as verb, index):
                return verb, self._buffer(block, verb, index)
            case str() | Buffer():
                for verb in ("write", "read"):
                    if any(choice in (each, each.name) for each in _declared(block, verb)):
                        return verb, self._buffer(block, verb, choice)
                name = getattr(choice, "name", choice)
                raise Refusal(f"{block} neither reads nor writes a buffer `{name}`", block)
        raise Refusal(
            f'a buffer is ("read" or "write", index), a name or a Buffer, not {choice!r}', block
        )

    def _index_map(self, given: IndexMapLike, like: Sequence[PrimExpr]) -> IndexMap:
        """Give a map with an index for each of some extents or iterators, and of their type."""
        traced = traced_map(given, like)
        for index in traced.final_indices:
            if not index.dtype.is_integer or index.dtype.lanes > 1:
                raise Refusal(f"an index is an integer, but `{index}` is {index.dtype}")
        point = [Var(var.name, index_dtype_of(like)) for var in traced.initial_indices]
        # In its normal form, a map replays to the very same program from JSON and from Python.
        plain = IndexMap(tuple(point), tuple(traced.map_indices(point)))
        self._record(index_map=plain)
        return plain.replace(final_indices=[*map(self._expression, plain.final_indices)])

    # From results to handles.

    def _block_handle(self, sref: StmtSRef) -> BlockRV:
        self._srefs[handle := BlockRV()] = sref
        return handle

    def _loop_handle(self, sref: StmtSRef) -> LoopRV:
        self._srefs[handle := LoopRV()] = sref
        return handle

    def _sample_handle(self, value: PrimExpr) -> SampleRV:
        handle = SampleRV(f"v{len(self._srefs) + len(self._samples)}", value.dtype)
        self._samples[handle] = value
        return handle

    # Recording.

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo all the steps taken inside, in the program and the trace, if it ends in an error."""
        start = len(self._instructions)
        try:
            with self.state.transaction():
                yield
        except BaseException:
            while len(self._instructions) > start:
                self._decisions.pop(self._instructions.pop(), None)
            raise

    def _record(self, **arguments: Any) -> None:
        """Have the trace hold these in place of the arguments that the running step was given."""
        assert self._running is not None
        self._running.update((name, arguments[name]) for name in arguments.keys() & self._running)

    def _run(
        self, kind: InstructionKind, arguments: dict[str, Any], call: Callable[[], Any]
    ) -> Any:
        outer, recorded = self._running, None
        try:
            with self.transaction():
                for name, value in arguments.items():
                    arguments[name] = self._normalized(value, name in kind.block_names)
                self._running = recorded = dict(arguments)
                if mismatch := kind.type_mismatch(arguments):
                    raise Refusal(mismatch)
                result = call()
        except ScheduleError as error:
            # A block name that was not found has been explained already, by `get_block`.
            if outer is not None or recorded is None:
                raise
            state = self.state if self._render_level == "detail" else None
            raise explained(error, kind.method_name, state) from None
        finally:
            self._running = outer
        if outer is None:  # What a step does through other methods is part of that step.
            outputs: list[Handle] = [result] if isinstance(result, Handle) else result or []
            self._instructions.append(step := Instruction.of_call(kind, recorded, outputs))
            if recorded.get(DECISION) is not None:
                self._decisions[step] = recorded[DECISION]
        return result

    def _normalized(self, value: Any, names_blocks: bool) -> Any:
        """Look blocks up by name, and copy containers so that the trace owns what it holds."""
        if isinstance(value, str):
            return self.get_block(value) if names_blocks else value
        if isinstance(value, dict):
            return {key: self._normalized(item, False) for key, item in value.items()}
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, list | tuple | range | Iterator):
            items = [self._normalized(item, names_blocks) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        return value


def _listed(what: str, names: Iterable[str]) -> str:
    shown = [f"`{name}`" for name in sorted(names)]
    listing = ", ".join(shown[:30]) + (", ..." if len(shown) > 30 else "")
    return f"Its {what} are {listing}." if shown else f"It has no {what}."


def _declared(block: StmtSRef, verb: str) -> list[Buffer]:
    return [
        region.buffer for region in (block.block.reads if verb == "read" else block.block.writes)
    ]


def traced_map(given: IndexMapLike, like: Sequence[PrimExpr]) -> IndexMap:
    if not isinstance(given, IndexMap):
        try:
            return IndexMap.from_func(given, len(like), index_dtype=index_dtype_of(like))
        except (InvalidTypeError, InvalidValueError) as error:
            raise Refusal(str(error)) from None
    if len(given.initial_indices) != len(like):
        raise Refusal(
            f"the index map takes {len(given.initial_indices)} indices, but there are {len(like)}"
        )
    return given
