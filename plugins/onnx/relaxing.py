"""Dropping the assumptions about sizes that a feed breaks, while keeping the sizes open.

The result depends on which assumptions broke and not on the sizes themselves, so one more variant
serves every feed that breaks the same ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...ir.frontend.limits import Limits
from ...ir.tir.size_terms import evaluate

__all__ = ["Relaxation", "relaxed"]


class Relaxation(NamedTuple):
    sizes: tuple[tuple[tuple[str, int], int | None], ...] = ()
    """What replaces the declared size, by input and axis. None is a variable of its own."""
    refuted: tuple[str, ...] = ()
    """The conditions that the import must not choose, as `Sizes` takes them."""


def _variables(term: Any) -> Iterator[str]:
    if isinstance(term, str):
        yield term
    elif isinstance(term, list):
        for operand in term[1:]:
            yield from _variables(operand)


def relaxed(
    old: Relaxation, limits: Limits, shapes: Mapping[str, Sequence[int]], *, every_branch: bool
) -> Relaxation | None:
    """Take one step towards limits that admit the shapes, or give None if there is none."""
    places: dict[str, dict[tuple[str, int], int]] = defaultdict(dict)
    for name, declared in limits["inputs"].items():
        for axis, size in enumerate(declared):
            if isinstance(size, str):
                places[size][name, axis] = shapes[name][axis]

    def replacing(new: Mapping[tuple[str, int], int | None]) -> Relaxation:
        # The variables are numbered anew, so the refuted conditions would mean something else.
        return Relaxation(tuple(sorted({**dict(old.sizes), **new}.items())))

    if unequal := [at for each in places.values() if len({*each.values()}) > 1 for at in each]:
        return replacing(dict.fromkeys(unequal))
    sizes = {variable: min(each.values()) for variable, each in places.items()}
    conditions = [*limits["conditions"], *(limits.get("in_branches", ()) if every_branch else ())]
    broken = [each for each in conditions if not evaluate(each, sizes)]
    # Broadcasting and reshaping treat 0 and 1 apart, which only a constant size lets them do.
    involved = {variable for each in broken for variable in _variables(each)}
    if special := {at: n for each in involved for at, n in places[each].items() if n <= 1}:
        return replacing(special)
    if broken and repr(broken[0]) not in old.refuted:
        return old._replace(refuted=(*old.refuted, repr(broken[0])))
    return None
