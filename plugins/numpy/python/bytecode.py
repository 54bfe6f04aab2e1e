"""From a code object to instructions over registers, which are alike for each version of Python.

Bytecode is read and not source, which may be missing or out of date. Nearly each instruction is a
call. The operand stack becomes registers: a temporary for each result, and between basic blocks
one for each depth.
"""

from __future__ import annotations

import dis
import inspect
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple

from . import primitives

__all__ = ["FUNCTION", "OPERATORS", "Constant", "Instruction", "Kind", "Operand", "decode"]

FUNCTION = ".function"
"""The register of the function that is running."""

_ARITHMETIC = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "@": "matmul", "<<": "lshift", ">>": "rshift"},
    **{"&": "and", "|": "or", "^": "xor"},
}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
OPERATORS = {
    symbol: getattr(operator, f"__{name}__")
    for symbol, name in (_ARITHMETIC | _COMPARISONS).items()
}
_BINARY = OPERATORS | {f"{key}=": getattr(operator, f"i{e}") for key, e in _ARITHMETIC.items()}
_BINARY["[]"] = operator.getitem

_IGNORED = {"RESUME", "NOP", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN", "TO_BOOL", "COPY_FREE_VARS"}
_SIMPLE: dict[str, tuple[Any, int]] = {
    "UNARY_POSITIVE": (operator.pos, 1),
    "INTRINSIC_UNARY_POSITIVE": (operator.pos, 1),
    "UNARY_NEGATIVE": (operator.neg, 1),
    "UNARY_INVERT": (operator.invert, 1),
    "UNARY_NOT": (operator.not_, 1),
    "BINARY_SUBSCR": (operator.getitem, 2),
    "GET_ITER": (iter, 1),
    "LIST_TO_TUPLE": (tuple, 1),
    "INTRINSIC_LIST_TO_TUPLE": (tuple, 1),
    "FORMAT_SIMPLE": (format, 1),
    "FORMAT_WITH_SPEC": (format, 2),
}
"""Each pops some operands, and pushes what a function gives for them."""
_BUILDERS = {
    "BUILD_TUPLE": primitives.make_tuple,
    "BUILD_LIST": primitives.make_list,
    "BUILD_SET": primitives.make_set,
    "BUILD_STRING": primitives.join_strings,
    "BUILD_SLICE": slice,
}
_ADDERS: dict[str, Any] = {
    "LIST_APPEND": list.append,
    "LIST_EXTEND": list.extend,
    "SET_ADD": set.add,
    "SET_UPDATE": set.update,
    "DICT_UPDATE": dict.update,
    "DICT_MERGE": primitives.merge_keywords,
}
_SYNTAX = {
    "LOAD_BUILD_CLASS": "a class definition",
    "DELETE_GLOBAL": "`del` of a global",
    "GET_YIELD_FROM_ITER": "`yield from`",
    "RAISE_VARARGS": "a bare `raise`",
}


class Kind(Enum):
    CALL = auto()
    """Of the first operand. The last ones go by `keywords`."""
    MOVE = auto()
    """Of each operand to its result, all at once."""
    UNPACK = auto()
    """Of a tuple."""
    YIELD = auto()
    """It ends a block, since the consumer may want no more."""
    JUMP = auto()
    BRANCH = auto()
    """To the first target if the operand is true."""
    NEXT = auto()
    """Take an iterator's item and go to the first target, or else to the second."""
    RETURN = auto()
    RAISE = auto()
    UNSUPPORTED = auto()
    """Its operand says what."""


class Constant(NamedTuple):
    value: Any


Operand = str | Constant


@dataclass(eq=False)
class Instruction:
    kind: Kind
    results: Sequence[str] = ()
    operands: Sequence[Operand] = ()
    keywords: Sequence[str] = ()
    targets: Sequence[int] = ()
    place: dis.Positions | None = None


@dataclass(frozen=True)
class _Marker:
    """A slot of the stack that holds no value."""

    hidden: str | None = None
    """The variable that an inlined comprehension has one of its own for."""


@dataclass
class _Function:
    """A function whose attributes later instructions give."""

    code: Operand
    parts: dict[int, Operand] = field(default_factory=dict)


_NULL, _NONE = _Marker(), Constant(None)
_NO_BUILTIN = Constant(object())


def decode(code: CodeType) -> list[Instruction]:
    return _Decoder(code).run()


def _guarded_by_try(code: CodeType, by_offset: dict[int, dis.Instruction]) -> set[int]:
    """Give the offsets within a `try`. A `with` or a comprehension has a handler too."""
    offsets: set[int] = set()
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        if by_offset[entry.target].opname == "PUSH_EXC_INFO":
            if by_offset[entry.target + 2].opname != "WITH_EXCEPT_START":
                offsets.update(range(entry.start, entry.end))
    return offsets


class _Decoder:
    def __init__(self, code: CodeType) -> None:
        self.code, self.raw = code, list(dis.get_instructions(code))
        self.numbers = {each.offset: number for number, each in enumerate(self.raw)}
        self.in_try = _guarded_by_try(code, {each.offset: each for each in self.raw})
        jumps = {*dis.hasjrel, *dis.hasjabs}
        self.joins = {self.numbers[each.argval] for each in self.raw if each.opcode in jumps}
        self.result: list[Instruction] = []
        self.stacks: dict[int, list[Any]] = {0: []}
        """At the start of each block, by the number of its first raw instruction."""
        self.stack: list[Any] = []
        self.keywords: Sequence[str] = ()
        self.supers: set[Operand] = set()
        """The temporaries that hold `super`."""
        self.place: dis.Positions | None = None

    def run(self) -> list[Instruction]:
        for place, name in enumerate(self.code.co_freevars):
            self._move(name, self._call(primitives.closure_cell, FUNCTION, Constant(place)))
        self._emit(Kind.JUMP, targets=[0])
        starts: dict[int, int] = {}
        while waiting := self.stacks.keys() - starts.keys():
            starts[number := min(waiting)] = len(self.result)
            self.stack = list(self.stacks[number])
            while not self._translate(number):
                if (number := number + 1) in self.joins:
                    self._leave(Kind.JUMP, (), [(number, 0)])
                    break
        for each in self.result:
            each.targets = [starts[target] for target in each.targets]
        return self.result

    def _emit(self, kind: Kind, results: Any = (), operands: Any = (), **more: Any) -> None:
        self.result.append(Instruction(kind, results, operands, place=self.place, **more))

    def _temporary(self, place: int = 0) -> str:
        return f".t{len(self.result)}_{place}"

    def _call(self, function: Any, *operands: Operand) -> str:
        return self._invoke([Constant(function), *operands])

    def _invoke(self, operands: Sequence[Operand], keywords: Sequence[str] = ()) -> str:
        self._emit(Kind.CALL, [result := self._temporary()], operands, keywords=keywords)
        return result

    def _pop(self, count: int) -> list[Any]:
        popped = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return [self._made(each) if isinstance(each, _Function) else each for each in popped]

    def _made(self, function: _Function) -> str:
        parts = (function.parts.get(flag, _NONE) for flag in (1, 2, 8))
        return self._call(primitives.make_function, FUNCTION, function.code, *parts)

    def _variable(self, name: str) -> str:
        return name + "'" * self.stack.count(_Marker(name))

    def _move(self, name: str, value: Operand) -> None:
        if name in self.stack:  # The old value is still needed, as in `a, b = b, a`.
            self._emit(Kind.MOVE, [old := self._temporary()], [name])
            self.stack = [old if each == name else each for each in self.stack]
        self._emit(Kind.MOVE, [name], [value])

    def _store(self, name: str) -> None:
        if not isinstance(value := self._pop(1)[0], _Marker):
            self._move(self._variable(name), value)

    def _leave(self, kind: Kind, operands: Any, edges: Sequence[tuple[int, int]]) -> bool:
        """End a block. Each edge has its target, and by how much the stack grows along it."""
        values = self._pop(len(self.stack))
        slots = [e if isinstance(e, _Marker) else f".s{depth}" for depth, e in enumerate(values)]
        if moves := [pair for pair in zip(slots, values, strict=True) if pair[0] != pair[1]]:
            self._emit(Kind.MOVE, *zip(*moves, strict=True))
        item = f".s{len(slots)}"
        for target, change in edges:
            self.stacks.setdefault(target, [*slots, item][: len(slots) + change])
        results = [item] if kind is Kind.NEXT else []
        operands = slots[-1:] if kind is Kind.NEXT else operands
        self._emit(kind, results, operands, targets=[target for target, _ in edges])
        return True

    def _translate(self, number: int) -> bool:
        """Translate one instruction, and tell whether it ends its block."""
        raw = self.raw[number]
        self.place = raw.positions if raw.positions and raw.positions.lineno else self.place
        name = raw.argrepr if raw.opname == "CALL_INTRINSIC_1" else raw.opname
        if raw.offset in self.in_try:
            return self._refuse("`try`")
        if "JUMP" in name or name == "FOR_ITER":
            return self._jump(name, number)
        if name in ("RETURN_VALUE", "RETURN_CONST"):
            self._emit(Kind.RETURN, (), self._pop(1) if "VALUE" in name else [Constant(raw.argval)])
            return True
        if name == "RAISE_VARARGS" and raw.arg:
            error, *cause = self._pop(raw.arg)
            self._emit(
                Kind.RAISE, (), [self._call(primitives.caused, error, *cause) if cause else error]
            )
            return True
        if name == "YIELD_VALUE":
            self._emit(Kind.MOVE, [item := self._temporary()], self._pop(1))
            self.stack.append(_NONE)
            return self._leave(Kind.YIELD, [item], [(number + 1, 0)])
        steps = self._variables, self._operations, self._containers, self._patterns, self._calls
        if name in _IGNORED or any(step(name, raw.arg or 0, raw) for step in steps):
            return False
        return self._refuse(_SYNTAX.get(name, f"this syntax ({name})"))

    def _refuse(self, syntax: str) -> bool:
        self._emit(Kind.UNSUPPORTED, (), [Constant(f"{syntax} cannot be compiled")])
        return True

    def _jump(self, name: str, number: int) -> bool:
        target, following = self.numbers[self.raw[number].argval], number + 1
        if name == "FOR_ITER":
            # From 3.12 on, the instructions at the target that pop the iterator are jumped over.
            skipped = (sys.version_info >= (3, 12)) + (sys.version_info >= (3, 13))
            return self._leave(Kind.NEXT, (), [(following, 1), (target + skipped, -1)])
        if "IF" not in name:
            return self._leave(Kind.JUMP, (), [(target, 0)])
        keeps = name.endswith("OR_POP")
        (value,) = self._pop(1)
        self.stack += [value] * keeps
        if "NONE" in name:
            test = self._call(operator.is_not if "NOT" in name else operator.is_, value, _NONE)
        else:
            self._emit(Kind.MOVE, [test := self._temporary()], [value])
        edges = [(target, 0), (following, -keeps)]
        return self._leave(Kind.BRANCH, [test], edges[::-1] if "FALSE" in name else edges)

    def _variables(self, name: str, argument: int, raw: dis.Instruction) -> bool:
        value, push, contents = raw.argval, self.stack.append, Constant("cell_contents")
        match name:
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                push(Constant(value))
            case "LOAD_ASSERTION_ERROR":
                push(Constant(AssertionError))
            case "LOAD_COMMON_CONSTANT":
                # The others test for `any` or the like, to run an inlined copy. The call is better.
                common = dis._common_constants[argument]  # type: ignore[attr-defined]
                push(
                    Constant(common)
                    if common in (AssertionError, NotImplementedError)
                    else _NO_BUILTIN
                )
            case "LOAD_FAST_AND_CLEAR":
                push(_Marker(value))
            case "STORE_FAST_LOAD_FAST":
                self._store(value[0])
                self.stack.append(self._variable(value[1]))
            case _ if name.startswith(("LOAD_FAST", "LOAD_CLOSURE")):
                self.stack += map(self._variable, [value] if isinstance(value, str) else value)
            case "STORE_FAST" | "STORE_FAST_STORE_FAST":
                for each in [value] if isinstance(value, str) else value:
                    self._store(each)
            case "DELETE_FAST":
                self._move(self._variable(value), _NONE)
            case "MAKE_CELL":
                flags, code = self.code.co_flags, self.code
                count = code.co_argcount + code.co_kwonlyargcount + (flags >> 2 & 3).bit_count()
                given = [value] if self._variable(value) in code.co_varnames[:count] else []
                self._move(self._variable(value), self._call(primitives.make_cell, *given))
            case "LOAD_DEREF":
                push(self._call(getattr, self._variable(value), contents))
            case "STORE_DEREF":
                self._call(setattr, self._variable(value), contents, *self._pop(1))
            case "DELETE_DEREF":
                self._call(setattr, self._variable(value), contents, _NONE)
            case "LOAD_GLOBAL":
                loaded = self._call(primitives.load_global, FUNCTION, Constant(value))
                self.stack += [_NULL, loaded] if argument & 1 else [loaded]
                self.supers |= {loaded} if value == "super" else set()
            case "STORE_GLOBAL":
                self._call(primitives.store_global, FUNCTION, Constant(value), *self._pop(1))
            case "IMPORT_NAME":
                push(self._call(primitives.import_name, FUNCTION, Constant(value), *self._pop(2)))
            case "IMPORT_FROM":
                push(self._call(getattr, self.stack[-1], Constant(value)))
            case "PUSH_NULL":
                push(_NULL)
            case "POP_TOP" | "POP_ITER":
                self._pop(1)
            case "COPY":
                self.stack += self._pop(1)
                push(self.stack[-argument])
            case "SWAP":
                self.stack[-1], self.stack[-argument] = self.stack[-argument], self.stack[-1]
            case _:
                return False
        return True

    def _operations(self, name: str, argument: int, raw: dis.Instruction) -> bool:
        call, pop, push, value = self._call, self._pop, self.stack.append, raw.argval
        match name:
            case _ if name in _SIMPLE:
                push(call(_SIMPLE[name][0], *pop(_SIMPLE[name][1])))
            case "BINARY_OP" | "COMPARE_OP":
                push(call(_BINARY[raw.argrepr if name == "BINARY_OP" else value], *pop(2)))
            case "IS_OP":
                push(call(operator.is_not if argument else operator.is_, *pop(2)))
            case "CONTAINS_OP":
                found = call(primitives.is_in, *pop(2))
                push(call(operator.not_, found) if argument else found)
            case "BINARY_SLICE":
                key = call(slice, *pop(2))
                push(call(operator.getitem, *pop(1), key))
            case "STORE_SUBSCR" | "STORE_SLICE":
                key = call(slice, *pop(2)) if name == "STORE_SLICE" else pop(1)[0]
                stored, container = pop(2)
                call(operator.setitem, container, key, stored)
            case "DELETE_SUBSCR":
                call(operator.delitem, *pop(2))
            case "LOAD_ATTR" | "LOAD_METHOD" | "LOAD_SPECIAL":
                label = raw.argrepr if name == "LOAD_SPECIAL" else value
                loaded = call(getattr, *pop(1), Constant(label))
                is_method = name != "LOAD_ATTR" or (sys.version_info >= (3, 12) and argument & 1)
                self.stack += [_NULL, loaded] if is_method else [loaded]
            case "LOAD_SUPER_ATTR":
                loaded = call(getattr, self._invoke(pop(3)), Constant(value))
                self.stack += [_NULL, loaded] if argument & 1 else [loaded]
            case "DELETE_ATTR":
                call(delattr, *pop(1), Constant(value))
            case "STORE_ATTR":
                stored, owner = pop(2)
                call(setattr, owner, Constant(value), stored)
            case "BEFORE_WITH":
                (manager,) = pop(1)
                push(call(getattr, manager, Constant("__exit__")))
                push(self._invoke([call(getattr, manager, Constant("__enter__"))]))
            case "FORMAT_VALUE":
                shown, *specification = pop(1 + bool(argument & 4))
                push(call(primitives.format_value, shown, Constant(argument & 3), *specification))
            case "CONVERT_VALUE":
                push(call(primitives.CONVERSIONS[argument], *pop(1)))
            case "RETURN_GENERATOR" if self.code.co_flags & inspect.CO_GENERATOR:
                push(_NONE)
            case _:
                return False
        return True

    def _containers(self, name: str, argument: int, raw: dis.Instruction) -> bool:
        call, pop, push = self._call, self._pop, self.stack.append
        match name:
            case _ if name in _BUILDERS:
                push(call(_BUILDERS[name], *pop(argument)))
            case "BUILD_MAP":
                push(call(primitives.make_dict, *pop(2 * argument)))
            case "BUILD_CONST_KEY_MAP":
                push(call(primitives.make_keyed_dict, *pop(argument + 1)))
            case _ if name in _ADDERS:
                added = pop(1)
                call(_ADDERS[name], self.stack[-argument], *added)
            case "MAP_ADD":
                added = pop(2)
                call(operator.setitem, self.stack[-argument], *added)
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                counts = [argument] if name == "UNPACK_SEQUENCE" else divmod(argument, 256)[::-1]
                items = call(primitives.unpack, *pop(1), *map(Constant, counts))
                results = [self._temporary(k) for k in range(sum(counts) + len(counts) - 1)]
                self._emit(Kind.UNPACK, results, [items])
                self.stack += reversed(results)
            case _:
                return False
        return True

    def _patterns(self, name: str, argument: int, raw: dis.Instruction) -> bool:
        match name:
            case "GET_LEN":
                found = self._call(len, self.stack[-1])
            case "MATCH_SEQUENCE" | "MATCH_MAPPING":
                test = primitives.is_sequence if "SEQUENCE" in name else primitives.is_mapping
                found = self._call(test, self._call(type, self.stack[-1]))
            case "MATCH_KEYS":
                found = self._call(primitives.match_keys, *self.stack[-2:])
            case "MATCH_CLASS":
                found = self._call(primitives.match_class, *self._pop(3), Constant(argument))
            case _:
                return False
        self.stack.append(found)
        return True

    def _implicit_arguments(self) -> list[Operand]:
        """Give those that `super()` takes from the frame that calls it."""
        contents, first = Constant("cell_contents"), self.code.co_varnames[0]
        owner = self._call(getattr, first, contents) if first in self.code.co_cellvars else first
        return [self._call(getattr, "__class__", contents), owner]

    def _calls(self, name: str, argument: int, raw: dis.Instruction) -> bool:
        pop, push = self._pop, self.stack.append
        match name:
            case "KW_NAMES":
                self.keywords = self.code.co_consts[argument]
            case "CALL" | "CALL_KW":
                keywords = pop(1)[0].value if name == "CALL_KW" else self.keywords
                operands = [each for each in pop(argument + 2) if each is not _NULL]
                is_super = isinstance(operands[0], str) and operands[0] in self.supers
                if is_super and not argument and "__class__" in self.code.co_freevars:
                    operands += self._implicit_arguments()
                push(self._invoke(operands, keywords))
                self.keywords = ()
            case "CALL_FUNCTION_EX":
                count = 4 if sys.version_info >= (3, 14) else 3 + (argument & 1)
                operands = [each for each in pop(count) if each is not _NULL]
                push(self._call(primitives.call_unpacked, *operands))
            case "MAKE_FUNCTION":
                function = _Function(*pop(1))
                for flag in (8, 4, 2, 1):
                    if argument & flag:
                        (function.parts[flag],) = pop(1)
                push(function)
            case "SET_FUNCTION_ATTRIBUTE":
                function = self.stack.pop()
                (function.parts[argument],) = pop(1)
                push(function)
            case _:
                return False
        return True
