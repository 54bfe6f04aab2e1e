"""What plugins contribute."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Protocol

from ..ir.error import InvalidTypeError
from ..ir.module import IRModule
from ..ir.relax import PyExprMutator
from ..ir.relax.transform import mutated
from ..ir.tir import PrimFunc
from ..ir.tir.functor import PyStmtExprMutator
from ..ir.tir.tensor_intrinsic import Implementation, TensorIntrin
from ..ir.tir.transform import prim_func_pass
from ..ir.transform import Pass, PassContext, PassInfo

__all__ = ["BackendSpec", "IntrinsicSpec", "Named", "PassSpec", "Phase", "RuleSpec", "Spec"]


class Phase(IntEnum):
    """The stages of the pipeline, in order. Each says what form its passes see."""

    GRAPH = 1
    """Relax operators."""
    LEGALIZE = 2
    """Operators become calls of PrimFuncs."""
    FUSE = 3
    """Kernels are merged, and memory is planned."""
    SCHEDULE = 4
    """Kernels get their schedules."""
    TIR = 5
    """Scheduled PrimFuncs, with their blocks."""
    LOWER = 6
    """Blocks go, buffers become flat, and loops become vectors."""
    LOOPS = 7
    """Plain loops, in which every access has one index."""


class Named(Protocol):
    """What a hook returns a list of: a `Spec`, or its like from a lower layer."""

    noun: ClassVar[str]

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Spec:
    """A contribution, with a name that no other of its kind may have."""

    noun: ClassVar[str]

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidTypeError(f"a {self.noun}'s name is a string, not {self.name!r}")


@dataclass(frozen=True)
class PassSpec(Spec):
    """A pass, and its place in the pipeline."""

    noun = "pass"

    factory: Callable[..., Any]
    """A function of no arguments that gives a pass, or a mutator class, or the pass itself."""
    phase: Phase
    after: Collection[str] = ()
    before: Collection[str] = ()
    """Here and in `after`, a pass that is not installed is ignored."""
    default: bool = True
    """If false, it runs only when `required_pass` names it."""
    _: KW_ONLY
    essential: bool = False
    """Nothing can be built without it, so it cannot be disabled."""
    guard: bool = False
    """It proves safety, so it runs again on each function that a later outside pass changes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.factory):
            raise InvalidTypeError(f"the pass `{self.name}` needs a function or a mutator class")
        if not isinstance(self.phase, Phase):
            phases = ", ".join(f"Phase.{phase.name}" for phase in Phase)
            raise InvalidTypeError(
                f"the phase of `{self.name}` is {self.phase!r}\nUse one of {phases}."
            )
        for field in ("after", "before"):
            given = getattr(self, field)
            names = (given,) if isinstance(given, str) else tuple(given)
            if not all(isinstance(name, str) for name in names):
                raise InvalidTypeError(f"`{field}` of `{self.name}` must hold names of passes")
            object.__setattr__(self, field, names)

    def create(self) -> Pass:
        factory = self.factory
        if isinstance(factory, type) and issubclass(factory, PyStmtExprMutator | PyExprMutator):
            return _mutator_pass(factory, self.name)
        made = factory if isinstance(factory, Pass) else factory()
        if not isinstance(made, Pass):
            raise InvalidTypeError(f"its factory gave a {type(made).__name__}, not a pass")
        return made


def _mutator_pass(mutator: type[Any], name: str) -> Pass:
    # A subclass may have a constructor of its own, with no place for the module.
    first = next(iter(inspect.signature(mutator).parameters.values()), None)
    takes_module = first and (first.default is first.empty or first.name in ("mod", "module"))

    def instance(module: IRModule) -> Any:
        return mutator(module) if takes_module else mutator()

    if issubclass(mutator, PyExprMutator):
        return Pass(lambda module, context: mutated(module, instance(module)), PassInfo(0, name))

    def transform(function: PrimFunc, module: IRModule, context: PassContext) -> PrimFunc:
        return function.with_body(instance(module).visit_stmt(function.body))

    made: Pass = prim_func_pass(transform, name=name)
    return made


@dataclass(frozen=True)
class RuleSpec(Spec):
    """A way to schedule a block automatically. Outside rules are tried before the built-in ones."""

    noun = "schedule rule"

    apply: Callable[[Any], bool]
    """Takes a `Stage`. It schedules the block and gives True, or gives False."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.apply):
            raise InvalidTypeError(f"the schedule rule `{self.name}` needs a function of a stage")


@dataclass(frozen=True)
class BackendSpec(Spec):
    """A way to make a module callable. Its name is the kind of target that it serves."""

    noun = "back end"

    build: Callable[..., Any]
    """Takes the module and the `Target`. What it returns is the result of `tirjit.build`."""
    lowered: bool = True
    """If false, no pass runs, and `build` gets the program as it was written."""


@dataclass(frozen=True)
class IntrinsicSpec(Spec):
    """A micro-kernel for `tensorize`, with the arguments of `TensorIntrin.register`."""

    noun = "intrinsic"

    desc: PrimFunc
    impl: Implementation

    @cached_property
    def intrinsic(self) -> TensorIntrin:
        return TensorIntrin.of(self.name, self.desc, self.impl)
