"""What a value in generated source can be, and how an intrinsic is defined."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir as llvm

from ....ir.dtype import BOOL, INT64, DataType
from ...numerics import Numerics, register_type

__all__ = [
    "BOOLEAN",
    "I32",
    "I64",
    "INTEGER",
    "NOTHING",
    "POINTER",
    "Code",
    "Counter",
    "Group",
    "Kind",
    "Number",
    "Operand",
    "Pointer",
    "Primitive",
    "Static",
    "primitive",
]

I32, I64, POINTER = llvm.IntType(32), llvm.IntType(64), llvm.PointerType()


@dataclass(frozen=True)
class Number:
    """A scalar or a vector. An integer literal keeps its value, so that it can count lanes."""

    dtype: DataType
    literal: int | None = None

    @property
    def llvm_type(self) -> Any:
        return register_type(self.dtype)


@dataclass(frozen=True)
class Pointer:
    dtype: DataType
    llvm_type = POINTER


@dataclass(frozen=True)
class Static:
    """What is known while compiling: a function, a dtype, a string or a tuple."""

    value: Hashable
    llvm_type = llvm.IntType(1)


@dataclass(frozen=True)
class Counter:
    """A loop in progress, with the advice that LLVM's unroller gets for it."""

    advice: str
    llvm_type = POINTER


@dataclass(frozen=True)
class Group:
    """Several values. A call takes them as that many arguments."""

    items: tuple[Kind, ...]

    @property
    def llvm_type(self) -> Any:
        return llvm.LiteralStructType([item.llvm_type for item in self.items])


Kind = Number | Pointer | Static | Counter | Group

INTEGER, BOOLEAN, NOTHING = Number(INT64), Number(BOOL), Static(None)


class Operand(NamedTuple):
    """An LLVM value and its kind."""

    kind: Any
    raw: Any


class Code:
    """The place where a primitive puts its instructions."""

    def __init__(
        self, builder: Any, features: frozenset[str], define: Callable[[Any, Sequence[Kind]], Any]
    ) -> None:
        self.builder = builder
        self.features = features
        self.numerics = Numerics(builder, features)
        self.define = define
        """Gives the LLVM function for a Python function and the kinds of its arguments."""

    def declare(self, name: str, result: Any, *parameters: Any) -> Any:
        module = self.builder.module
        if name not in module.globals:
            signature = llvm.FunctionType(result, parameters)
            llvm.Function(module, signature, name).attributes.add("nounwind")
        return module.globals[name]

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call a C function or one of LLVM's intrinsics."""
        function = self.declare(name, result, *(argument.type for argument in arguments))
        return self.builder.call(function, arguments)

    def on_stack(self, llvm_type: Any, alignment: int = 8) -> Any:
        """Reserve memory in the entry block, which is where LLVM can turn it into registers."""
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(llvm_type)
        memory.align, memory.type = alignment, POINTER  # llvmlite gives a typed pointer.
        return memory

    def element(self, pointer: Any, index: Any, element_type: Any = I64) -> Any:
        """Give the address of an element, which a masked access may have outside the buffer."""
        return self.builder.gep(pointer, [index], source_etype=element_type)

    def pack(self, values: Sequence[Any]) -> Any:
        group = llvm.LiteralStructType([value.type for value in values])(llvm.Undefined)
        for position, value in enumerate(values):
            group = self.builder.insert_value(group, value, position)
        return group


class Primitive:
    """A function that becomes instructions at the place of its call."""

    def __init__(self, result: Callable[..., Kind], generate: Callable[..., Any]) -> None:
        self.result = result
        """Takes the kinds of the arguments."""
        self.generate = generate
        """Takes a `Code`, then an `Operand` for each argument."""

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError("generated source runs only once it is compiled")


def primitive(result: Kind | Callable[..., Kind]) -> Callable[[Callable[..., Any]], Primitive]:
    """Define a primitive, given the kind of its result or a rule for it."""
    rule = result if callable(result) else lambda *arguments: result
    return lambda generate: Primitive(rule, generate)
