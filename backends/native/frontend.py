"""Python source to LLVM IR, through Numba's bytecode analysis, type inference and lowering.

This is a custom Numba target, like the CUDA one. It knows only the intrinsics of `language`, so it
needs none of the registries, rewrites, wrappers and reference counts of `njit`, which take longer
to set up than a kernel takes to compile.
"""

from __future__ import annotations

import inspect
import linecache
import operator
import zlib
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from llvmlite import ir as llvm
from numba.core import (
    base,
    bytecode,
    byteflow,
    funcdesc,
    interpreter,
    ir,
    lowering,
    typeinfer,
    types,
    typing,
)
from numba.core.compiler import Flags
from numba.core.datamodel import models, register_default
from numba.core.errors import TypingError
from numba.core.targetconfig import ConfigStack
from numba.core.typeconv import Conversion

from ...ir.dtype import FLOAT64, INT64
from ...ir.traversal import deep_recursion
from .language import int64
from .language.arithmetic import OPERATORS
from .language.control import LOOPS, SLOTS, call_function
from .language.kinds import (
    BOOLEAN,
    I64,
    INTEGER,
    NOTHING,
    Code,
    Counter,
    Group,
    Kind,
    Number,
    Operand,
    Primitive,
    Static,
)
from .language.memory import SUBSCRIPTS

__all__ = ["translate"]

_BUILT_IN = {**OPERATORS, **SUBSCRIPTS, **LOOPS}
_NO_VALUE = NOTHING.llvm_type(None)


class _Type(types.Type):  # type: ignore[misc]
    """The Numba type of a value of the generated language."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        super().__init__(repr(kind))

    # There is one for each kind, and Numba hashes and compares types at every step.
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__

    def unify(self, context: Any, other: Any) -> Any:
        general = _general(self.kind)
        return _type_of(general) if general == _general(other.kind) else None


@register_default(_Type)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: _Type) -> None:
        super().__init__(manager, numba_type, numba_type.kind.llvm_type)


_type_of = cache(_Type)


def _general(kind: Kind) -> Kind:
    return Number(kind.dtype) if isinstance(kind, Number) else kind


@lru_cache(maxsize=4096, typed=True)
def _type_of_value(value: Any) -> _Type:
    if isinstance(value, int):
        return _type_of(BOOLEAN if isinstance(value, bool) else Number(INT64, value))
    return _type_of(Number(FLOAT64) if isinstance(value, float) else Static(value))


def _primitive_for(callee: Any) -> Primitive:
    return callee if isinstance(callee, Primitive) else _BUILT_IN.get(callee, call_function)


def _ungrouped(kinds: Iterable[Kind]) -> Iterator[Kind]:
    for kind in kinds:
        yield from _ungrouped(kind.items) if isinstance(kind, Group) else [kind]


@lru_cache(maxsize=4096)
def _result_type(callee: Any, *arguments: _Type) -> Any:
    """The callee is the type of a function, or else an operator."""
    if callee == "iternext":  # Numba takes its result apart as a pair.
        return types.Pair(_type_of(INTEGER), _type_of(BOOLEAN))
    primitive = _primitive_for(callee.kind.value if hasattr(callee, "kind") else callee)
    return _type_of(primitive.result(*_ungrouped(argument.kind for argument in arguments)))


class _TypingContext(typing.BaseContext):  # type: ignore[misc]
    def resolve_value_type(self, value: Any) -> Any:
        return _type_of_value(value)

    def resolve_getattr(self, module: Any, name: str) -> Any:
        return self.resolve_value_type(getattr(module.kind.value, name))

    def resolve_setitem(self, *arguments: Any) -> Any:
        return typing.signature(_type_of(NOTHING), *arguments)

    def can_convert(self, source: Any, target: Any) -> Any:
        return Conversion.safe if source.unify(self, target) == target else None


class _Flow(byteflow.Flow):  # type: ignore[misc]
    def _prune_phis(self, runner: Any) -> None:
        """Assign each stack slot that a block uses where its value arises, and drop the others.

        Each enclosing loop has a slot in every block, and Numba's way solves for all of them.
        """
        states = sorted(runner.finished, key=lambda state: state.pc_initial)
        sources: dict[str, list[tuple[str, Any]]] = {n: [] for each in states for n in each._phis}
        for state in states:
            for slot, value in state.outgoing_phis.items():
                sources[slot].append((value, state))
            state.outgoing_phis.clear()
        for used in (name for each in states for name in each._phis if name in each._used_regs):
            pending, seen = [used], {used}
            while pending:
                for value, state in sources[pending.pop()]:
                    if value not in sources:
                        state.outgoing_phis.update({used: value})
                    elif value not in seen:
                        seen.add(value)
                        pending.append(value)


class _Interpreter(interpreter.Interpreter):  # type: ignore[misc]
    def interpret(self, decoded: Any) -> Any:
        """Skip the work for `try`, `with`, lists, dictionaries and `*`, which we never use."""
        flow = _Flow(decoded)
        flow.run()
        self.bytecode = decoded
        self.dfa, self.cfa = byteflow.AdaptDFA(flow), byteflow.AdaptCFA(flow)
        self.scopes = [outer := ir.Scope(None, self.loc), ir.Scope(outer, self.loc)]
        self.current_block = self.current_block_offset = self.dfainfo = None
        self.syntax_blocks: list[Any] = []
        for instruction, registers in self._iter_inst():
            self._dispatch(instruction, registers)
        identity, arguments = (self.func_id, self.first_loc), (self.arg_count, self.arg_names)
        return ir.FunctionIR(self.blocks, False, *identity, self.definitions, *arguments)


def _decoded(identity: Any) -> Any:
    """Give a function's bytecode. Two thirds of Python 3.11's does nothing, and is stepped over."""
    decoded = bytecode.ByteCode(identity)
    decoded.labels = labels = frozenset(decoded.labels)
    last = None
    for each in decoded:
        is_idle = each.opname in ("CACHE", "PRECALL") and each.offset not in labels
        if last is None or not is_idle:
            last = None if each.is_jump else each  # A jump's target counts from its `next`.
        else:
            last.next = each.next
    return decoded


class _Constraints(typeinfer.ConstraintNetwork):  # type: ignore[misc]
    def propagate(self, inference: Any) -> list[Exception]:
        """Numba's own loop swaps the warning filters of the process, for every constraint."""
        errors = []
        for constraint in self.constraints:
            try:
                constraint(inference)
            except TypingError as error:  # A later round may know more.
                errors.append(error)
        return errors


class _Call:
    """The constraint on the result of a call. A primitive has no overloads or keywords."""

    def __init__(self, target: Any, callee: Any, arguments: Sequence[Any], place: Any) -> None:
        self._target, self._callee, self._arguments = target, callee, arguments
        self._place = place
        self._known: list[Any] = []

    def __call__(self, inference: Any) -> None:
        known = [each.type for each in self._arguments]
        if known != self._known and None not in known:
            self._target.add_type(_result_type(*self._callee, *known), self._place)
            self._known = known


class _Inference(typeinfer.TypeInferer):  # type: ignore[misc]
    def __init__(self, context: Any, program: Any) -> None:
        super().__init__(context, program, None)
        self.constraints = _Constraints()

    def typeof_call(self, assignment: Any, target: Any, call: Any) -> None:
        if call.kws or call.vararg:
            raise TypingError("a call takes plain arguments only", assignment.loc)
        self._constrain(target, (), (call.func, *call.args))

    def typeof_intrinsic_call(self, assignment: Any, target: Any, callee: Any, *given: Any) -> None:
        self._constrain(target, (callee,), given)

    def _constrain(self, target: Any, callee: tuple[Any, ...], arguments: Sequence[Any]) -> None:
        result, *given = (self.typevars[each.name] for each in (target, *arguments))
        self.constraints.append(_Call(result, callee, given, target.loc))

    def get_state_token(self) -> list[Any]:
        return [each.type for each in self.typevars.values()]

    def typeof_const(self, assignment: Any, target: Any, value: Any) -> None:
        self.typevars[target.name].add_type(_type_of_value(value), assignment.loc)

    def typeof_global(self, assignment: Any, target: Any, variable: Any) -> None:
        if variable.value is ir.UNDEFINED:
            raise NameError(f"`{variable.name}` is not defined at {assignment.loc.short()}")
        self.typeof_const(assignment, target, variable.value)


class _CallingConvention:
    """C's calling convention, without Numba's status code and result pointer."""

    def init_call_helper(self, builder: Any) -> None:
        return None

    def decode_arguments(self, builder: Any, argument_types: Any, function: Any) -> Any:
        return function.args

    def return_value(self, builder: Any, value: Any) -> None:
        builder.ret(value)


class _TargetContext(base.BaseContext):  # type: ignore[misc]
    call_conv = _CallingConvention()

    def subtarget(self, **options: Any) -> _TargetContext:
        return self

    def get_constant_generic(self, builder: Any, numba_type: _Type, value: Any) -> Any:
        kind = numba_type.kind
        return kind.llvm_type(value) if isinstance(kind, Number) else _NO_VALUE

    def cast(self, builder: Any, value: Any, source: Any, target: Any) -> Any:
        return value  # Only a literal ever changes its type, and it keeps its bits.

    def get_return_value(self, builder: Any, numba_type: Any, value: Any) -> Any:
        return value

    def pair_first(self, builder: Any, pair: Any, numba_type: Any) -> Any:
        return builder.extract_value(pair, 0)

    def pair_second(self, builder: Any, pair: Any, numba_type: Any) -> Any:
        return builder.extract_value(pair, 1)


class _Lowering(lowering.Lower):  # type: ignore[misc]
    """Numba's lowering of blocks and variables, with a primitive for each call and operator."""

    def __init__(self, unit: _Unit, function: Any, descriptor: Any, program: Any) -> None:
        super().__init__(unit.target_context, unit, descriptor, program)
        self._unit, self._offsets = unit, sorted(program.blocks)
        self._lowered: list[Any] = []
        self.function = function
        self.builder = llvm.IRBuilder(function.append_basic_block("entry"))
        self._code = Code(self.builder, unit.features, unit.define)

    def run(self) -> None:
        self.extract_function_arguments()
        self.builder.position_at_end(self.lower_function_body())
        self.builder.branch(self.blkmap[self.firstblk])

    def _find_singly_assigned_variable(self) -> None:
        """Keep temporaries off the stack. Only a `$phi` outlives its block."""
        targets = Tally(
            statement.target.name
            for block in self.blocks.values()
            for statement in block.body
            if isinstance(statement, ir.Assign)
        )
        temporaries = (name for name in targets if name[0] == "$" and not name.startswith("$phi"))
        self._singly_assigned_vars = {name for name in temporaries if targets[name] == 1}
        # The entry dominates every block.
        self._singly_assigned_vars |= {n for n in self.func_ir.arg_names if targets[n] == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_block(self, block: Any) -> None:
        """Skip the search for `try` blocks, and the error context and text of each statement."""
        self._lowered.append(block)
        for statement in block.body:
            self.loc = statement.loc
            if type(statement) is ir.Assign:
                name = statement.target.name
                self.storevar(self.lower_assign(self.typeof(name), statement), name)
            else:
                self.lower_inst(statement)

    def incref(self, numba_type: Any, value: Any) -> None:
        """Nothing is counted."""

    def alloca(self, name: str, numba_type: Any) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(self.context.get_value_type(numba_type), name=name)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        self._apply(operator.setitem, target, index, value)

    def lower_expr(self, result_type: Any, expr: Any) -> Any:
        match expr.op:
            case "call":
                callee = self.typeof(expr.func.name).kind.value
                is_function = _primitive_for(callee) is call_function
                return self._apply(callee, *[expr.func] * is_function, *expr.args)
            case "binop" | "inplace_binop":
                return self._apply(expr.fn, expr.lhs, expr.rhs)
            case "unary":
                return self._apply(expr.fn, expr.value)
            case "getitem":
                return self._apply(expr.fn, expr.value, expr.index)
            case "getattr":
                constant = getattr(self.typeof(expr.value.name).kind.value, expr.attr)
                return self.context.get_constant_generic(self.builder, result_type, constant)
            case "getiter":
                return self._apply(expr.op, expr.value)
            case "iternext":
                self._advise(self.typeof(expr.value.name).kind)
                return self._apply(expr.op, expr.value)
        return super().lower_expr(result_type, expr)

    def _apply(self, callee: Any, *variables: Any) -> Any:
        operands = [
            operand
            for each in variables
            for operand in self._operands(self.typeof(each.name).kind, self.loadvar(each.name))
        ]
        result = _primitive_for(callee).generate(self._code, *operands)
        return _NO_VALUE if result is None else result

    def _operands(self, kind: Kind, value: Any) -> Iterator[Operand]:
        if not isinstance(kind, Group):
            yield Operand(kind, value)
            return
        for position, item in enumerate(kind.items):
            yield from self._operands(item, self.builder.extract_value(value, position))

    def _advise(self, counter: Counter) -> None:
        """Route this loop's back edges through one block, which has its LLVM loop metadata.

        Blocks are lowered in order, so the jump into the loop has been made already.
        """
        # A long loop starts with an `EXTENDED_ARG`, which Numba makes a block of its own.
        is_long = not any(self._lowered[-2].find_exprs("getiter"))
        offset = self._offsets[len(self._lowered) - 1 - is_long]
        header, module = self.blkmap[offset], self.module
        self.blkmap[offset] = latch = self.function.append_basic_block(f"{header.name}.latch")
        advice = module.add_metadata([counter.advice])
        loop = llvm.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, advice)
        llvm.IRBuilder(latch).branch(header).set_metadata("llvm.loop", loop)


class _Unit:
    """The functions of one source, in one LLVM module. Numba's lowering takes it for a library."""

    def __init__(self, features: frozenset[str]) -> None:
        self.features = features
        self.module = llvm.Module("kernel")
        self.typing_context = _TypingContext()
        self.target_context = _TargetContext(self.typing_context, "cpu")
        self._defined: dict[tuple[Any, ...], Any] = {}

    def create_ir_module(self, name: str) -> Any:
        return self.module

    def define(self, function: Callable[..., Any], kinds: Sequence[Kind]) -> Any:
        """Give a Python function in LLVM, for arguments of these kinds."""
        key = (function, *map(_general, kinds))
        if key not in self._defined:
            signature = llvm.FunctionType(I64, [kind.llvm_type for kind in kinds])
            name = self.module.get_unique_name(f"tirjit.{function.__name__}")
            native = self._defined[key] = llvm.Function(self.module, signature, name)
            native.linkage = "internal"
            native.attributes.add("nounwind")
            # A function that is inlined is optimized twice.
            is_inlined = getattr(function, "is_inlined", False)
            native.attributes.add("alwaysinline" if is_inlined else "noinline")
            for parameter in native.args:
                if parameter.type.is_pointer and getattr(function, "is_distinct", False):
                    parameter.add_attribute("noalias")
            self._compile(function, [_type_of(kind) for kind in key[1:]], native)
        return self._defined[key]

    def _compile(self, function: Callable[..., Any], parameters: list[Any], native: Any) -> None:
        identity = bytecode.FunctionIdentity.from_function(function)
        program = _Interpreter(identity).interpret(_decoded(identity))

        inference = _Inference(self.typing_context, program)
        for position, (name, parameter) in enumerate(
            zip(program.arg_names, parameters, strict=True)
        ):
            inference.seed_argument(name, position, parameter)
        inference.seed_return(_type_of(INTEGER))
        inference.build_constraint()
        inference.propagate()
        variables, _, calls = inference.unify()

        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            program, variables, _type_of(INTEGER), calls, lambda *_, **__: native.name, 0, 0, ()
        )
        _Lowering(self, native, descriptor, program).run()


def _run(text: str) -> dict[str, Any]:
    """Run source text as a module, so that tracebacks can show its lines."""
    filename = f"<tirjit kernel {zlib.crc32(text.encode()):08x}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    namespace = {"__name__": __name__, "__package__": __package__}
    exec(compile(text, filename, "exec", dont_inherit=True), namespace)
    return namespace


@deep_recursion()
def translate(text: str, entries: Sequence[str], features: frozenset[str]) -> str:
    """Give LLVM IR that exports each of the named functions as `tirjit.<name>`.

    An entry's parameter is an int64 if it is annotated so, and otherwise points to some.
    """
    namespace, unit = _run(text), _Unit(features)
    with ConfigStack().enter(Flags()):
        for entry in entries:
            parameters = inspect.signature(namespace[entry]).parameters.values()
            kinds = [INTEGER if each.annotation in (int, int64) else SLOTS for each in parameters]
            unit.define(namespace[entry], kinds).linkage = ""
    return str(unit.module)
