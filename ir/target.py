"""What to build for, and where arrays live."""

from __future__ import annotations

import json
import shlex
import warnings
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from . import services
from .error import InvalidTypeError, InvalidValueError
from .machine import Machine, named_machine

__all__ = ["CPU_KINDS", "Device", "Target", "TargetKind", "cpu", "device"]

CPU_KINDS = ("llvm", "c")
"""The kinds of target that mean this CPU. `"cpu"` is another spelling of the first."""

_GPU_KINDS = frozenset(
    {"cuda", "nvptx", "rocm", "hip", "metal", "opencl", "vulkan", "webgpu", "gpu", "nvidia"}
)
_LIST_OPTIONS = frozenset({"keys", "libs", "mattr"})

_entered: ContextVar[tuple[Target, ...]] = ContextVar("entered_targets", default=())


@dataclass(frozen=True)
class Device:
    """The CPU, under the name that TVM programs pass around."""

    kDLCPU: ClassVar[int] = 1
    device_type: ClassVar[int] = kDLCPU
    exist: ClassVar[bool] = True

    device_id: int = 0

    @property
    def index(self) -> int:
        return self.device_id

    def sync(self) -> None:
        """Do nothing: a kernel has finished when its call returns."""

    def __repr__(self) -> str:
        return f"cpu({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    return Device(dev_id)


def device(dev_type: Any = "cpu", dev_id: int = 0) -> Device:
    """Give the device that a name such as `"cpu:0"`, a target or a DLPack code stands for."""
    if isinstance(dev_type, Device):
        return dev_type
    if dev_type == Device.kDLCPU:
        return Device(dev_id)
    name, _, number = str(dev_type).strip().partition(" ")[0].partition(":")
    if name not in (*CPU_KINDS, "cpu", "interpreter") or not (number or "0").isdecimal():
        raise InvalidValueError(
            f"there is no device {dev_type!r}: tirjit runs on the CPU, and on no GPU\n"
            "Use `tirjit.cpu()`."
        )
    return Device(int(number) if number else dev_id)


class TargetKind(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


class Target:
    """A kind of back end with its options, such as `"llvm -mcpu=native --num-cores=1"`.

    `-mcpu`, `-mattr`, `-mtriple` and `-num-cores` describe the `machine` that schedules are made
    for. The machine code is always for this CPU. All options are in `attrs`, for plugins to read.
    """

    kind: TargetKind
    attrs: Mapping[str, Any]
    host: Target | None

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        options = _options(target)
        name = options.pop("kind", None)
        if not name or not isinstance(name, str):
            raise InvalidValueError(f"the target {target!r} names no kind\nUse 'llvm'.")
        own_host = options.pop("host", None)
        host = host or own_host
        self.kind = TargetKind("llvm" if name == "cpu" else name)
        self.attrs = MappingProxyType(options)
        self.host = Target(host) if host else None
        if type(cores := options.get("num-cores", 1)) is not int or cores < 1:
            raise InvalidValueError(f"`-num-cores` must be a whole number above 0, not {cores!r}")

    @staticmethod
    def of(target: Any) -> Target:
        """Read a `target` argument. None means the current target, or else this CPU."""
        if target is None:
            return Target.current() or Target()
        return target if isinstance(target, Target) else Target(target)

    @staticmethod
    def from_device(dev: Any) -> Target:
        device(dev)
        return Target()

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """Give the target of this thread's innermost `with target:`."""
        entered = _entered.get()
        if not entered and not allow_none:
            raise InvalidValueError("there is no current target\nUse `with Target('llvm'):`.")
        return entered[-1] if entered else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    @property
    def is_gpu(self) -> bool:
        return self.kind.name.partition("/")[0] in _GPU_KINDS  # Tags read "nvidia/a100".

    @property
    def keys(self) -> list[str]:
        return list(self.attrs.get("keys", ["gpu" if self.is_gpu else "cpu"]))

    @property
    def mcpu(self) -> str:
        return str(self.attrs.get("mcpu", ""))

    @property
    def mattr(self) -> list[str]:
        listed = self.attrs.get("mattr", ())
        return listed.split(",") if isinstance(listed, str) else list(listed)

    @cached_property
    def machine(self) -> Machine:
        """The CPU to schedule for. What the options leave open is as on this one."""
        host, name = services.host_machine.get(), self.mcpu
        host_is_arm, triple = "neon" in host.features, str(self.attrs.get("mtriple", ""))
        is_arm = triple.startswith(("aarch64", "arm")) if triple else host_is_arm
        if name == "generic" or (not name and is_arm != host_is_arm):
            name = "aarch64" if is_arm else "x86-64"
        model = host if name in ("", "native", host.name) else named_machine(name)
        if model is None:
            warnings.warn(
                f"tirjit has no description of `-mcpu={name}`, and schedules for {host.name}\n"
                "Name a similar CPU, such as haswell, skylake-avx512 or neoverse-n1.",
                stacklevel=1,  # The caller is whichever pass first needs the machine.
            )
        threads = self.attrs.get("num-cores", host.threads)
        return replace((model or host).with_features(self.mattr), threads=threads)

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    def export(self) -> dict[str, Any]:
        """Give a dictionary from which the constructor makes an equal target."""
        host = {"host": self.host.export()} if self.host else {}
        return {"kind": self.kind.name, **self.attrs, **host}

    def unsupported(self, known_kinds: Iterable[str]) -> InvalidValueError:
        """Give the error for a target that no back end serves."""
        cause = (
            f"cannot build for `{self.kind}`: tirjit compiles for the CPU, and for no GPU"
            if self.is_gpu
            else f"no back end builds for the target `{self.kind}`"
        )
        return InvalidValueError(f"{cause}\nUse one of {', '.join(map(repr, known_kinds))}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self.export() == other.export()

    def __hash__(self) -> int:
        return hash(self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.export(),)

    def __repr__(self) -> str:
        words = [self.kind.name]
        for key, value in sorted(self.attrs.items()):
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            words.append(f"-{key}" if value is True else f"-{key}={shlex.quote(text)}")
        return " ".join(words)


def _options(target: Any) -> dict[str, Any]:
    if isinstance(target, Target):
        return target.export()
    if isinstance(target, Mapping):
        return dict(target)
    if not isinstance(target, str):
        raise InvalidTypeError(
            f"a target is a string, a dictionary or a Target, not {type(target).__name__}"
        )
    try:
        if target.lstrip().startswith("{"):
            return dict(json.loads(target))
        return _parse_words(shlex.split(target))
    except ValueError as error:
        raise InvalidValueError(f"cannot read the target {target!r}: {error}") from None


def _parse_words(words: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"kind": words.pop(0)} if words else {}
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            raise ValueError(f"expected an option such as -mcpu=native, got {word!r}")
        key, equals, value = word.lstrip("-").partition("=")
        if not equals and words and not words[0].startswith("-"):
            value = words.pop(0)
        elif not equals:
            options[key] = True
            continue
        if key in _LIST_OPTIONS:
            options[key] = value.split(",")
        else:
            options[key] = int(value) if value.isdecimal() else value
    return options
