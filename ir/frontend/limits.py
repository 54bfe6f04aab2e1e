"""The input shapes for which a built module is right.

Limits are plain data, such as `{"inputs": {"x": ["n", 3]}, "conditions": [["<=", "n", 512]]}`.
Each condition is a term of `ir/tir/size_terms.py`, so a cached build can be tested without its IR.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ..tir.size_terms import evaluate

__all__ = ["Limits", "within"]

Limits: TypeAlias = dict[str, Any]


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
    return all(evaluate(condition, sizes) for condition in conditions)
