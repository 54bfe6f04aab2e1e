"""The rules for expressions, buffers and accesses."""

from collections.abc import Iterable

from .. import tir
from ..dtype import BOOL, HANDLE, DataType
from ..expr import GlobalVar
from ..module import IRModule
from ..node import Node
from ..tir.intrinsics import INTRINSICS, Typing, is_call
from ..traversal import walk
from ..type import PrimType
from .scopes import Scopes

__all__ = ["ExpressionVerifier", "declared_result"]


def _is_number(dtype: DataType) -> bool:
    return dtype.is_integer or dtype.is_float or dtype.is_bool


def declared_result(function: tir.PrimFunc) -> DataType | None:
    declared = function.ret_type
    return declared.dtype if isinstance(declared, PrimType) and declared.dtype != "void" else None


def _result(function: tir.PrimFunc) -> DataType | None:
    returns = (node for node in walk(function.body) if isinstance(node, tir.Call))
    dtypes = (call.dtype for call in returns if is_call(call, "ret"))
    return declared_result(function) or next(dtypes, None)


class ExpressionVerifier(Scopes):
    def __init__(self, module: IRModule, function_name: str) -> None:
        super().__init__(function_name)
        self._module = module
        self.result: DataType | None = None
        """What the function returns: as declared, or else as its first `ret` has it."""

    def expression(self, expr: tir.PrimExpr, owner: Node) -> None:
        match expr:
            case tir.Var():
                if expr not in self.visible:
                    self.fail(owner, f"the variable `{expr.name}` is not defined here")
            case tir.IntImm() | tir.FloatImm() | tir.StringImm():
                pass
            case tir.BinaryExpr():
                self.expression(expr.a, expr)
                self.expression(expr.b, expr)
                self._binary(expr)
            case tir.BufferLoad():
                self.access(expr)
            case tir.Cast():
                self.expression(expr.value, expr)
                source, target = expr.value.dtype, expr.dtype
                if not (_is_number(source) and _is_number(target) and source.lanes == target.lanes):
                    self.fail(expr, f"{source} cannot be cast to {target}")
            case tir.Not():
                self.condition(expr.a, expr, expr.dtype.lanes)
            case tir.Select():
                self._choice(expr, expr.condition, expr.true_value, expr.false_value)
            case tir.Ramp():
                self._vector_of(expr, expr.base, expr.stride)
            case tir.Broadcast():
                self._vector_of(expr, expr.value)
            case tir.Shuffle():
                self._shuffle(expr)
            case tir.Let():
                self._let(expr)
            case tir.Call():
                self._call(expr)
            case _:
                self.fail(owner, f"a {type(expr).__name__} stands where an expression belongs")

    def typed(self, expr: tir.PrimExpr, dtype: DataType, owner: Node, role: str) -> None:
        self.expression(expr, owner)
        if expr.dtype is not dtype:
            self.fail(owner, f"{role} is {expr.dtype}, but must be {dtype}")

    def integers(self, exprs: Iterable[tir.PrimExpr], owner: Node, role: str) -> None:
        for expr in exprs:
            self.expression(expr, owner)
            if not expr.dtype.is_integer or expr.dtype.lanes > 1:
                self.fail(owner, f"{role} is {expr.dtype}, but must be a scalar integer")

    def condition(self, expr: tir.PrimExpr, owner: Node, lanes: int = 1) -> None:
        """A scalar condition may govern all the lanes of a vector."""
        wanted = BOOL if getattr(expr, "dtype", None) is BOOL else BOOL.with_lanes(lanes)
        self.typed(expr, wanted, owner, "the condition")

    def extents(self, extents: Iterable[tir.PrimExpr], owner: Node, name: str) -> None:
        self.integers(extents, owner, f"an extent of `{name}`")
        for extent in extents:
            if isinstance(extent, tir.IntImm) and extent.value < 0:
                self.fail(owner, f"`{name}` has the negative extent {extent.value}")

    def description(self, buffer: tir.Buffer, owner: Node) -> None:
        name = buffer.name
        if not _is_number(buffer.dtype):
            self.fail(owner, f"`{name}` cannot hold elements of type {buffer.dtype}")
        if buffer.data not in self.visible:
            self.fail(owner, f"the buffer `{name}` is not defined here")
        if buffer.data.dtype is not HANDLE:
            self.fail(owner, f"the data of `{name}` is {buffer.data.dtype}, not a pointer")
        if len(buffer.strides) not in (0, buffer.ndim):
            count = len(buffer.strides)
            self.fail(owner, f"`{name}` has {buffer.ndim} dimension(s), but {count} stride(s)")
        self.extents(buffer.shape, owner, name)
        self.integers(buffer.strides, owner, f"a stride of `{name}`")
        self.integers([buffer.elem_offset], owner, f"the offset of `{name}`")

    def use(self, buffer: tir.Buffer, rank: int, owner: Node) -> None:
        """A buffer needs no declaration if all that describes it is defined."""
        if not isinstance(buffer, tir.Buffer):
            self.fail(owner, f"a {type(buffer).__name__} stands where a buffer belongs")
        if buffer not in self.visible:
            self.description(buffer, owner)
        if rank != buffer.ndim:
            cause = f"`{buffer.name}` has {buffer.ndim} dimension(s), but is indexed in {rank}"
            self.fail(owner, cause)

    def access(self, access: tir.BufferLoad | tir.BufferStore) -> None:
        buffer, lanes = access.buffer, 1
        self.use(buffer, len(access.indices), access)
        for index in access.indices:
            self.expression(index, access)
            dtype = index.dtype
            if not dtype.is_integer:
                self.fail(access, f"an index of `{buffer.name}` is {dtype}, not an integer")
            if dtype.lanes > 1 and lanes not in (1, dtype.lanes):
                cause = f"the indices of `{buffer.name}` have {lanes} and {dtype.lanes} lanes"
                self.fail(access, cause)
            lanes = max(lanes, dtype.lanes)
        if access.predicate is not None:
            self.condition(access.predicate, access, lanes * buffer.dtype.lanes)

    def _binary(self, expr: tir.BinaryExpr) -> None:
        left, right, kind = expr.a.dtype, expr.b.dtype, type(expr).__name__
        if left is not right:
            self.fail(expr, f"the operands of {kind} are {left} and {right}", "Cast one of them.")
        if not (left.is_bool if isinstance(expr, tir.And | tir.Or) else _is_number(left)):
            self.fail(expr, f"{kind} cannot take operands of type {left}")

    def _choice(self, choice: tir.PrimExpr, *operands: tir.PrimExpr) -> None:
        self.condition(operands[0], choice, choice.dtype.lanes)
        for value in operands[1:]:
            self.typed(value, choice.dtype, choice, "one of the alternatives")

    def _vector_of(self, vector: tir.Ramp | tir.Broadcast, *scalars: tir.PrimExpr) -> None:
        kind = type(vector).__name__
        if vector.lanes < 2 or not _is_number(vector.dtype):
            self.fail(vector, f"a {kind} is two or more numbers, not {vector.dtype}")
        for scalar in scalars:
            self.typed(scalar, vector.dtype.element, vector, f"an operand of {kind}")

    def _shuffle(self, shuffle: tir.Shuffle) -> None:
        for vector in shuffle.vectors:
            dtype = shuffle.dtype.with_lanes(vector.dtype.lanes)
            self.typed(vector, dtype, shuffle, "a shuffled vector")
        lanes = sum(vector.dtype.lanes for vector in shuffle.vectors)
        if not all(isinstance(i, tir.IntImm) and 0 <= i.value < lanes for i in shuffle.indices):
            self.fail(shuffle, f"the indices of this shuffle must be constants below {lanes}")

    def _let(self, let: tir.Let) -> None:
        # Expressions are shared and copied freely, so one `Let` may appear many times.
        variable = let.var
        self.typed(let.value, variable.dtype, let, f"the value of `{variable.name}`")
        if variable in self.visible:
            self.fail(let, f"`{variable.name}` is defined twice")
        with self.scope():
            self.visible[variable] = None
            self.expression(let.body, let)

    def _call(self, call: tir.Call) -> None:
        if isinstance(call.op, GlobalVar):
            self.function_call(call, call.op.name_hint, is_result_used=True)
            return
        name = call.intrinsic or type(call.op).__name__
        if name not in INTRINSICS:
            self.fail(call, f"there is no intrinsic `{name}`")
        arity, typing, _ = INTRINSICS[name]
        if arity not in (None, len(call.args)):
            self.fail(call, f"`{name}` takes {arity} argument(s), not {len(call.args)}")
        if name == "if_then_else":
            self._choice(call, *call.args)
            return
        for argument in call.args:
            self.expression(argument, call)
        if not (_fits_special(call) if typing is Typing.SPECIAL else _fits(call, typing)):
            given = ", ".join(argument.dtype for argument in call.args)
            self.fail(call, f"`{name}` cannot take ({given}) and give {call.dtype}")
        if name == "ret":
            self.result = self.result or call.dtype
            if call.dtype is not self.result:
                self.fail(call, f"the function returns {self.result}, but this is {call.dtype}")

    def function_call(self, call: tir.Call, name: str, *, is_result_used: bool) -> None:
        if name not in self._module or not isinstance(callee := self._module[name], tir.PrimFunc):
            advice = "Build the module that holds both functions."
            self.fail(call, f"the callee `{name}` is not a PrimFunc of the module", advice)
        if len(call.args) != len(callee.params):
            self.fail(
                call, f"`{name}` takes {len(callee.params)} argument(s), not {len(call.args)}"
            )
        for param, argument in zip(callee.params, call.args, strict=True):
            self.expression(argument, call)
            wanted, given = param.dtype, argument.dtype
            widens = wanted.lanes == given.lanes and given.is_integer and _is_number(wanted)
            if not (widens or (wanted.kind, wanted.lanes) == (given.kind, given.lanes)):
                self.fail(call, f"`{param.name}` of `{name}` is {wanted}, but is given {given}")
        if is_result_used and (result := _result(callee)) is not call.dtype:
            self.fail(call, f"`{name}` returns {result or 'nothing'}, not {call.dtype}")


def _fits(call: tir.Call, typing: Typing) -> bool:
    dtype = call.args[0].dtype
    if any(argument.dtype is not dtype for argument in call.args):
        return False
    if typing is Typing.WORD:
        return dtype.element == "int32" and call.dtype is dtype
    if typing is Typing.INTEGER:
        return (dtype.is_integer or dtype.is_bool) and call.dtype is dtype
    result = BOOL.with_lanes(dtype.lanes) if typing is Typing.FLOAT_TEST else dtype
    return dtype.is_float and call.dtype is result


def _fits_special(call: tir.Call) -> bool:
    def are_indices(*exprs: tir.PrimExpr) -> bool:
        return all(expr.dtype.is_integer and expr.dtype.lanes == 1 for expr in exprs)

    dtype = call.dtype
    match call.intrinsic, call.args:
        case "likely", [test]:
            return test.dtype.is_bool and dtype is test.dtype
        case "assume", [test]:
            return test.dtype is BOOL
        case "reinterpret", [value]:
            same_size = (dtype.bits, dtype.lanes) == (value.dtype.bits, value.dtype.lanes)
            return same_size and _is_number(dtype) and _is_number(value.dtype)
        case "undef", []:
            return _is_number(dtype)
        case "ret", [value]:
            return dtype is value.dtype and _is_number(dtype) and dtype.lanes == 1
        case "checked_index", [index, extent, tir.StringImm(), tir.IntImm()]:
            return are_indices(call, index, extent)
        case "prefetch", [tir.BufferLoad() as element, tir.IntImm(value=1 | 2)]:
            return element.dtype is element.buffer.dtype
        case "swap_buffers", [
            tir.Call(intrinsic="tvm_access_ptr", args=(a, tir.Var() as one, _, _, a_mask)),
            tir.Call(intrinsic="tvm_access_ptr", args=(b, tir.Var() as other, _, _, b_mask)),
        ]:
            are_written = all(tir.op.is_constant(mask, 3) for mask in (a_mask, b_mask))
            return dtype == "void" and a.dtype is b.dtype and one is not other and are_written
        case "array_bytes", [tir.Var() as parameter]:
            return dtype == "int64" and parameter.dtype is HANDLE
        case "address_of", [tir.BufferLoad()]:
            return dtype is HANDLE
        case "tvm_access_ptr", [element, data, offset, extent, mask]:
            are_pointers = dtype is HANDLE and data.dtype is HANDLE
            return are_pointers and _is_number(element.dtype) and are_indices(offset, extent, mask)
        case "call_extern" | "call_pure_extern", [tir.StringImm(), *_]:
            return True
    return False
