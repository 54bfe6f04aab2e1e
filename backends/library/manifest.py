"""A built module as plain data and arrays, from which it is made again without any pass."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir import error, tir
from ...ir.dtype import DataType
from ...ir.node import Attributes, FrozenMap
from ...ir.span import Span
from ...ir.traversal import deep_recursion, find
from ..calling.native_kernel import NativeKernel
from ..graph.executable import Executable
from ..graph.source import GraphSource
from ..module import Module
from ..native import ExternSignature, Failure, KernelSource, load_all
from ..weights import shared as shared_array
from .container import parsing
from .terms import Reader, Writer

__all__ = ["described", "restored", "unpickled"]


@deep_recursion()
def described(
    built: Module, *, shared: bool, kernels: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """A description that is to be `shared` holds none of its author's folders or comments."""
    named = built.kernels if kernels is None else kernels
    places = {kernel: place for place, kernel in enumerate(dict.fromkeys(named.values()))}
    if not (graph := built.graph if isinstance(built, Executable) else None):
        arrays = []
    elif graph.is_interpreted:
        raise _not_native()
    else:
        arrays = [each for each in graph.constants if isinstance(each, np.ndarray)]
    manifest = {
        "kernels": [_kernel_entry(kernel, shared) for kernel in places],
        "names": {name: places[kernel] for name, kernel in named.items()},
        "entry": built.entry_name,
        "graph": graph and _graph_entry(graph),
    }
    return manifest, arrays


@deep_recursion()
def restored(manifest: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> Module:
    with parsing():
        parts = list(map(_kernel_parts, manifest["kernels"]))
        load_all(source.text for _, _, source in parts)
        kernels = [NativeKernel(*each) for each in parts]
        named = {name: kernels[place] for name, place in manifest["names"].items()}
        if manifest["graph"] is None:
            return Module(named, manifest["entry"])
        return Executable(_graph_source(manifest["graph"], arrays), named)


def unpickled(manifest: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> Any:
    """Give an executable or a kernel. A worker sent one model many times holds its weights once."""
    # An array that came out of band is a view of a buffer that the caller may use again.
    built = restored(manifest, [shared_array(np.array(each)) for each in arrays])
    return built if isinstance(built, Executable) else built.entry_func


def _not_native() -> error.InvalidValueError:
    return error.InvalidValueError(
        "only a module of generated source can be exported\nBuild it with `target='llvm'`."
    )


def _kernel_entry(kernel: Any, shared: bool) -> dict[str, Any]:
    """Keep the source, and what a `Signature` reads of the function."""
    if not isinstance(kernel, NativeKernel):
        raise _not_native()
    writer, function, source = Writer(), kernel.function, kernel.emitted
    bare = {param for param in function.params if param not in function.buffer_map}
    views = [
        view
        for view in dict.fromkeys(find(function.body, tir.Buffer) if bare else ())
        if view.data in bare
        and not any(map(tir.reads_memory, (*view.shape, *view.strides, view.elem_offset)))
    ]
    return {
        "name": kernel.signature.name,
        "text": source.text,
        "parameters": writer.terms(function.params),
        "buffers": [writer.terms(pair) for pair in function.buffer_map.items()],
        "views": writer.terms(views),
        "noalias": kernel.signature.noalias,
        "result": kernel.signature.result_dtype,
        "inputs": writer.terms(source.inputs),
        "array_sizes": [writer.terms(pair) for pair in source.array_sizes],
        "written": sorted(writer.terms(source.written)),
        "externs": [
            [name, each.result, writer.terms(each.arguments)]
            for name, each in zip(source.externs, source.extern_signatures, strict=True)
        ],
        "failures": [_failure_entry(failure, shared) for failure in source.failures],
        "variables": writer.variables,
    }


def _failure_entry(failure: Failure, shared: bool) -> list[Any]:
    span = failure.span and astuple(failure.span.shareable() if shared else failure.span)
    return [failure.error_type.__name__, failure.message, span]


def _kernel_parts(entry: dict[str, Any]) -> tuple[str, tir.PrimFunc, KernelSource]:
    """Give a function that has the kernel's signature and none of its work, and the source."""
    reader, result = Reader(entry["variables"]), entry["result"]
    value = tir.intrinsics.ret(tir.Var("result", result)) if result else tir.const(0)
    body: tir.Stmt = tir.Evaluate(value)
    for view in reversed(reader.nodes(entry["views"])):
        body = tir.DeclBuffer(view, body)
    function = tir.PrimFunc(
        reader.nodes(entry["parameters"]),
        body,
        buffer_map=FrozenMap(map(reader.nodes, entry["buffers"])),
        attrs=Attributes({"tir.noalias": entry["noalias"]}),
    )
    source = KernelSource(
        text=entry["text"],
        inputs=reader.nodes(entry["inputs"]),
        externs=tuple(name for name, _, _ in entry["externs"]),
        extern_signatures=tuple(
            ExternSignature(DataType(dtype), reader.nodes(kinds))
            for _, dtype, kinds in entry["externs"]
        ),
        array_sizes=tuple(map(reader.nodes, entry.get("array_sizes", ()))),
        written=frozenset(reader.nodes(entry["written"])),
        failures=tuple(
            Failure(getattr(error, kind), tuple(message), span and Span(*span))
            for kind, message, span in entry["failures"]
        ),
    )
    return entry["name"], function, source


def _graph_entry(graph: GraphSource) -> dict[str, Any]:
    """A constant is null for the next array, or else the parameters and value of a formula."""
    writer = Writer()
    constants = [
        None if isinstance(each, np.ndarray) else writer.terms([*each.params, each.body.value])
        for each in graph.constants
    ]
    return {
        "text": graph.text,
        "native": graph.native,
        "parameters": graph.parameters,
        "symbols": graph.symbols,
        "constants": constants,
        "variables": writer.variables,
    }


def _graph_source(entry: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> GraphSource:
    reader, remaining = Reader(entry["variables"]), list(reversed(arrays))

    def formula(terms: list[Any]) -> tir.PrimFunc:
        *params, value = reader.nodes(terms)
        return tir.PrimFunc(tuple(params), tir.Evaluate(value))

    constants = [remaining.pop() if each is None else formula(each) for each in entry["constants"]]
    parameters = {name: tuple(each) for name, each in entry["parameters"].items()}
    return GraphSource(
        entry["text"], tuple(constants), parameters, entry["symbols"], entry.get("native", "")
    )
