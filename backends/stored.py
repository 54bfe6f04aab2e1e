"""A module of native kernels as JSON, from which it can be made again without lowering."""

import json
from dataclasses import astuple
from typing import Any

from ..ir import error
from ..ir.module import IRModule
from ..ir.span import Span
from ..ir.tir import PrimFunc, Var
from .build import assemble
from .calling.native_kernel import NativeKernel
from .calling.signature import Signature
from .module import Module
from .native import Failure, KernelSource

__all__ = ["restored", "stored"]


def stored(built: Module, written: IRModule, lowered: IRModule) -> bytes | None:
    """Describe what was built, unless the module as `written` would not suffice to restore it."""
    try:
        if _interfaces(written) != _interfaces(lowered):
            return None
    except error.VerificationError:  # A pass has made sense of a parameter that had none.
        return None
    kernels = {}
    for variable in lowered.functions:
        kernel: NativeKernel = built[variable]
        source, signature = kernel.emitted, kernel.signature
        # Their checks depend on the lowered body, not on the parameters alone.
        if source.externs or not all(array.buffer for array in signature.arrays):
            return None
        places = {each: place for place, each in enumerate(signature.variables)}
        kernels[signature.name] = {
            "text": source.text,
            "inputs": [places[each] for each in source.inputs],
            "written": [places[each] for each in source.written],
            "failures": [
                [each.error_type.__name__, each.message, each.span and astuple(each.span)]
                for each in source.failures
            ],
        }
    return json.dumps(kernels).encode() if len(kernels) == len(lowered.functions) else None


def restored(content: bytes, written: IRModule) -> Module:
    """Make the module again. Its machine code comes from the object cache, or is compiled."""
    kernels = json.loads(content)

    def kernel(name: str, function: PrimFunc) -> NativeKernel:
        entry = kernels[name]
        variables: list[Var] = list(Signature(name, function, ()).variables)
        source = KernelSource(
            text=entry["text"],
            inputs=tuple(variables[place] for place in entry["inputs"]),
            externs=(),
            extern_signatures=(),
            written=frozenset(variables[place] for place in entry["written"]),
            failures=tuple(
                Failure(getattr(error, kind), tuple(message), span and Span(*span))
                for kind, message, span in entry["failures"]
            ),
        )
        return NativeKernel(name, function, source)

    return assemble(written, kernel)


def _interfaces(module: IRModule) -> dict[str, Any]:
    """Give all that callers see of each kernel, which an outside pass may have changed."""
    found = {}
    for variable, function in module.functions.items():
        assert isinstance(function, PrimFunc)
        signature = Signature(variable.name_hint, function, ())
        found[variable.name_hint] = (
            [function.get_attr(key) for key in ("global_symbol", "tir.is_entry_func")],
            (signature.noalias, signature.result_dtype, signature.registers, signature.steps),
            [(check.actual, check.expected) for check in signature.checks],
            [(each.name, register) for each, register in signature.variables.items()],
            [(type(param), param.dtype) for param in function.params],
            [(each.name, each.element, each.rank, each.takes_strides) for each in signature.arrays],
        )
    return found
