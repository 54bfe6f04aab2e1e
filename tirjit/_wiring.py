"""Where each service of `ir/services.py` comes from. mypy checks it against the declared type."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Concatenate

from .ir import PrimExpr, services
from .ir.instrument import PassObserver
from .ir.tir import Buffer, Var

if TYPE_CHECKING:
    from .ir.machine import Machine
    from .ir.operators import Operator


@services.printer.install
@cache
def _printer() -> services.Printer:
    from .ir.script import printer

    return printer


@services.relax.install
@cache
def _relax() -> services.Relax:
    from .ir import relax

    return relax


@services.topi.install
def _topi() -> Mapping[str, Callable[..., Any]]:
    from .ir.operators.topi import VIEWS

    return VIEWS


@services.index_simplifier.install
def _index_simplifier() -> Callable[[PrimExpr], PrimExpr]:
    from .ir.arith import simplify_index

    return simplify_index


@services.host_machine.install
def _host_machine() -> "Machine":
    from .backends.native.cpu import host_cpu

    return host_cpu()


@services.extern_lookup.install
def _extern_lookup() -> Callable[[str], Callable[..., Any]]:
    from .backends.calling.externs import for_interpreter

    return for_interpreter


@services.packed_caller.install
def _packed_caller() -> Callable[Concatenate[str, ...], Any]:
    from .backends.graph.runtime import packed_for_interpreter

    return packed_for_interpreter


@services.array_extern_registrar.install
def _array_extern_registrar() -> Callable[[str, Callable[..., Any], Sequence[Buffer | Var]], None]:
    from .backends.calling.array_externs import register_array_extern

    return register_array_extern


@services.operators.install
def _operators() -> Mapping[str, "Operator"]:
    from .plugins.registry.operators import RegisteredOperators

    return RegisteredOperators()


@services.intrinsics.install
def _intrinsics() -> Mapping[str, services.IntrinsicSource]:
    from .plugins.registry.manager import plugin_manager
    from .plugins.registry.specs import IntrinsicSpec

    return {name: each.spec for name, each in plugin_manager().contributions(IntrinsicSpec).items()}


@services.compiler.install
def _compiler() -> services.Compiler:
    from .plugins.driver import building

    return building


@services.workers.install
def _workers() -> services.Workers:
    from .plugins.driver import workers

    return workers


@services.result_verifier.install
def _result_verifier() -> type[PassObserver]:
    from .plugins.verification.instrument import VerifyResults

    return VerifyResults
