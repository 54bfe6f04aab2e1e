"""What plugins contribute."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Protocol

from ...ir.error import InvalidTypeError
from ...ir.tir import PrimFunc
from ...ir.tir.tensor_intrinsic import Implementation, TensorIntrin
from ...ir.transform import Pass
from .factories import pass_of

__all__ = [
    "BackendSpec",
    "ConverterSpec",
    "FrontendSpec",
    "InstrumentSpec",
    "IntrinsicSpec",
    "Named",
    "NumpyFunctionSpec",
    "PassSpec",
    "Phase",
    "RuleSpec",
    "ScheduleStoreSpec",
    "Spec",
]

ONNX_DOMAIN = "ai.onnx"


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
    """An item of a hook's result: a `Spec`, or a class of a lower layer such as `Operator`."""

    noun: ClassVar[str]

    @property
    def name(self) -> str: ...


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some of Python's own functions do not tell their signatures.
        pass
    return True


@dataclass(frozen=True)
class Spec:
    """A contribution, with a name that no other of its kind may have."""

    noun: ClassVar[str]

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidTypeError(f"a {self.noun}'s name is a string, not {self.name!r}")

    def _require(self, function: object, count: int, arguments: str) -> None:
        if not _accepts(function, count):
            raise InvalidTypeError(f"the {self.noun} `{self.name}` needs a function of {arguments}")

    def _freeze_strings(self, field: str, contents: str) -> None:
        """Make a tuple of a field that holds one string or several."""
        given = getattr(self, field)
        strings = (given,) if isinstance(given, str) else tuple(given)
        if not all(isinstance(each, str) for each in strings):
            raise InvalidTypeError(f"`{field}` of `{self.name}` must hold {contents}")
        object.__setattr__(self, field, strings)


@dataclass(frozen=True)
class PassSpec(Spec):
    """A pass, and its place in the pipeline."""

    noun = "pass"

    factory: Callable[..., Any]
    """A function of no arguments that gives a pass or a mutator, a mutator class, or a pass."""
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
    per_kernel: bool = False
    """It reads nothing but the PrimFunc that it rewrites, so a worker process may run it."""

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
            self._freeze_strings(field, "names of passes")

    def create(self) -> Pass:
        return pass_of(self.factory, self.name)


@dataclass(frozen=True)
class RuleSpec(Spec):
    """A way to schedule a block automatically. Outside rules are tried before the built-in ones."""

    noun = "schedule rule"

    apply: Callable[[Any], bool]
    """Takes a `Stage`. It schedules the block and gives True, or gives False."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.apply, 1, "a stage")


@dataclass(frozen=True)
class ScheduleStoreSpec(Spec):
    """A store of ready-made schedules, which the automatic scheduler asks before any rule."""

    noun = "schedule store"

    find: Callable[[PrimFunc], Callable[[Any, str], bool] | None]
    """Gives None for a kernel that it lacks. Otherwise it gives a function of a `Schedule` and the
    kernel's name, which takes all its steps and gives True, or takes none and gives False."""
    digest: Callable[[], str]
    """Gives a text that changes whenever the contents do. It is part of the cache key."""
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Gives a context manager that is pickled for worker processes, to select the same contents."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.find, 1, "a kernel")
        self._require(self.digest, 0, "no arguments as `digest`")
        self._require(self.context, 0, "no arguments as `context`")


@dataclass(frozen=True)
class InstrumentSpec(Spec):
    """A pass instrument that the command line can switch on by name."""

    noun = "instrument"

    create: Callable[[], Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.create, 0, "no arguments")


@dataclass(frozen=True)
class FrontendSpec(Spec):
    """A way to read a kind of object or file as a program."""

    noun = "front end"

    load: Callable[[Any], Any]
    """Takes the object, or the file's `Path`. It gives an IRModule, a function of the IR or a
    `Model`. For a file of several programs, it gives a dictionary of objects to load, by name."""
    _: KW_ONLY
    accepts: Callable[[Any], bool] = lambda source: False
    """Tells whether an object is its own. Any object may be asked, so it should import little."""
    suffixes: Collection[str] = ()
    """Those of its files, such as ".onnx"."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.load, 1, "an object or a path")
        self._require(self.accepts, 1, "an object as `accepts`")
        self._freeze_strings("suffixes", "strings")
        if not all(each.startswith(".") and each == each.lower() for each in self.suffixes):
            raise InvalidTypeError(f"a suffix of `{self.name}` is a dot and lower case, as in .txt")


@dataclass(frozen=True)
class BackendSpec(Spec):
    """A way to make a module callable. Its name is the kind of target that it serves."""

    noun = "back end"

    build: Callable[..., Any]
    """Takes the module and the `Target`. What it returns is the result of `tirjit.build`."""
    lowered: bool = True
    """If false, no pass runs, and `build` gets the program as it was written."""
    _: KW_ONLY
    save: Callable[[Any], bytes] | None = None
    load: Callable[[bytes], Any] | None = None
    """With these two, which turn a result into bytes and back, it gets the build cache."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.build, 2, "a module and a target")
        if self.save or self.load:
            self._require(self.save, 1, "a result as `save`")
            self._require(self.load, 1, "bytes as `load`")


@dataclass(frozen=True)
class IntrinsicSpec(Spec):
    """A micro-kernel for `tensorize`, with the arguments of `TensorIntrin.register`."""

    noun = "intrinsic"

    desc: PrimFunc
    impl: Implementation

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.desc, PrimFunc):
            raise InvalidTypeError(f"the intrinsic `{self.name}` needs a PrimFunc to describe it")

    @cached_property
    def intrinsic(self) -> TensorIntrin:
        return TensorIntrin.of(self.name, self.desc, self.impl)


@dataclass(frozen=True)
class NumpyFunctionSpec(Spec):
    """What `jit` compiles in the place of a function, whose full name is this spec's."""

    noun = "NumPy function"

    implementation: Callable[..., Any]
    """It takes the same arguments, and is compiled as a helper of the user's would be."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "." not in self.name or not callable(self.implementation):
            raise InvalidTypeError(
                f"the NumPy function `{self.name}` needs a full name, as `scipy.special.expit` is, "
                "and a function to compile for it"
            )


@dataclass(frozen=True)
class ConverterSpec:
    """The translation of an ONNX operator, from one opset on until a later converter takes over."""

    noun: ClassVar[str] = "ONNX converter"

    op_type: str
    convert: Callable[..., Any]
    _: KW_ONLY
    domain: str = ""
    """ONNX's own operators have the domain "", which is also spelt "ai.onnx"."""
    since: int = 1

    def __post_init__(self) -> None:
        if not (self.op_type and isinstance(self.op_type, str) and isinstance(self.domain, str)):
            raise InvalidTypeError(
                f"an ONNX operator's type and domain are strings, "
                f"not {self.op_type!r} and {self.domain!r}"
            )
        if not callable(self.convert):
            raise InvalidTypeError(f"the ONNX converter of `{self.op_type}` needs a function")
        if type(self.since) is not int or self.since < 1:
            raise InvalidTypeError(
                f"`since` of `{self.op_type}` is an opset from 1 up, not {self.since!r}"
            )

    @property
    def name(self) -> str:
        return f"{self.domain or ONNX_DOMAIN}::{self.op_type}-{self.since}"

    def translates(self, op_type: str, domain: str) -> bool:
        return (self.op_type, self.domain or ONNX_DOMAIN) == (op_type, domain or ONNX_DOMAIN)
