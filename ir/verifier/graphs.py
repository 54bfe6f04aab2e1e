"""The rules for Relax functions."""

from collections.abc import Iterator

from .. import relax, services, tir
from ..dtype import INT64
from ..error import TirjitError
from ..expr import GlobalVar, Op
from ..module import IRModule
from ..node import Node
from ..relax import Expr, StructInfo, TensorStructInfo
from ..relax.analysis import FORCE_PURE
from ..relax.inference import BUILTINS, infer_call, is_pure_call
from ..relax.relations import Fit, definable_sizes, fields_of, fit, is_integer_scalar
from ..traversal import find, walk
from .scopes import Scopes

__all__ = ["GraphVerifier"]

_NORMALIZE = "Apply `relax.transform.Normalize()`, or build it with a BlockBuilder."


class GraphVerifier(Scopes):
    """Verifies one function, with those nested in it."""

    def __init__(self, module: IRModule, function_name: str) -> None:
        super().__init__(function_name)
        self._module = module
        self._must_be_pure = False
        self._block_locals: set[relax.Var] | None = None
        """The dataflow variables so far, while in a dataflow block."""

    def function(self, function: relax.Function) -> None:
        outer = self._must_be_pure, self._block_locals
        self._must_be_pure = function.is_pure and not function.has_nonzero_attr(FORCE_PURE)
        self._block_locals, self.span = None, function.span or self.span
        with self.scope():
            self.define_by_matching(definable_sizes(*function.struct_info.params or ()))
            for param in function.params:
                self._define(param, param)
            self._sequence(function.body)
        declared, actual = function.ret_struct_info, function.body.struct_info
        if declared is not None and actual is not None and fit(declared, actual) is Fit.NEVER:
            self.fail(function.body.body, f"the result is {actual}, but is declared as {declared}")
        self._must_be_pure, self._block_locals = outer

    def _define(self, var: relax.Var, owner: Node) -> None:
        if not isinstance(var, relax.Var):
            self.fail(owner, f"a {type(var).__name__} stands where a variable is defined")
        if var in self._ever_defined:
            self.fail(owner, f"`{var.name}` is defined twice")
        if var.struct_info is None:
            self.fail(owner, f"`{var.name}` has no type", _NORMALIZE)
        if isinstance(var, relax.DataflowVar):
            if self._block_locals is None:
                self.fail(owner, f"the dataflow variable `{var.name}` is in no dataflow block")
            self._block_locals.add(var)
        self._sizes(var.struct_info, owner)
        self._ever_defined.add(var)
        self.visible[var] = None

    def _sizes(self, holder: Node, owner: Node) -> None:
        # A function's type defines sizes of its own.
        for node in walk(holder, lambda node: not isinstance(node, relax.FuncStructInfo)):
            if isinstance(node, relax.Var):
                self._leaf(node, owner)
            elif isinstance(node, tir.Var) and node not in self.visible:
                self.fail(
                    owner,
                    f"the size `{node.name}` is not defined here",
                    "Make it a whole dimension of a parameter, or define it with `match_cast`.",
                )

    def _sequence(self, sequence: relax.SeqExpr) -> None:
        with self.scope():
            for block in sequence.blocks:
                self._block_locals = set() if isinstance(block, relax.DataflowBlock) else None
                for binding in block.bindings:
                    self._binding(binding)
            self._block_locals = None
            self._leaf(sequence.body, sequence.body)

    def _binding(self, binding: relax.Binding) -> None:
        var, value = binding.var, binding.value
        self.span = binding.span or value.span or self.span
        if isinstance(value, relax.Function):  # It may call itself.
            self._define(var, binding)
            self.function(value)
            return
        self._value(value, binding)
        if isinstance(binding, relax.MatchCast):
            self.define_by_matching(definable_sizes(binding.struct_info))
            self._sizes(binding.struct_info, binding)
        self._define(var, binding)
        held = binding.struct_info if isinstance(binding, relax.MatchCast) else value.struct_info
        if var.struct_info and held and fit(var.struct_info, held) is Fit.NEVER:
            self.fail(binding, f"`{var.name}` is declared as {var.struct_info}, but is {held}")

    def _value(self, value: Expr, owner: Node) -> None:
        match value:
            case relax.Call():
                self._call(value, owner)
            case relax.If():
                if self._block_locals is not None:
                    self.fail(owner, "an `if` cannot be in a dataflow block")
                self._leaf(value.cond, owner)
                self._sequence(value.true_branch)
                self._sequence(value.false_branch)
            case relax.Loop():
                self._loop(value, owner)
            case relax.TupleGetItem():
                self._leaf(value.tuple_value, owner)
            case _:
                self._leaf(value, owner)
        if value.struct_info is None and not isinstance(value, GlobalVar):
            self.fail(owner, f"a {type(value).__name__} has no type", _NORMALIZE)

    def _loop(self, loop: relax.Loop, owner: Node) -> None:
        if self._block_locals is not None:
            self.fail(owner, "a loop cannot be in a dataflow block")
        if loop.count is not None:
            self._leaf(loop.count, owner)
            if not is_integer_scalar(held := loop.count.struct_info):
                self.fail(owner, f"a loop's count must be an integer, not {held}")
        for value in loop.initial:
            self._leaf(value, owner)
        with self.scope():
            for var in loop.carried:  # Before the counter, which their types must not mention.
                self._define(var, owner)
            self.define(loop.counter, owner)
            if loop.counter.dtype != INT64:
                self.fail(owner, f"the counter `{loop.counter.name}` must be int64")
            if loop.condition is not None:
                self._sequence(loop.condition)
            self._sequence(loop.body)
        if not isinstance(loop.body.body, relax.Tuple):
            self.fail(owner, "a loop's body must end in a tuple of the next values", _NORMALIZE)
        for which, values in (("initial", loop.initial), ("next", loop.next_values)):
            if len(values) != len(loop.carried):
                counts = f"{len(loop.carried)} value(s), but has {len(values)} {which} one(s)"
                self.fail(owner, f"the loop carries {counts}")
            for var, value in zip(loop.carried, values, strict=True):
                wanted, held = var.struct_info, value.struct_info
                if wanted and held and not relax.is_base_of(wanted, held):
                    cause = f"the loop carries `{var.name}` as {wanted}"
                    self.fail(owner, f"{cause}, but its {which} value is {held}", _NORMALIZE)

    def _leaf(self, value: Expr, owner: Node) -> None:
        match value:
            case relax.Var() if value not in self.visible:
                self.fail(owner, f"the variable `{value.name}` is not defined here")
            case relax.DataflowVar() if value not in (self._block_locals or ()):
                cause = f"`{value.name}` is used outside its dataflow block"
                self.fail(owner, cause, "Make it an output of the block.")
            case GlobalVar() if value not in self._module:
                self.fail(
                    owner,
                    f"`{value.name_hint}` is used, but the module has no such function",
                    "If a mutator made this module, give its `__init__` the original one.",
                )
            case relax.Tuple():
                for field in value.fields:
                    self._leaf(field, owner)
            case relax.ShapeExpr() | relax.PrimValue():
                self._sizes(value, owner)
            case Op():
                self.fail(owner, f"the operator `{value.name}` can only be called")
            case _ if not relax.is_leaf(value):
                self.fail(owner, f"a {type(value).__name__} is nested in an expression", _NORMALIZE)

    def _call(self, call: relax.Call, owner: Node) -> None:
        if not isinstance(call.op, Op):
            self._leaf(call.op, owner)
        elif call.op.name not in BUILTINS and call.op.name not in services.operators.get():
            self.fail(owner, f"there is no operator `{call.op.name}`")
        for argument in call.args:
            self._leaf(argument, owner)
        for part in call.children()[1 + len(call.args) :]:
            self._sizes(part, owner)
        if not is_pure_call(call, self._module.get):
            if self._block_locals is not None:
                advice = "Move it out, or use `call_pure_packed` if it has none."
                self.fail(owner, "a call in a dataflow block may have an effect", advice)
            if self._must_be_pure:
                advice = "Declare the function with `pure=False`."
                self.fail(owner, "a call in a pure function may have an effect", advice)
        callee = self._module[call.op] if isinstance(call.op, GlobalVar) else None
        if isinstance(callee, relax.Function):
            self._function_call(call, callee, owner)
        elif relax.is_call(call, "relax.call_tir", "relax.call_tir_inplace"):
            self._kernel_call(call, owner)

    def _function_call(self, call: relax.Call, callee: relax.Function, owner: Node) -> None:
        if len(callee.params) != len(call.args):
            counts = f"{len(callee.params)} argument(s), not {len(call.args)}"
            self.fail(owner, f"`{getattr(call.op, 'name_hint', '')}` takes {counts}")
        for param, argument in zip(callee.params, call.args, strict=True):
            wanted, given = param.struct_info, argument.struct_info
            # A recursive call gives the function's own sizes new values.
            if wanted and given and self.visible.keys().isdisjoint(definable_sizes(wanted)):
                if fit(wanted, given) is Fit.NEVER:
                    self.fail(owner, f"the argument `{param.name}` must be {wanted}, not {given}")

    def _kernel_call(self, call: relax.Call, owner: Node) -> None:
        name = call.args[0]
        if not isinstance(name, GlobalVar) or not isinstance(self._module[name], tir.PrimFunc):
            self.fail(owner, "`call_tir` takes the GlobalVar of a PrimFunc")
        kernel, given = self._module[name], list(_kernel_arguments(call))
        if len(kernel.params) != len(given):
            self.fail(
                owner,
                f"`{name.name_hint}` takes {len(kernel.params)} argument(s), but is given "
                f"{len(given)}, counting the outputs and the `tir_vars`",
            )
        if "inplace_indices" in call.attrs:
            self._overwritten_parameters(call, kernel, owner)
        for param, held in zip(kernel.params, given, strict=True):
            buffer = kernel.buffer_map.get(param)
            if buffer is None and param.dtype != "handle" and isinstance(held, TensorStructInfo):
                self.fail(owner, f"`{param.name}` of `{name.name_hint}` is a scalar, not {held}")
            if buffer is not None and not _may_hold(buffer, held):
                shape = ", ".join(str(getattr(size, "value", size)) for size in buffer.shape)
                self.fail(
                    owner,
                    f"the argument `{buffer.name}` of `{name.name_hint}` must have shape "
                    f"({shape}) and dtype {buffer.dtype}, but is {held}",
                )

    def _overwritten_parameters(self, call: relax.Call, kernel: tir.PrimFunc, owner: Node) -> None:
        try:
            infer_call(call, self._module.get)
        except TirjitError as error:
            self.fail(owner, error.message)
        stored = {store.buffer.data for store in find(kernel.body, tir.BufferStore)}
        for place, param in enumerate(kernel.params[: len(call.args[1].struct_info.fields)]):
            buffer = kernel.buffer_map.get(param)
            if buffer and buffer.data in stored and place not in call.attrs.inplace_indices:
                cause = f"the kernel writes to `{buffer.name}`, its argument {place}"
                self.fail(owner, f"{cause}, which `inplace_indices` does not list")


def _kernel_arguments(call: relax.Call) -> Iterator[StructInfo]:
    inputs, outputs = map(fields_of, (call.args[1].struct_info, call.sinfo_args[0]))
    yield from inputs
    overwritten = call.attrs.get("inplace_indices", [-1] * len(outputs))
    yield from (held for held, index in zip(outputs, overwritten, strict=False) if index < 0)
    for sizes in call.args[2:]:
        yield from [relax.PrimStructInfo(tir.const(0).dtype)] * sizes.struct_info.ndim


def _may_hold(buffer: tir.Buffer, held: StructInfo) -> bool:
    if not isinstance(held, TensorStructInfo):
        return isinstance(held, relax.ObjectStructInfo)
    rank = buffer.ndim + (buffer.dtype.lanes > 1)
    if held.dtype not in ("", buffer.dtype.element) or held.ndim not in (-1, rank):
        return False
    extents = map(tir.op.constant_of, buffer.shape)
    pairs = zip(extents, map(tir.op.constant_of, held.sizes or ()), strict=False)
    return all(wanted is None or size in (None, wanted) for wanted, size in pairs)
