"""The builder that a script's statements emit into."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...error import DiagnosticError
from ...expr import BaseFunc, GlobalVar
from ...relax import (
    BlockBuilder,
    Call,
    DataflowVar,
    Expr,
    ObjectStructInfo,
    StructInfo,
    Var,
)
from ...relax.relations import Fit, erased, fit
from ..parser import ModuleParser

__all__ = ["ScriptBuilder"]


class ScriptBuilder(BlockBuilder):
    """Binds each call as soon as it is evaluated, which keeps Python's order of effects.

    A variable's name, its declared type and whether it is an output all come later in the text.
    They are filled in in place, since nothing outside the parser has seen the variable yet.
    """

    def __init__(self, module: ModuleParser | None, *, check_well_formed: bool) -> None:
        super().__init__()
        self.module = module
        self.check_well_formed = check_well_formed
        self.attributes: dict[str, Any] = {}
        """Those of the innermost function."""
        self.unnamed: dict[Var, None] = {}
        """What the current statement has bound, and no assignment has taken yet."""
        self.expired: set[Var] = set()
        """The variables of finished dataflow blocks that are not outputs."""
        self._outputs: set[Var] = set()

    def lookup_function(self, name: GlobalVar) -> BaseFunc | None:
        module = self.module
        return module.function(name.name_hint) if module and name.name_hint in module else None

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        if self.module is None:
            raise DiagnosticError(
                "this makes a kernel, which needs a module to hold it\n"
                "Put the function in an `@I.ir_module` class."
            )
        return self.module.add(func_name, func)

    def _new_variable(self, held: StructInfo | None, name_hint: str, *, is_output: bool) -> Var:
        var = self.variable(name_hint, held)
        if not name_hint:
            self.unnamed[var] = None
        return var

    def variable(self, name: str, held: StructInfo | None) -> Var:
        return (DataflowVar if self.current_block_is_dataflow() else Var)(name, held)

    def _call(self, call: Call) -> Expr:
        may_be_elsewhere = self.module is None or not self.check_well_formed
        if may_be_elsewhere and isinstance(call.op, GlobalVar) and call.struct_info is None:
            if self.lookup_function(call.op) is None:
                arguments = tuple(map(self._leaf, call.args))
                return call.replace(args=arguments, struct_info=ObjectStructInfo())
        return super()._call(call)

    def named(self, value: Any, name: str, declared: StructInfo | None = None) -> Var:
        """Give a variable of this name that holds the value. An empty name is chosen here."""
        is_fresh = isinstance(value, Var) and value in self.unnamed
        var: Var = value if is_fresh else self.emit(value)
        del self.unnamed[var]
        var.vid.name_hint = name or self._usual_name(var)
        if declared is not None:
            if fit(declared, self.type_of(var)) is Fit.NEVER:
                raise DiagnosticError(
                    f"`{var.name_hint}` is declared as {declared}, "
                    f"but its value is {var.struct_info}"
                )
            self.retype(var, declared)
        return var

    @staticmethod
    def retype(var: Var, held: StructInfo) -> None:
        var.__dict__["struct_info"] = held

    def _usual_name(self, var: Var) -> str:
        return self.get_unique_name("lv" if isinstance(var, DataflowVar) else "gv")

    def end_statement(self) -> None:
        for var in self.unnamed:
            var.vid.name_hint = self._usual_name(var)
        self.unnamed.clear()

    def visible_part(self, held: StructInfo) -> StructInfo:
        """Forget what a type says in terms of sizes that are out of scope here."""
        return erased(held, self._in_scope)

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        if self.current_block_is_dataflow():
            raise DiagnosticError("a dataflow block cannot hold another")
        with super().dataflow():
            yield
        for binding in self._sequences[-1][-1].bindings:
            if binding.var in self._outputs:
                object.__setattr__(binding.var, "__class__", Var)
            else:
                self.expired.add(binding.var)

    def mark_output(self, var: Any) -> None:
        if not self.current_block_is_dataflow():
            raise DiagnosticError("`R.output` belongs inside `with R.dataflow():`")
        if not isinstance(var, Var):
            raise DiagnosticError(f"`R.output` takes variables, not {var!r}")
        self._outputs.add(var)
