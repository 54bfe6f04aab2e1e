"""LLVM values with Python's operators, so that an algorithm reads as its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir as llvm

from ...ir.dtype import BOOL, INT32, DataType

__all__ = [
    "Emitter",
    "Operand",
    "Value",
    "by_register",
    "concatenate",
    "if_any",
    "register_type",
    "shared",
]

Operand: TypeAlias = "Value | float"


def register_type(dtype: DataType) -> Any:
    """Give the type that holds a value in registers. The 16-bit floats are held as float32."""
    if dtype.is_float:
        element = llvm.DoubleType() if dtype.bits == 64 else llvm.FloatType()
    else:
        element = llvm.IntType(dtype.bits)
    return element if dtype.lanes == 1 else llvm.VectorType(element, dtype.lanes)


@dataclass(frozen=True)
class Emitter:
    """Where instructions go, and the features of the CPU that will run them."""

    builder: Any
    features: frozenset[str]

    def constant(self, dtype: DataType, number: float) -> Value:
        exact = float(number) if dtype.is_float else dtype.wrap(int(number))
        constant = llvm.Constant(register_type(dtype.element), exact)
        if dtype.lanes > 1:
            constant = llvm.Constant(register_type(dtype), constant)
        return Value(self, dtype, constant)

    def vector(self, element: DataType, numbers: Sequence[float]) -> Value:
        dtype = element.with_lanes(len(numbers))
        return Value(self, dtype, llvm.Constant(register_type(dtype), list(numbers)))

    def call(self, name: str, dtype: DataType, *operands: Value) -> Value:
        """Call a function that has no effects, declaring it on first use."""
        module = self.builder.module
        function = module.globals.get(name)
        if function is None:
            function = llvm.Function(module, _signature(dtype, operands), name)
            function.attributes.add("nounwind")
            function.attributes.add("readnone")
        return Value(self, dtype, self.builder.call(function, [each.raw for each in operands]))


def _signature(result: DataType, operands: Sequence[Value]) -> Any:
    return llvm.FunctionType(register_type(result), [each.raw.type for each in operands])


def _arithmetic(
    signed: str, unsigned: str, floating: str = "", reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    def operate(self: Value, other: Operand) -> Value:
        name = floating if self.dtype.is_float else signed if self.dtype.is_signed else unsigned
        operands = (self.raw, self.like(other).raw)
        return self.holding(getattr(self.builder, name)(*operands[:: -1 if reflected else 1]))

    return operate


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        if self.dtype.is_float:
            build = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            build = self.builder.icmp_signed if self.dtype.is_signed else self.builder.icmp_unsigned
        return self.holding(build(symbol, self.raw, self.like(other).raw), BOOL)

    return compare


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector in registers.

    Each operator is one LLVM instruction, undefined where that is: integer `/` and `%` truncate
    and may trap. Floats never contract, so that an algorithm can rely on each rounding. A Python
    number takes the type of the other operand.
    """

    emitter: Emitter
    dtype: DataType
    raw: Any

    __add__ = __radd__ = _arithmetic("add", "add", "fadd")
    __sub__ = _arithmetic("sub", "sub", "fsub")
    __rsub__ = _arithmetic("sub", "sub", "fsub", reflected=True)
    __mul__ = __rmul__ = _arithmetic("mul", "mul", "fmul")
    __truediv__ = _arithmetic("sdiv", "udiv", "fdiv")
    __rtruediv__ = _arithmetic("sdiv", "udiv", "fdiv", reflected=True)
    __mod__ = _arithmetic("srem", "urem", "frem")
    __and__ = _arithmetic("and_", "and_")
    __or__ = _arithmetic("or_", "or_")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rshift__ = _arithmetic("ashr", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __neg__(self) -> Value:
        return self.holding(self.builder.fneg(self.raw)) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    @property
    def builder(self) -> Any:
        return self.emitter.builder

    def has(self, feature: str) -> bool:
        return feature in self.emitter.features

    def holding(self, raw: Any, element: DataType | None = None) -> Value:
        """Wrap an LLVM value that has as many lanes as this one."""
        return Value(self.emitter, (element or self.dtype).with_lanes(self.dtype.lanes), raw)

    def like(self, other: Operand) -> Value:
        """Give a number as a constant of this type, or a value as it is."""
        return other if isinstance(other, Value) else self.emitter.constant(self.dtype, other)

    def where(self, condition: Value, other: Operand) -> Value:
        """Give this value in the lanes where the condition holds, and `other` in the rest."""
        return self.holding(self.builder.select(condition.raw, self.raw, self.like(other).raw))

    def unless(self, condition: Value, other: Operand) -> Value:
        """Give `other` in the lanes where the condition holds, and this value in the rest."""
        return self.like(other).where(condition, self)

    def at_least(self, bound: Operand) -> Value:
        """Clamp from below in one instruction. A NaN in this value stays."""
        return self.unless(self < bound, bound)

    def at_most(self, bound: Operand) -> Value:
        """Clamp from above in one instruction. A NaN in this value stays."""
        return self.unless(self > bound, bound)

    def is_nan(self) -> Value:
        return self.differs(self)

    def is_constant(self) -> Value:
        """Give a scalar that LLVM folds to true if it comes to know this value, else to false."""
        return self.emitter.call(f"llvm.is.constant.{self._suffix}", BOOL, self)

    @property
    def _suffix(self) -> str:
        element = f"{'f' if self.dtype.is_float else 'i'}{self.dtype.bits}"
        return element if self.dtype.lanes == 1 else f"v{self.dtype.lanes}{element}"

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """Call an LLVM intrinsic whose result has this type."""
        operands = (self, *map(self.like, others))
        return self.emitter.call(f"llvm.{name}.{self._suffix}", self.dtype, *operands)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """Give `self * factor + addend`, rounded once if the CPU can and twice if not."""
        return self.intrinsic("fma", factor, addend) if self.has("fma") else self * factor + addend

    def patched(self, rare: Value, slow: Callable[[], Value]) -> Value:
        """Like `unless`, but compute the other value only if some lane needs it. See `if_any`."""
        return if_any(rare, lambda: [self.unless(rare, slow())], lambda: [self])[0]

    def view(self, element: DataType) -> Value:
        """Read the bits as another type of the same width."""
        target = register_type(element.with_lanes(self.dtype.lanes))
        return self.holding(self.builder.bitcast(self.raw, target), element)

    @property
    def bits(self) -> Value:
        return self.view(DataType(f"int{self.dtype.bits}"))

    def to(self, element: DataType) -> Value:
        """Convert in one instruction. A float that an integer type cannot hold gives poison."""
        source, widens = self.dtype, element.bits > self.dtype.bits
        if source.is_float == element.is_float and source.bits == element.bits:
            return self.holding(self.raw, element)
        if source.is_float and element.is_float:
            name = "fpext" if widens else "fptrunc"
        elif source.is_float:
            name = "fptosi" if element.is_signed else "fptoui"
        elif element.is_float:
            name = "sitofp" if source.is_signed else "uitofp"
        else:
            name = "trunc" if not widens else "sext" if source.is_signed else "zext"
        target = register_type(element.with_lanes(source.lanes))
        return self.holding(getattr(self.builder, name)(self.raw, target), element)

    def any(self) -> Value:
        """Tell whether a condition holds in some lane."""
        if self.dtype.lanes == 1:
            return self
        return self.emitter.call(f"llvm.vector.reduce.or.{self._suffix}", BOOL, self)

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes of this vector, followed by those of another of the same type."""
        mask = self.emitter.vector(INT32, lanes)
        picked = self.builder.shuffle_vector(self.raw, (other or self).raw, mask.raw)
        return Value(self.emitter, self.dtype.with_lanes(len(lanes)), picked)

    def broadcast(self, lanes: int) -> Value:
        """Give this scalar in every lane."""
        empty = self.emitter.vector(self.dtype, [0] * lanes)
        first = self.builder.insert_element(
            empty.raw, self.raw, self.emitter.constant(INT32, 0).raw
        )
        return empty.holding(first).shuffle([0] * lanes)

    def first_lane(self) -> Value:
        lane = self.builder.extract_element(self.raw, self.emitter.constant(INT32, 0).raw)
        return Value(self.emitter, self.dtype.element, lane)

    def resized(self, lanes: int, start: int = 0) -> Value:
        """Take consecutive lanes of a vector, repeating its last if it has too few."""
        if (lanes, start) == (self.dtype.lanes, 0):
            return self
        return self.shuffle([min(start + lane, self.dtype.lanes - 1) for lane in range(lanes)])


def concatenate(parts: Sequence[Value]) -> Value:
    """Join vectors end to end."""
    if len(parts) == 1:
        return parts[0]
    middle = (len(parts) + 1) // 2
    front, back = concatenate(parts[:middle]), concatenate(parts[middle:])
    lanes = range(front.dtype.lanes + back.dtype.lanes)
    return front.shuffle(lanes, back.resized(front.dtype.lanes))


def by_register(bits: int, build: Callable[..., Value], *operands: Value) -> Value:
    """Apply an instruction that takes registers of so many bits to values of any length."""
    lanes, step = operands[0].dtype.lanes, bits // operands[0].dtype.bits
    if lanes == 1:
        return build(*(each.broadcast(step) for each in operands)).first_lane()
    starts = range(0, lanes, step)
    parts = [build(*(each.resized(step, start) for each in operands)) for start in starts]
    return concatenate(parts).resized(lanes)


def if_any(
    rare: Value, slow: Callable[[], Sequence[Value]], fast: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Give `slow()` if a condition holds in some lane, else `fast()`. Use it inside `shared`.

    Both ways must agree in the other lanes, or a result would depend on its neighbours.
    """
    builder, ways = rare.builder, []
    with builder.if_else(rare.any().raw, likely=False) as branches:
        for branch, build in zip(branches, (slow, fast), strict=True):
            with branch:
                ways.append((build(), builder.block))
    merged = [each.holding(builder.phi(each.raw.type)) for each in ways[0][0]]
    for values, block in ways:
        for phi, value in zip(merged, values, strict=True):
            phi.raw.add_incoming(value.raw, block)
    return merged


def shared(
    name: str, build: Callable[..., Value], *operands: Value, result: DataType | None = None
) -> Value:
    """Give `build(*operands)`, building it once per module, as a function that may branch.

    LLVM inlines the function again, much faster than Python could repeat it. The result has the
    first operand's type by default.
    """
    emitter, dtype = operands[0].emitter, result or operands[0].dtype
    symbol, module = f"tirjit.{name}.{operands[0].dtype}.{dtype}", emitter.builder.module
    if symbol not in module.globals:
        function = llvm.Function(module, _signature(dtype, operands), symbol)
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        inside = Emitter(llvm.IRBuilder(function.append_basic_block()), emitter.features)
        pairs = zip(operands, function.args, strict=True)
        inside.builder.ret(build(*(Value(inside, each.dtype, raw) for each, raw in pairs)).raw)
    return emitter.call(symbol, dtype, *operands)
