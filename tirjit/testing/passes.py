"""Assertions about a pass. Each takes a `PassSpec`, or anything that can be a spec's factory."""

import textwrap
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..ir.base import assert_structural_equal
from ..ir.error import InvalidTypeError, PassError, TirjitError
from ..ir.expr import BaseFunc
from ..ir.instrument import script_diff
from ..ir.module import IRModule
from ..ir.relax import Function
from ..ir.target import Target
from ..ir.transform import Pass, PassContext
from ..plugins import Owner, PassSpec, Phase, ordered_passes
from ..plugins.driver.pipeline import run_pipeline, step_of
from ..plugins.registry.factories import MutatorPass, pass_of
from ..plugins.registry.manager import Contribution
from ..plugins.verification.instrument import UncheckedWarning, VerifyResults
from ..script import from_source

__all__ = ["assert_keeps_results", "assert_pass_gives", "prepared_for", "sample_programs"]

Program = IRModule | BaseFunc | str


def sample_programs() -> dict[str, IRModule]:
    """Give small TIR and Relax programs, by name, that between them have most kinds of node."""
    from .samples import SAMPLES  # They take a moment to parse.

    return {name: _as_module(program) for name, program in SAMPLES.items()}


def assert_pass_gives(subject: Any, before: Program, expected: Program) -> None:
    """Run a pass on a program as it is written, and compare structurally. Text is parsed.

    Two bare functions are compared whatever their names.
    """
    __tracebackhide__ = True
    spec, given, wanted = _as_spec(subject), _parsed(before), _parsed(expected)
    module = _as_module(given)
    actual: Any = _as_step(spec)(module)
    if isinstance(given, BaseFunc) and isinstance(wanted, BaseFunc):
        actual = actual[module.get_global_vars()[0]].without_attr("global_symbol")
        wanted = wanted.without_attr("global_symbol")
    else:
        wanted = _as_module(wanted)
    try:
        assert_structural_equal(actual, wanted)
    except (TirjitError, ValueError) as error:
        detail = script_diff(wanted, actual, ("expected", "actual")) or str(error)
        raise AssertionError(f"`{spec.name}` gives another program\n{detail}") from None


def assert_keeps_results(
    subject: Any,
    programs: Program | Iterable[Program] | Mapping[str, Program] | None = None,
    *,
    phase: Phase | None = None,
    sizes: Mapping[str, Any] | None = None,
) -> list[str]:
    """Take each program to a pass's place in the pipeline, and run it before and after the pass.

    The programs are the samples unless some are given. The result names those that the pass
    changed: if it is empty, nothing was put to the test.
    """
    __tracebackhide__ = True
    spec, changed = _as_spec(subject, phase), []
    for name, program in _by_name(programs).items():
        module, verifier = prepared_for(spec, program), VerifyResults(sizes=sizes)
        try:
            with warnings.catch_warnings(), Target.of("llvm"), PassContext(instruments=[verifier]):
                warnings.simplefilter("error", UncheckedWarning)
                _as_step(spec)(module)
        except (PassError, UncheckedWarning) as error:
            raise AssertionError(
                f"on `{name}`, {error}\n\nThe pass was given:\n{module}"
            ) from error
        if verifier.checked:
            changed.append(name)
    return changed


def prepared_for(subject: Any, program: Program, *, phase: Phase | None = None) -> IRModule:
    """Give a program as a pass would get it: from `compile` if it has Relax, else from `build`.

    Of outside passes, only those that the spec names in `after` run first.
    """
    spec, module = _as_spec(subject, phase), _as_module(program)
    earlier = set()
    for other, owner in ordered_passes():
        if other.phase > spec.phase or other.name in (spec.name, *spec.before):
            break
        if owner.builtin or other.name in spec.after:
            earlier.add(other.name)
    first = Phase.GRAPH if module.functions_of(Function) else Phase.TIR
    with Target.of("llvm"), PassContext():
        return run_pipeline(module, first, lambda entry: entry.spec.name in earlier)


def _as_spec(subject: Any, phase: Phase | None = None) -> PassSpec:
    if isinstance(subject, PassSpec):
        return subject if phase is None else replace(subject, phase=phase)
    if not callable(subject):
        raise InvalidTypeError(f"expected a PassSpec, a pass or a mutator class, not {subject!r}")
    made = pass_of(subject, getattr(subject, "__name__", "mutator"))
    on_kernels = isinstance(made, MutatorPass) and not made.is_relax
    return PassSpec(made.info.name, made, phase or (Phase.TIR if on_kernels else Phase.GRAPH))


def _as_step(spec: PassSpec) -> Pass:
    return step_of(Contribution(spec, Owner("under test")))


def _parsed(program: Program) -> IRModule | BaseFunc:
    parsed = from_source(textwrap.dedent(program)) if isinstance(program, str) else program
    if not isinstance(parsed, IRModule | BaseFunc):
        raise InvalidTypeError(f"expected a module, a function or a script, not {parsed!r}")
    return parsed


def _as_module(program: Program) -> IRModule:
    parsed = _parsed(program)
    return parsed if isinstance(parsed, IRModule) else IRModule.from_expr(parsed)


def _by_name(programs: Any) -> Mapping[str, Program]:
    if programs is None:
        return sample_programs()
    if isinstance(programs, Mapping):
        return programs
    several = [programs] if isinstance(programs, Program) else programs
    return {f"program {number}": each for number, each in enumerate(several)}
