"""Functions with the attribute `Primitive` become single kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...ir import relax, tir
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.analysis import callees
from ...ir.relax.builtins import call_tir
from ...ir.relax.relations import definable_sizes, size_pairs, size_values, with_sizes
from ...ir.relax.tensors import with_scalar_parameters
from ...ir.relax.transform import mutated
from ...ir.transform import pass_factory
from ...ir.traversal import find, rewrite
from .kernel_calls import called_kernel, is_scalar_constant, is_sure_to_fit, size_arguments
from .nests import is_size_check, root_parts
from .op_patterns import traits_of

__all__ = ["FuseTIR"]


class _Unmergeable(Exception):
    pass


@pass_factory(0)
def FuseTIR(module: IRModule) -> IRModule:
    """Replace each `Primitive` function by one kernel of its name, and its calls by `call_tir`.

    Private kernels that only such functions used are dropped. A function stays if it does more
    than call kernels, calls a scheduled one, or needs a size to be checked when it runs.
    """
    while mergers := dict(_mergers(module)):  # One iteration for each level of nesting.
        parts = {each for name in mergers for each in find(module[name], GlobalVar)}
        for name, merger in mergers.items():
            module[name] = merger.kernel
        module = mutated(module, _Caller(module, mergers))
        for name in parts.difference(_references(module)):
            if not module[name].get_attr("global_symbol"):
                del module[name]
    return module


def _references(module: IRModule) -> Iterator[GlobalVar]:
    return (name for each in module.functions.values() for name in callees(each, module))


def _mergers(module: IRModule) -> Iterator[tuple[GlobalVar, _Merger]]:
    """Merge each primitive function that is called, and is used in no other way."""
    graphs = module.functions_of(relax.Function)
    calls: dict[Any, list[relax.Call]] = {
        name: []
        for name, function in graphs.items()
        if function.has_nonzero_attr("Primitive") and "Codegen" not in function.attrs
    }
    if not calls:
        return
    for call in (call for function in graphs.values() for call in find(function, relax.Call)):
        calls.get(call.op, []).append(call)
    references = Counter(_references(module))
    for name, own in calls.items():
        if own and len(own) == references[name]:
            try:
                merger = _Merger(graphs[name], module)
            except _Unmergeable:
                continue
            if all(merger.sizes_at(call) is not None for call in own):
                yield name, merger


class _Caller(relax.PyExprMutator):
    def __init__(self, module: IRModule, mergers: dict[GlobalVar, _Merger]) -> None:
        super().__init__(module)
        self._mergers = mergers

    def visit_call_(self, op: relax.Call) -> Any:
        if not isinstance(op.op, GlobalVar) or op.op not in self._mergers:
            return super().visit_call_(op)
        return self._mergers[op.op].call(op.replace(args=tuple(map(self.visit_expr, op.args))))


def _tensors_in(value: Any, held: relax.StructInfo | None) -> Iterator[relax.Expr]:
    if isinstance(held, relax.TensorStructInfo):
        yield value
    for place, field in enumerate(held.fields if isinstance(held, relax.TupleStructInfo) else ()):
        is_literal = isinstance(value, relax.Tuple)
        yield from _tensors_in(
            value[place] if is_literal else relax.TupleGetItem(value, place), field
        )


class _Merger:
    """Runs through a function with a buffer for each tensor, and collects its kernels' bodies."""

    def __init__(self, function: relax.Function, module: IRModule) -> None:
        self._function, self._module = function, module
        self._sizes = definable_sizes(*(param.struct_info for param in function.params))
        self._buffers: list[tir.Buffer] = []
        self._values: dict[relax.Expr, Any] = {
            param: self._new(param.struct_info, param.name) for param in function.params
        }
        self._inputs, self._buffers = self._buffers, []
        self._constants: dict[relax.Expr, tir.Buffer] = {}
        self._statements: list[tir.Stmt] = []
        for binding in function.body.bindings:
            if not is_sure_to_fit(binding):
                raise _Unmergeable
            self._values[binding.var] = self._value(binding.value, binding.var.name)
        result = self._value(function.body.body)
        self._result_type = self._type_of(result)
        self.kernel = self._kernel(list(result) if isinstance(result, tuple) else [result])

    def _new(self, held: Any, name: str) -> Any:
        if isinstance(held, relax.TupleStructInfo):
            fields = enumerate(held.fields)
            return tuple(self._new(field, f"{name}_{place}") for place, field in fields)
        if isinstance(held, relax.ShapeStructInfo | relax.PrimStructInfo):
            return None  # A kernel needs only its type.
        if not isinstance(held, relax.TensorStructInfo) or held.sizes is None or not held.dtype:
            raise _Unmergeable
        self._buffers.append(tir.decl_buffer(held.sizes, held.dtype, name))
        return self._buffers[-1]

    def _type_of(self, result: Any) -> relax.StructInfo:
        if isinstance(result, tuple):
            return relax.TupleStructInfo(tuple(map(self._type_of, result)))
        if not isinstance(result, tir.Buffer):
            raise _Unmergeable
        return relax.TensorStructInfo(result.shape, result.dtype)

    def _value(self, value: relax.Expr, name: str = "") -> Any:
        match value:
            case relax.Var():
                return self._values[value]
            case relax.Tuple():
                return tuple(map(self._value, value.fields))
            case relax.TupleGetItem():
                return self._value(value.tuple_value)[value.index]
            case relax.Constant() | relax.PrimValue() | relax.ShapeExpr():
                return value
        return self._inline(value, name)

    def _inline(self, call: Any, name: str) -> Any:
        kernel = called_kernel(call, self._module)
        sizes = None if kernel is None or tir.is_scheduled(kernel) else size_arguments(kernel, call)
        if kernel is None or sizes is None:
            raise _Unmergeable
        result = self._new(call.sinfo_args[0], name)
        given = (*self._value(call.args[1]), *(result if isinstance(result, tuple) else [result]))
        renaming: dict[Any, Any] = dict(sizes)
        literals: dict[tir.Buffer, tir.PrimExpr] = {}
        for param, value in zip(kernel.params, given, strict=False):
            if (own := kernel.buffer_map.get(param)) is None:
                continue
            if is_scalar_constant(value) and _is_only_loaded(own, kernel):
                literals[own] = tir.const(value.data.item(), own.dtype)
                continue
            buffer = self._constant(value) if isinstance(value, relax.Constant) else value
            renaming |= {own: buffer, own.data: buffer.data}
        body = tir.substitute(_with_literals(kernel.body, literals), renaming)
        allocated, statements = root_parts(kernel.with_body(tir.with_fresh_definitions(body)))
        self._buffers += allocated
        self._statements += statements
        return result

    def _constant(self, value: relax.Constant) -> tir.Buffer:
        if value not in self._constants:
            held = value.struct_info
            self._constants[value] = tir.decl_buffer(held.sizes, held.dtype, "constant")
        return self._constants[value]

    def _kernel(self, outputs: list[Any]) -> tir.PrimFunc:
        # Each output must be a tensor that the function computes, and only one of its results.
        if not outputs or len(set(outputs).intersection(self._buffers)) < len(outputs):
            raise _Unmergeable
        checks = [each for each in self._statements if is_size_check(each)]
        body = tir.sequence(*checks, *(each for each in self._statements if each not in checks))
        allocated = tuple(each for each in self._buffers if each not in outputs)
        block = tir.Block((), (), (), "root", _with_unique_names(body), None, allocated)
        buffers = (*self._inputs, *self._constants.values(), *outputs)
        defined = {size for buffer in buffers for size in buffer.shape}
        params: tuple[Any, ...] = buffers
        kernel = tir.PrimFunc(params, tir.BlockRealize((), tir.const(True), block))
        free = [each for each in tir.free_variables(kernel) if each not in defined]
        inputs = len(buffers) - len(outputs)
        kernel, self._scalars, self._tir_vars = with_scalar_parameters(kernel, inputs, free)
        own = {size: size.renamed(size.name) for size in self._sizes}
        return tir.substitute(kernel, own).with_attr("tir.noalias", True)

    def sizes_at(self, call: relax.Call) -> dict[tir.Var, tir.PrimExpr] | None:
        """Give the function's sizes at one of its calls, if the arguments are proven to fit."""
        wanted = relax.Tuple(self._function.params).struct_info
        given = relax.Tuple(call.args).struct_info
        assert wanted is not None and given is not None
        values = size_values(size_pairs(wanted, given))
        is_known = len(values) == len(self._sizes)
        return values if is_known and relax.is_base_of(with_sizes(wanted, values), given) else None

    def call(self, call: Any) -> relax.Call:
        """Give the `call_tir` that takes the place of a call of the function."""
        sizes = self.sizes_at(call)
        assert sizes is not None
        pairs = zip(call.args, self._function.params, strict=True)
        inputs = [each for value, param in pairs for each in _tensors_in(value, param.struct_info)]
        inputs += self._constants
        inputs += (relax.PrimValue(sizes[each]) for each in self._scalars)
        scalars = [sizes[each] for each in self._tir_vars]
        result = with_sizes(self._result_type, sizes)
        return call_tir(call.op, relax.Tuple(tuple(inputs)), result, scalars or None).replace(
            span=call.span
        )


def _is_only_loaded(buffer: tir.Buffer, kernel: tir.PrimFunc) -> bool:
    traits = traits_of(kernel)
    return traits is not None and not traits.is_gather and buffer not in traits.written


def _with_literals(body: tir.Stmt, literals: dict[tir.Buffer, tir.PrimExpr]) -> tir.Stmt:
    def replace(node: Node) -> Node | None:
        if isinstance(node, tir.Block):
            return node.replace(reads=[each for each in node.reads if each.buffer not in literals])
        return literals.get(node.buffer) if isinstance(node, tir.BufferLoad) else None

    return rewrite(body, replace) if literals else body


def _with_unique_names(body: tir.Stmt) -> tir.Stmt:
    taken = {"root"}

    def rename(node: Node) -> Node | None:
        if not isinstance(node, tir.Block):
            return None
        name, number = node.name_hint, 0
        while name in taken:
            name = f"{node.name_hint}_{(number := number + 1)}"
        taken.add(name)
        return node.replace(name_hint=name)

    return rewrite(body, rename, before=lambda e: e if isinstance(e, tir.PrimExpr) else None)
