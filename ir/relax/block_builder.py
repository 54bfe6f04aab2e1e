"""Building Relax modules a binding at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .. import tir
from ..base import fingerprint
from ..dtype import INT64
from ..error import InvalidValueError, VerificationError
from ..expr import BaseFunc, GlobalVar
from ..module import IRModule
from ..traversal import find, rewrite
from .builtins import call_tir, tensor_to_shape
from .expr import BindingBlock, Call, DataflowVar, Expr, Function, If, Loop, SeqExpr, Var, as_relax
from .normalizer import Normalizer
from .relations import without_value
from .struct_info import ShapeStructInfo, StructInfo, TupleStructInfo
from .tensors import Kernel, kernel_of

__all__ = ["BlockBuilder"]


class _Builders(threading.local):
    def __init__(self) -> None:
        self.open: list[BlockBuilder] = []


_builders = _Builders()


@dataclass
class _OpenFunction:
    name: str
    params: Sequence[Var] | None
    attrs: dict[str, Any]
    is_pure: bool
    depth: int
    """How many sequences were open before its body."""
    is_done: bool = False


class BlockBuilder(Normalizer):
    """Builds a module. It works on a copy of the one that it is given."""

    def __init__(self, mod: IRModule | None = None) -> None:
        super().__init__(mod)
        self._functions: list[_OpenFunction] = []
        self._sequences: list[list[BindingBlock]] = []
        """The finished blocks of each open function, branch and loop."""
        self._added: dict[str, tuple[GlobalVar, BaseFunc]] = {}
        self._function_counts: dict[str, int] = {}

    @staticmethod
    def current() -> BlockBuilder | None:
        """Give the builder whose `function` block this thread is in."""
        return _builders.open[-1] if _builders.open else None

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """Open a function, which `emit_func_output` adds to the module."""
        listed = [params] if isinstance(params, Var) else params
        symbol = {} if private else {"global_symbol": name}
        frame = _OpenFunction(name, listed, {**(attrs or {}), **symbol}, pure, len(self._sequences))
        self._functions.append(frame)
        _builders.open.append(self)
        try:
            with self.sequence(listed):
                yield
        finally:
            _builders.open.pop()
            self._functions.pop()
        if not frame.is_done:
            raise InvalidValueError(f"`{name}` has no result\nCall `emit_func_output` at its end.")

    @contextmanager
    def sequence(self, params: Iterable[Var] | None = None) -> Iterator[list[BindingBlock]]:
        """Open a function's body, a branch or a part of a loop. The list gets its blocks."""
        depth = len(self._blocks)
        self._sequences.append([])
        self.begin_scope(params)
        self.begin_block(is_dataflow=False)
        try:
            yield self._sequences[-1]
            self._sequences[-1].append(self.end_block())
        finally:
            del self._blocks[depth:]
            self._sequences.pop()
            self.end_scope()

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """Open a dataflow block. Its variables are local to it, but for those of `emit_output`."""
        if not self._sequences or self._functions:
            self._open_function("dataflow")
        self._next_block(is_dataflow=True)
        yield
        self._next_block(is_dataflow=False)

    def _next_block(self, *, is_dataflow: bool) -> None:
        self._sequences[-1].append(self.end_block())
        self.begin_block(is_dataflow=is_dataflow)

    def emit_if(
        self,
        condition: Any,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        name_hint: str = "",
    ) -> Var:
        """Emit a branch. Each function emits the bindings of one side, and returns its value."""
        self._require_plain_block("emit_if")
        test = self._leaf(as_relax(condition))
        return self.emit(If(test, self._built(then), self._built(otherwise)), name_hint)

    def emit_loop(
        self,
        count: Any,
        initial: Sequence[Any],
        body: Callable[..., Sequence[Any]],
        condition: Callable[..., Any] | None = None,
        types: Sequence[StructInfo] | None = None,
        name_hint: str = "",
    ) -> Var:
        """Emit a loop of at most `count` iterations, and give a tuple of its last values.

        `body(counter, *carried)` emits the body and returns the next values. `condition` takes the
        same, and returns whether to go on. `types` default to those of the initial values.
        """
        self._require_plain_block("emit_loop")
        count = None if count is None else self._leaf(as_relax(count))
        starts = tuple(self._leaf(as_relax(each)) for each in initial)
        held = [without_value(self.type_of(each)) for each in starts] if types is None else types
        counter = tir.Var(self.get_unique_name("turn"), INT64)
        carried = tuple(Var(self.get_unique_name("carried"), each) for each in held)
        self.begin_loop_scope(counter, carried)
        try:
            test = None if condition is None else self._built(condition, counter, *carried)
            iteration = self._built(body, counter, *carried)
        finally:
            self.end_scope()
        return self.emit(Loop(count, starts, counter, carried, test, iteration), name_hint)

    def _built(self, emit: Callable[..., Any], *arguments: Any) -> SeqExpr:
        with self.sequence() as blocks:
            result = emit(*arguments)
        return _with_outputs(SeqExpr(tuple(blocks), result))

    def _require_plain_block(self, caller: str) -> None:
        if self.current_block_is_dataflow():
            raise InvalidValueError(f"`{caller}` belongs outside the dataflow block")

    def _open_function(self, caller: str) -> _OpenFunction:
        if not self._functions or self._functions[-1].is_done:
            raise InvalidValueError(f"`{caller}` belongs inside `with builder.function(...):`")
        return self._functions[-1]

    def emit_func_output(self, output: Any, params: Var | Sequence[Var] | None = None) -> GlobalVar:
        """End the open function with its result. Give its parameters here or at its start."""
        frame = self._open_function("emit_func_output")
        if self.current_block_is_dataflow():
            raise InvalidValueError("`emit_func_output` belongs after the dataflow block")
        if len(self._sequences) > frame.depth + 1:
            raise InvalidValueError("`emit_func_output` belongs after the branch or the loop")
        if (params is None) == (frame.params is None):
            raise InvalidValueError(f"give the parameters of `{frame.name}` exactly once")
        listed = [params] if isinstance(params, Var) else params or frame.params or ()
        body = _with_outputs(SeqExpr((*self._sequences[-1], self.end_block()), output))
        self.begin_block(is_dataflow=False)
        function = Function(tuple(listed), body, None, frame.is_pure).with_attrs(frame.attrs)
        frame.is_done = True
        self.end_scope()  # The result's type must not mention what the body defines.
        self.begin_scope()
        self._module[frame.name] = self.normalize(function)
        return self._module.get_global_var(frame.name)

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
        """Make a kernel of a `te` function, add it to the module, and give a call of it.

        `primfunc_name_hint` names the kernel, and `primfunc_attrs` adds to its attributes. If the
        function gives a `Measured`, what computes the sizes is emitted here.
        """
        name = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "kernel")
        attrs = kwargs.pop("primfunc_attrs", None) or {}
        options = {key: self._with_leaves(value) for key, value in kwargs.items()}

        def called(kernel: Kernel, suffix: str = "") -> Call:
            callee = self.add_func(kernel.function.with_attrs(attrs), name.strip("<>") + suffix)
            return call_tir(callee, kernel.arguments, kernel.struct_info, kernel.sizes or None)

        def measure(kernel: Kernel) -> list[Expr]:
            outputs = self.emit(called(kernel, "_sizes"))
            has_kept = isinstance(outputs.struct_info, TupleStructInfo)
            vector, *kept = map(self.emit, outputs) if has_kept else [outputs]
            shape: Any = self.emit(tensor_to_shape(vector))
            sizes = [tir.Var("size", INT64) for _ in range(shape.struct_info.ndim)]
            return [self.match_cast(shape, ShapeStructInfo(tuple(sizes))), *kept]

        return called(kernel_of(func, self._with_leaves(args), options, measure))

    def _with_leaves(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(self._with_leaves, value))
        return self._leaf(value) if isinstance(value, Expr) else value

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
        """Emit `call_te(...)`."""
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add a function under a free name, unless an equal one was added before."""
        known, function = self._added.get(key := fingerprint(func), (None, None))
        if known is not None and self.lookup_function(known) is function:
            return known
        name = func_name
        while name in self._module:
            self._function_counts[func_name] = self._function_counts.get(func_name, 0) + 1
            name = f"{func_name}{self._function_counts[func_name]}"
        self.update_func(GlobalVar(name), func)
        self._added[key] = self._module.get_global_var(name), self._module[name]
        return self._added[key][0]

    def update_func(self, gv: GlobalVar, updated_func: BaseFunc) -> None:
        self._module[gv] = updated_func

    def get(self) -> IRModule:
        """Give the module as it is so far."""
        return self._module.clone()

    def finalize(self) -> IRModule:
        """Give the finished module, which is sure to hold every function that it calls."""
        for name, function in self._module.functions_items():
            for callee in find(function, GlobalVar) if isinstance(function, Function) else ():
                if callee not in self._module:
                    raise VerificationError(
                        f"`{name.name_hint}` calls `{callee.name_hint}`, which the module lacks\n"
                        "Give the builder the module that holds it: in a mutator, call "
                        "`super().__init__(mod)`."
                    )
        return self.get()


def _with_outputs(body: SeqExpr) -> SeqExpr:
    """Make an output of each dataflow variable that is used after its block."""
    escaped: dict[Var, Var] = {}
    used_later = set(find(body.body, DataflowVar))
    for block in reversed(body.blocks):
        own = [binding.var for binding in block.bindings]
        escaped |= {var: Var(var.vid, var.struct_info) for var in own if var in used_later}
        used_later.update(
            var for binding in block.bindings for var in find(binding.value, DataflowVar)
        )
    if not escaped:
        return body
    return rewrite(body, lambda node: escaped.get(node) if isinstance(node, Var) else None)
