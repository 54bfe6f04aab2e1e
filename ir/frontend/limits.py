"""The input shapes for which a built module is right. Testing them needs no IR.

Limits are plain data, such as `{"inputs": {"x": ["n", 3]}, "conditions": [["<=", "n", 512]]}`.
A term is an integer, the name of a size, or a list of an operation and its operands.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

__all__ = ["Limits", "within"]

Limits: TypeAlias = dict[str, Any]

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
}


def value_of(term: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(term, list):
        return _OPERATIONS[term[0]](*(value_of(operand, sizes) for operand in term[1:]))
    return sizes[term] if isinstance(term, str) else term


def within(
    limits: Limits, shapes: Mapping[str, Sequence[int]], *, every_branch: bool = False
) -> bool:
    """Tell whether inputs of these shapes, by name, may be given to the module.

    A branch checks its own conditions if it is taken. They count only with `every_branch`.
    """
    sizes: dict[str, int] = {}
    for name, declared in limits["inputs"].items():
        if name not in shapes or len(shapes[name]) != len(declared):
            return False
        for size, real in zip(declared, map(int, shapes[name]), strict=True):
            if real != (sizes.setdefault(size, real) if isinstance(size, str) else size):
                return False
    conditions = [*limits["conditions"], *(limits.get("in_branches", ()) if every_branch else ())]
    return all(value_of(condition, sizes) for condition in conditions)
