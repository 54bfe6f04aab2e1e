"""Functions that build calls of the `relax.nn` operators. Those of plugins appear here too."""

from typing import Any

from ...ir.relax.operator_functions import builtin_functions, registered_function

globals().update(_functions := builtin_functions("relax.nn"))
__all__ = list(_functions)


def __getattr__(name: str) -> Any:
    return registered_function("relax.nn", name)
