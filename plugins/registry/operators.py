"""The operators of all plugins, as the lower layers see them."""

from collections.abc import Iterator, Mapping

from ...ir.error import MissingNameError, suggestion
from ...ir.operators import Operator
from .manager import plugin_manager

__all__ = ["RegisteredOperators"]


class RegisteredOperators(Mapping[str, Operator]):
    """By full name, such as `relax.add`."""

    def __init__(self) -> None:
        self._found = plugin_manager().contributions(Operator)

    def __getitem__(self, name: str) -> Operator:
        if name not in self._found:
            raise MissingNameError(
                f"there is no operator `{name}`{suggestion(name, self, 0.85)}\n"
                "A plugin can add one through the `tirjit_operators` hook."
            )
        return self._found[name].spec

    def __contains__(self, name: object) -> bool:
        return name in self._found

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)
