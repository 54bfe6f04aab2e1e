"""The record of a schedule's steps, which can be printed, stored, edited and replayed."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..ir.error import InvalidValueError, ScheduleError, TirjitError
from ..ir.terminal import show_python
from .arguments import decoded, encoded, python_source, translated
from .handles import BlockRV, Handle, LoopRV, SampleRV
from .instruction import DECISION, Instruction, InstructionKind

if TYPE_CHECKING:
    from .schedule import Schedule

__all__ = ["Trace"]

_FORMAT = "tirjit.trace"
_VERSION = 1
_LETTERS: dict[type, str] = {BlockRV: "b", LoopRV: "l"}

DecisionProvider = Callable[[Instruction, list[Any], list[Any], Any], Any]


class Trace:
    """Instructions in order, and the decisions of those that sample.

    `remove_postproc` drops the instructions from `enter_postproc` on.
    """

    def __init__(
        self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None
    ) -> None:
        self.insts = list(insts)
        self.decisions = dict(decisions or {})

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: Any = None) -> None:
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = decision

    def pop(self) -> Instruction | None:
        if not self.insts:
            return None
        self.decisions.pop(self.insts[-1], None)
        return self.insts.pop()

    def with_decision(
        self, inst: Instruction, decision: Any, remove_postproc: bool = False
    ) -> Trace:
        """Give a trace in which one sampling instruction decides otherwise. None draws anew."""
        if inst not in self.insts or not inst.kind.is_sampling:
            raise InvalidValueError(f"{inst!r} is not a sampling instruction of this trace")
        return _restricted(self._steps(remove_postproc), {**self.decisions, inst: decision})

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """Give the trace without the queries and samples whose results nothing uses."""
        used: set[Any] = set()
        kept = []

        def note(leaf: Any) -> Any:
            used.add(leaf)
            return leaf

        for step in reversed(self._steps(remove_postproc)):
            if not step.kind.is_pure or not used.isdisjoint(step.outputs):
                kept.append(step)
                translated(step.arguments, note)
        return _restricted(kept[::-1], self.decisions)

    def _steps(self, remove_postproc: bool) -> list[Instruction]:
        names = [step.kind.name for step in self.insts]
        cut = remove_postproc and "EnterPostproc" in names
        return self.insts[: names.index("EnterPostproc")] if cut else self.insts

    # Replaying.

    def apply_to_schedule(
        self,
        sch: Schedule,
        remove_postproc: bool = False,
        decision_provider: DecisionProvider | None = None,
    ) -> None:
        """Take the same steps on a schedule: all of them, or none if one is refused.

        `decision_provider(inst, inputs, attrs, decision)` may give another decision for each.
        """
        handles: dict[Any, Handle] = {}
        function_name = None

        def translate(leaf: Any) -> Any:
            if not isinstance(leaf, Handle):
                return sch.get_variable(leaf.name, function_name)
            if leaf not in handles:
                raise InvalidValueError(
                    "the trace uses a handle that none of its instructions gives"
                )
            return handles[leaf]

        with sch.transaction():
            for step in self._steps(remove_postproc):
                named = translated(step.arguments, translate)
                function_name = named.get("func_name", function_name)
                decision = self.decisions.get(step)
                if decision_provider is not None:
                    inputs = translated(step.inputs, translate)
                    decision = decision_provider(step, inputs, step.attrs, decision)
                if step.kind.is_sampling:
                    named[DECISION] = decision
                result = getattr(sch, step.kind.method_name)(*step.kind.positional(named), **named)
                outputs = [result] if isinstance(result, Handle) else result or []
                if len(outputs) != len(step.outputs):
                    raise ScheduleError(
                        f"`{step.kind.method_name}` gives {len(outputs)} result(s) here, but gave "
                        f"{len(step.outputs)} when it was recorded\n"
                        "The trace was made for a different program."
                    )
                handles.update(zip(step.outputs, outputs, strict=True))

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Schedule) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)

    # JSON.

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """Give plain data, ready for `json.dumps`."""
        names: dict[Any, str] = {}
        entries = []
        for step in self._steps(remove_postproc):
            arguments = step.arguments
            if self.decisions.get(step) is not None:
                arguments[DECISION] = self.decisions[step]
            stored = {name: encoded(value, names) for name, value in arguments.items()}
            for output in step.outputs:
                letter = _LETTERS.get(type(output), "v")
                names[output] = f"{letter}{len(names)}"
            outputs = [names[output] for output in step.outputs]
            entries.append({"kind": step.kind.name, "arguments": stored, "outputs": outputs})
        return {"format": _FORMAT, "version": _VERSION, "instructions": entries}

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        """Read what `as_json` gave, or its text. Nothing in it is ever run as code."""
        if isinstance(json_obj, str | bytes):
            try:
                json_obj = json.loads(json_obj)
            except (ValueError, RecursionError) as error:
                raise InvalidValueError(f"the trace is not valid JSON: {error}") from None
        if not isinstance(json_obj, dict) or json_obj.get("format") != _FORMAT:
            raise InvalidValueError(f'this is not a trace: it lacks "format": "{_FORMAT}"')
        if json_obj.get("version") != _VERSION:
            raise InvalidValueError(
                f"the trace has format version {json_obj.get('version')!r}, but this tirjit reads "
                f"version {_VERSION}\nRecord it again, or use the tirjit that wrote it."
            )
        if not isinstance(json_obj.get("instructions"), list):
            raise InvalidValueError("the trace is damaged: it has no list of instructions")
        trace = Trace()
        named: dict[str, Handle] = {}
        for number, entry in enumerate(json_obj["instructions"]):
            try:
                trace.append(*_read_instruction(entry, named))
            except (TirjitError, RecursionError) as error:
                raise InvalidValueError(
                    f"instruction {number} of the trace is damaged: {error}"
                ) from None
        return trace

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON to a file. A reader sees the old file or the new one, never a part."""
        text, target = json.dumps(self.as_json(), indent=1), Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_text(text + "\n", encoding="utf-8")
            draft.replace(target)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Trace:
        try:
            return Trace.from_json(Path(path).read_bytes())
        except OSError as error:
            raise InvalidValueError(f"cannot read the trace {path}: {error.strerror}") from None

    # Python.

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """Give statements that take the same steps on a schedule called `sch`."""
        lines, function_name = [], None
        for entry in self.as_json(remove_postproc)["instructions"]:
            kind, named = InstructionKind.get(entry["kind"]), entry["arguments"]
            function_name = named.get("func_name", function_name)
            parts = [python_source(value, function_name) for value in kind.positional(named)]
            parts += [
                f"{name}={python_source(value, function_name)}"
                for name, value in named.items()
                if value is not None or kind.signature.parameters[name].default is not None
            ]
            targets = ", ".join(entry["outputs"])
            targets += "," * (kind.returns_list and len(entry["outputs"]) == 1)
            call = f"sch.{kind.method_name}({', '.join(parts)})"
            lines.append(f"{targets} = {call}" if targets else call)
        needs_tir = any(re.search(r"\btir\.\w+\(", line) for line in lines)
        return ["from tirjit import tir"] * needs_tir + lines

    def __repr__(self) -> str:
        return "\n    ".join(["def apply_trace(sch):", *(self.as_python() or ["pass"])])

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        """Print the trace, in colour on a terminal or in a notebook."""
        show_python(str(self), style)


def _restricted(steps: list[Instruction], decisions: Mapping[Instruction, Any]) -> Trace:
    kept = {step: decisions[step] for step in steps if decisions.get(step) is not None}
    return Trace(steps, kept)


def _read_instruction(entry: Any, named: dict[str, Handle]) -> tuple[Instruction, Any]:
    match entry:
        case {"kind": str(name), "arguments": dict(stored), "outputs": list(output_names)}:
            kind = InstructionKind.get(name)
        case _:
            raise InvalidValueError('it needs a "kind", "arguments" and a list of "outputs"')
    arguments = {key: decoded(value, named) for key, value in stored.items()}
    try:
        call = kind.signature.bind(*kind.positional(arguments), **arguments)
    except TypeError as error:
        raise InvalidValueError(f"the arguments do not fit `{kind.method_name}`: {error}") from None
    call.apply_defaults()
    if mismatch := kind.type_mismatch(call.arguments):
        raise InvalidValueError(mismatch)
    for output in output_names:
        if not isinstance(output, str) or not re.fullmatch(r"[blv]\d+", output) or output in named:
            raise InvalidValueError(f"{output!r} is not a new name such as b0, l1 or v2")
        make: Any = {"b": BlockRV, "l": LoopRV}.get(output[0])
        named[output] = make() if make else SampleRV(output)
    step = Instruction.of_call(kind, call.arguments, [named[output] for output in output_names])
    return step, call.arguments.get(DECISION)
