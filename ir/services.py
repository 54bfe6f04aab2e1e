"""What a lower layer needs from a higher one, with the type that both sides are checked against.

`tirjit/_wiring.py` gives each service a function that imports it. So nothing loads before its first
use, and no layer imports upwards. The types below come from `ir/` alone.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from . import relax as graph, tir
    from .instrument import PassObserver
    from .machine import Machine
    from .module import IRModule
    from .operators import Operator
    from .tir.tensor_intrinsic import TensorIntrin

Provided = TypeVar("Provided")
Key = TypeVar("Key")

IMPORT_TIME = time.time()
"""When tirjit was imported. A source file that is newer may differ from the code that runs."""


class Service(Generic[Provided]):
    get: Callable[[], Provided]

    def install(self, load: Callable[[], Provided]) -> None:
        self.get = load


class Printer(Protocol):
    """For the `script` and `show` methods of nodes."""

    def script(self, node: Any, **options: Any) -> str: ...
    def show(self, node: Any, *arguments: Any, **options: Any) -> None: ...


class Relax(Protocol):
    """For the methods of Relax nodes that build or analyse other nodes."""

    @property
    def BlockBuilder(self) -> type[graph.BlockBuilder]: ...
    @property
    def Call(self) -> Callable[..., graph.Call]: ...
    def call_operator(self, name: str, *arguments: Any) -> graph.Call: ...
    def is_base_of(self, base: graph.StructInfo, derived: graph.StructInfo) -> bool: ...
    def with_origins_of(self, old: graph.Function, new: graph.Function) -> graph.Function: ...
    def bind_params(self, f: graph.Function, values: Mapping[Any, Any], /) -> graph.Function: ...
    def bind_symbolic_vars(
        self, f: graph.Function, values: Mapping[Any, Any], /
    ) -> graph.Function: ...


class IntrinsicSource(Protocol):
    """A plugin's tensor intrinsic, which is made on first use."""

    @property
    def intrinsic(self) -> TensorIntrin: ...


class Compiler(Protocol):
    """For constant folding and `nn.Module.jit`, which run compiled code."""

    def evaluate(self, kernel: tir.PrimFunc, *arguments: Any) -> Any: ...
    def compile(self, mod: IRModule) -> Any: ...


class Workers(Protocol):
    """For the back end, to compile many kernels in other processes and show its progress."""

    def in_workers(
        self, function: Callable[[Any], Any], jobs: Mapping[Key, Any], activity: str
    ) -> dict[Key, Any]: ...
    def report(self, activity: str, done: int, total: int) -> None: ...


# From the upper layers of `ir/`.
printer: Service[Printer] = Service()
relax: Service[Relax] = Service()
topi: Service[Mapping[str, Callable[..., Any]]] = Service()
index_simplifier: Service[Callable[[tir.PrimExpr], tir.PrimExpr]] = Service()

# From `backends/`.
host_machine: Service[Machine] = Service()
extern_lookup: Service[Callable[[str], Callable[..., Any]]] = Service()
packed_caller: Service[Callable[Concatenate[str, ...], Any]] = Service()
array_extern_registrar: Service[
    Callable[[str, Callable[..., Any], Sequence[tir.Buffer | tir.Var]], None]
] = Service()

# From `plugins/`.
operators: Service[Mapping[str, Operator]] = Service()
intrinsics: Service[Mapping[str, IntrinsicSource]] = Service()
compiler: Service[Compiler] = Service()
workers: Service[Workers] = Service()
result_verifier: Service[type[PassObserver]] = Service()
