"""One recorded call of a `Schedule` method."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from ..ir.error import InvalidValueError
from .handles import Handle

__all__ = ["DECISION", "Instruction", "InstructionKind"]

DECISION = "decision"
"""The parameter by which a sampling method is told its outcome. A trace keeps it apart."""


class InstructionKind:
    """A method that traces record. All that they need to know comes from its signature."""

    _known: ClassVar[dict[str, InstructionKind]] = {}

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method_name = method.__name__
        self.name = "".join(word.capitalize() for word in self.method_name.split("_"))
        signature = inspect.signature(method)
        parameters = list(signature.parameters.values())[1:]
        self.signature = signature.replace(parameters=parameters)
        self.is_sampling = DECISION in self.signature.parameters
        self.is_pure = self.is_sampling or self.method_name.startswith("get_")
        """Whether it leaves the program as it is."""
        self.returns_list = str(signature.return_annotation).startswith("list[")
        recorded = [parameter for parameter in parameters if parameter.name != DECISION]
        self.input_names = [each.name for each in recorded if "RV" in str(each.annotation)]
        self.attr_names = [each.name for each in recorded if each.name not in self.input_names]
        self.block_names = [each.name for each in recorded if "BlockRV" in str(each.annotation)]
        """The parameters in which a string is the name of a block."""
        starred = (each.name for each in recorded if each.kind is each.VAR_POSITIONAL)
        self.variadic = next(starred, None)
        InstructionKind._known[self.name] = self

    @staticmethod
    def get(name: str) -> InstructionKind:
        """Look a kind up by its name, such as `GetBlock`."""
        if name not in InstructionKind._known:
            raise InvalidValueError(f"there is no scheduling instruction {name!r}")
        return InstructionKind._known[name]

    def type_mismatch(self, arguments: Mapping[str, Any]) -> str | None:
        """Describe an argument that should be a string or a list, and is not."""
        for name, value in arguments.items():
            annotation = str(self.signature.parameters[name].annotation)
            if value is None and annotation.endswith(" | None"):
                continue
            if annotation in ("str", "str | None") and not isinstance(value, str):
                return f"`{name}` must be a string, not {type(value).__name__}"
            if annotation.startswith(("list[", "Sequence[")) and not isinstance(
                value, list | tuple
            ):
                return f"`{name}` must be a list, not {type(value).__name__}"
        return None

    def positional(self, arguments: dict[str, Any]) -> list[Any]:
        """Take out of `arguments` those that a call cannot pass by name, and list them."""
        if self.variadic is None:
            return []
        names = list(self.signature.parameters)
        leading = [arguments.pop(name, None) for name in names[: names.index(self.variadic)]]
        return [*leading, *arguments.pop(self.variadic, ())]

    def __repr__(self) -> str:
        return f"InstructionKind({self.name})"


class Instruction:
    """`inputs` are the arguments that can hold handles, and `attrs` are the others, in order."""

    def __init__(
        self,
        kind: InstructionKind,
        inputs: Iterable[Any],
        attrs: Iterable[Any],
        outputs: Iterable[Handle],
    ) -> None:
        self.kind = kind
        self.inputs = list(inputs)
        self.attrs = list(attrs)
        self.outputs = list(outputs)

    @staticmethod
    def of_call(
        kind: InstructionKind, arguments: Mapping[str, Any], outputs: Iterable[Handle]
    ) -> Instruction:
        inputs: list[Any] = []
        for name in kind.input_names:
            inputs += arguments[name] if name == kind.variadic else [arguments[name]]
        return Instruction(kind, inputs, [arguments[name] for name in kind.attr_names], outputs)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by parameter, in the order of the method's signature."""
        kind = self.kind
        given = dict(zip(kind.attr_names, self.attrs, strict=False))
        given.update(zip(kind.input_names, self.inputs, strict=False))
        if kind.variadic:
            given[kind.variadic] = self.inputs[kind.input_names.index(kind.variadic) :]
        return {name: given[name] for name in kind.signature.parameters if name in given}

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Instruction({self.kind.name}, attrs={self.attrs!r})"
