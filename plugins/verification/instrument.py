"""`VerifyResults`: which functions to run, on what, and whom to blame."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...ir import relax, tir
from ...ir.base import structural_equal
from ...ir.error import InvalidValueError, ResultChangedError, TirjitError
from ...ir.expr import BaseFunc
from ...ir.instrument import PassObserver, PassRecord
from ...ir.interpreter.differential.comparison import difference
from ...ir.interpreter.differential.inputs import STYLES, Inputs, candidates, named, perturbed
from ...ir.module import IRModule
from ...ir.relax.analysis import callees, needed_by
from ...ir.transform import PassContext
from ...ir.traversal import find
from .reference import NotRunnableError, Outcome, ReferenceRunner

__all__ = ["UncheckedWarning", "VerifyResults"]

_PERTURBATIONS = 3


class UncheckedWarning(UserWarning):
    """A function that `VerifyResults` could not run, and so says nothing about."""


class _Trial(NamedTuple):
    inputs: Inputs
    outcome: Outcome
    rounding: float
    """The error allowed, estimated from the first form of the program, before any scheduling."""


class _Baseline(NamedTuple):
    code: dict[str, BaseFunc]
    trials: list[_Trial]


class VerifyResults(PassObserver):
    """Runs each entry function before and after each pass, and raises if the answer changes.

    `sizes` fixes size variables and scalar parameters, by name. `inputs` gives, by the name of a
    function, the arguments to use in place of made-up ones.
    """

    def __init__(
        self,
        *,
        sizes: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Sequence[Any]] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self._sizes, self._inputs, self._seed = dict(sizes or {}), dict(inputs or {}), seed
        self._runner = ReferenceRunner()
        self._baselines: dict[str, _Baseline] = {}
        self.checked: list[tuple[str, str]] = []
        """Pairs of a pass, and a function whose code it changed and whose answer it kept."""
        self.unchecked: dict[str, str] = {}
        """Why each function that gave an `UncheckedWarning` could not be compared."""

    def exit_pass_ctx(self) -> None:
        self._runner, self._baselines = ReferenceRunner(), {}

    def finished(self, record: PassRecord, result: IRModule) -> None:
        outer = record.parent
        while outer and not outer.info.phase:
            outer = outer.parent
        if outer:
            return  # A pass of the pipeline is checked as a whole, not by its inner passes.
        with PassContext():
            for name in _entries(record.before):
                try:
                    self._check(record, result, name)
                except NotRunnableError as reason:
                    if name not in self.unchecked:
                        self.unchecked[name] = str(reason)
                        message = f"{record.info.label} is not checked on `{name}`: {reason}"
                        warnings.warn(message, UncheckedWarning, stacklevel=1)

    def _check(self, record: PassRecord, after: IRModule, name: str) -> None:
        before, info = record.before, record.info
        if name not in after:
            # A pass that the user calls may drop what it likes. A build keeps its entries.
            if info.phase and _is_exported(name, before):
                raise _error(record, name, "the function is gone")
            return
        old, new = _code(before, name), _code(after, name)
        baseline = self._baselines.get(name)
        trials = baseline.trials if baseline and _same_code(baseline.code, old) else []
        if not _same_code(old, new):
            if not info.phase and _signature(before[name]) != _signature(after[name]):
                raise NotRunnableError("the pass changes its parameters")
            trials = trials or list(self._first_trials(before, name))
            # Compiled code has been through the essential passes, so it cannot judge them.
            judged = [not (info.essential and trial.outcome.compiled) for trial in trials]
            trials = [
                self._repeated(trial, record, after, name) if is_judged else trial
                for trial, is_judged in zip(trials, judged, strict=True)
            ]
            if any(judged):
                self.checked.append((info.name, name))
        self._baselines[name] = _Baseline(new, trials)

    def _first_trials(self, module: IRModule, name: str) -> Iterator[_Trial]:
        function = module[name]
        if name in self._inputs:
            if len(given := self._inputs[name]) != len(function.params):
                counts = f"{len(function.params)} argument(s), and `inputs` gives {len(given)}"
                raise InvalidValueError(f"`{name}` takes {counts}")
            arrays = (np.asarray(each) if hasattr(each, "__array__") else each for each in given)
            yield self._first_that_runs(module, name, iter([named(function, arrays)]))
            return
        # Extreme values could keep a `while` from ending.
        extremes = not any(any(find(each, tir.While)) for each in _code(module, name).values())
        for number, style in enumerate(STYLES):
            if style.extreme and not extremes:
                continue
            inputs = candidates(function, style, self._sizes, self._seed + number)
            try:
                trial = self._first_that_runs(module, name, inputs)
            except NotRunnableError:
                if number == 0:
                    raise
                continue
            extremes &= not any(each.picks for each in trial.outcome.surveys)
            yield trial

    def _first_that_runs(self, module: IRModule, name: str, choices: Iterator[Inputs]) -> _Trial:
        failure: Exception | None = None
        try:
            for inputs in choices:
                try:
                    outcome = self._runner.run(module, name, inputs)
                    return _Trial(inputs, outcome, outcome.rounding)
                except NotRunnableError:
                    raise
                except Exception as error:  # A registered function may raise anything.
                    failure = failure or error
        except TirjitError as error:
            failure = error
        raise NotRunnableError(
            f"no inputs were found on which it runs: {failure}\n"
            "Give `VerifyResults` the `sizes` or the `inputs` to use."
        )

    def _repeated(self, trial: _Trial, record: PassRecord, after: IRModule, name: str) -> _Trial:
        try:
            outcome = self._runner.run(after, name, trial.inputs)
        except NotRunnableError:
            raise
        except Exception as error:
            cause = f"it now raises {type(error).__name__}: {error}"
            raise _error(record, name, cause, trial) from error
        neighbours = self._neighbours(trial, record.before, name)
        if found := difference(trial.outcome.values, outcome.values, trial.rounding, neighbours):
            raise _error(record, name, found, trial, outcome)
        return trial._replace(outcome=outcome)

    def _neighbours(self, trial: _Trial, module: IRModule, name: str) -> Iterator[dict[str, Any]]:
        for inputs in perturbed(trial.inputs, trial.rounding, _PERTURBATIONS):
            with suppress(TirjitError):  # The change may break an assertion of the program.
                yield self._runner.run(module, name, inputs).values


def _is_exported(name: str, module: IRModule) -> bool:
    """In a module with a graph, kernels are internal, and fusion may replace them."""
    function = module[name]
    has_graph = bool(module.functions_of(relax.Function))
    is_public = name == "main" or bool(function.get_attr("global_symbol"))
    return is_public and (isinstance(function, relax.Function) or not has_graph)


def _entries(module: IRModule) -> list[str]:
    functions = {name.name_hint: function for name, function in module.functions_items()}
    called = {
        callee.name_hint
        for name, function in functions.items()
        for callee in callees(function, module)
        if callee.name_hint != name
    }
    return [
        name
        for name, function in functions.items()
        if isinstance(function, tir.PrimFunc | relax.Function)
        and (name not in called or _is_exported(name, module))
    ]


def _code(module: IRModule, name: str) -> dict[str, BaseFunc]:
    return {name: module[name], **needed_by(module, module[name])}


def _same_code(old: dict[str, BaseFunc], new: dict[str, BaseFunc]) -> bool:
    return old.keys() == new.keys() and all(
        old[name] is new[name] or structural_equal(old[name], new[name]) for name in old
    )


def _signature(function: Any) -> list[Any]:
    def sizes(shape: Any) -> list[int | None]:
        return [each.value if isinstance(each, tir.IntImm) else None for each in shape or ()]

    if isinstance(function, tir.PrimFunc):
        buffers = (function.buffer_map.get(param) for param in function.params)
        return [each and (each.dtype, sizes(each.shape)) for each in buffers]
    types = (param.struct_info for param in function.params)
    return [
        (each.dtype, sizes(each.sizes)) if isinstance(each, relax.TensorStructInfo) else type(each)
        for each in types
    ]


def _shown(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    elements = np.array2string(value.ravel(), 200, threshold=8, edgeitems=3, separator=", ")
    return f"{value.dtype}{list(value.shape)} {elements}"


def _error(
    record: PassRecord,
    name: str,
    cause: str,
    trial: _Trial | None = None,
    outcome: Outcome | None = None,
) -> ResultChangedError:
    inputs = trial.inputs if trial else {}
    lines = [f"{record.info.label} changes the answer of `{name}`: {cause}"]
    if inputs:
        lines.append("These inputs show it, and the error's `inputs` holds them in full:")
        lines += (f"  {label} = {_shown(value)}" for label, value in inputs.items())
    error = ResultChangedError("\n".join(lines))
    error.pass_name, error.distribution = record.name, record.info.distribution
    error.function, error.inputs = name, inputs
    error.expected = trial.outcome.values if trial else {}
    error.actual = outcome.values if outcome else {}
    error.before, error.after = record.before, record.after
    return error
