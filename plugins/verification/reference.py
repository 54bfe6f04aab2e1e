"""Running a function without any of the passes that are being checked.

Graphs and small kernels are interpreted. A large kernel is compiled with serial loops, by the
essential built-in passes alone.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from math import hypot
from typing import Any

import numpy as np

from ...backends import build_native
from ...ir import relax, tir
from ...ir.base import fingerprint
from ...ir.interpreter import run, run_graph
from ...ir.interpreter.differential.inputs import copied
from ...ir.interpreter.differential.survey import Survey, survey
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.analysis import needed_by
from ...ir.target import Target
from ...ir.tir.uniqueness import with_unique_definitions
from ...ir.transform import PassContext
from ...ir.traversal import deep_recursion, rewrite
from ..driver.pipeline import run_pipeline
from ..registry.specs import Phase

__all__ = ["NotRunnableError", "Outcome", "ReferenceRunner"]

_MOST_INTERPRETED = 20_000
_MOST_COMPILED = 20_000_000_000


class NotRunnableError(Exception):
    """A program that may be correct, but is too large to run or has no usable inputs."""


@dataclass
class Outcome:
    values: dict[str, Any] = field(default_factory=dict)
    """Each array as the call left it, and `"result"`. Tuples are taken apart."""
    surveys: list[Survey] = field(default_factory=list)

    @property
    def rounding(self) -> float:
        return hypot(*(each.rounding for each in self.surveys))

    @property
    def compiled(self) -> bool:
        return any(each.steps > _MOST_INTERPRETED for each in self.surveys)

    def add(self, name: str, value: Any) -> None:
        if isinstance(value, tuple) and not isinstance(value, relax.ShapeTuple):
            for position, each in enumerate(value):
                self.add(f"{name}[{position}]", each)
        elif value is not None and not callable(value):
            self.values[name] = np.asarray(value)


def _serial(node: Node) -> Node | None:
    is_marked = isinstance(node, tir.For) and node.kind is not tir.ForKind.SERIAL
    return node.replace(kind=tir.ForKind.SERIAL) if is_marked else None


class ReferenceRunner:
    def __init__(self) -> None:
        self._built: dict[str, Any] = {}

    def run(self, module: IRModule, name: str, inputs: Mapping[str, Any]) -> Outcome:
        """Call a function on copies of the inputs."""
        outcome, function = Outcome(), module[name]

        def run_kernel(kernel: tir.PrimFunc, *arguments: Any, module: IRModule = module) -> Any:
            outcome.surveys.append(found := survey(kernel, arguments, module))
            return self._kernel(kernel, arguments, module, found.steps)

        arguments = list(copied(dict(inputs)).values())
        may_print = isinstance(function, relax.Function) and not function.is_pure
        with deep_recursion(), redirect_stdout(io.StringIO()) if may_print else nullcontext():
            if isinstance(function, relax.Function):
                result = run_graph(function, *arguments, module=module, run_kernel=run_kernel)
            else:
                result = run_kernel(function, *arguments)
        for label, argument in zip(inputs, arguments, strict=True):
            outcome.add(label, argument)
        outcome.add("result", result)
        return outcome

    def _kernel(
        self, kernel: tir.PrimFunc, arguments: Sequence[Any], module: IRModule, steps: float
    ) -> Any:
        if steps <= _MOST_INTERPRETED:
            return run(kernel, *arguments, module=module)
        if steps > _MOST_COMPILED:
            raise NotRunnableError(f"one of its kernels takes about {steps:.0e} steps")
        needed = needed_by(module, kernel)
        # Kernels that differ only in their names and marks share their code.
        bare = kernel.replace(attrs={})
        key = fingerprint((bare, sorted(needed.items())))
        if key not in self._built:
            entry = "_".join(["reference", *needed])  # Longer than any name that is taken.
            self._built[key] = _compiled(IRModule({**needed, entry: bare}))[entry]
        return self._built[key](*arguments)


def _compiled(module: IRModule) -> Any:
    for name, function in module.functions.items():
        module[name] = rewrite(function, _serial)
    try:
        with Target.of("llvm"), PassContext():
            # The reference must not depend on any plugin that may be at fault, so it uses
            # neither outside passes nor the back-end hook.
            lowered = run_pipeline(
                with_unique_definitions(module),
                Phase.TIR,
                lambda entry: entry.owner.builtin and entry.spec.essential,
            )
            return build_native(lowered)
    except IndexError:
        raise  # An access that is sure to be out of bounds is the program's own fault.
    except Exception as error:
        raise NotRunnableError(
            f"it is too large to interpret, and does not compile: {error}"
        ) from error
