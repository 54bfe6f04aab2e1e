"""Selection by booleans.

`a[mask]` is computed as in NumPy, and also remembers the whole of `a`. Arithmetic on such arrays is
done in both forms. So `a[m] = a[m] * 2` can be a select, and the compressed forms go unread.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ....ir.arith.normalizer import LARGEST_COUNT
from ....ir.tir import PrimExpr, Var, op
from ..program.builder import current, index
from .elements import Dtype, Element
from .maps import COUNT, compute, copy_of, empty, store
from .reductions import reduced
from .row_sorts import clamped
from .scalars import INT, is_scalar, range_of
from .values import Array

__all__ = ["Selected", "Selection", "in_both_forms", "selected_of", "selection_of"]


@dataclass(eq=False)
class Selection:
    """A mask, as it was at one time."""

    mask: Array
    count: PrimExpr
    made_at: int
    scope: object

    def compressed(self, element: Callable[..., Element], dtype: Dtype) -> Array:
        """Give the elements where the mask holds, in C order."""
        builder = current()
        # Each element is stored, and the next overwrites an unwanted one. That needs no branch.
        result, found = empty([self.count + 1], dtype), builder.cell(index(0))
        with ExitStack() as loops:
            at = [loops.enter_context(builder.loop(extent)) for extent in self.mask.extents]
            place = builder.let(found[()])
            store(result, [place], element(*at))
            builder.assign(found, place + index(self.mask.at(*at)))
        return result.viewed([self.count], lambda place: [place])

    @cached_property
    def places(self) -> Array:
        return self.compressed(lambda at: at, INT)

    def pick(self, array: Array) -> Array:
        if array.ndim == 1:  # One scalar pass serves all the arrays that a mask picks from.
            last, places = array.extents[0] - 1, self.places
            result = compute(
                [self.count], array.dtype, lambda k: array.at(clamped(places.at(k), 0, last))
            )
        else:
            result = self.compressed(array.at, array.dtype)
        result.selected = Selected(self, copy_of(array), current().clock())
        return result


class Selected(NamedTuple):
    selection: Selection
    whole: Array
    """Of the mask's shape. Its other elements mean nothing."""
    made_at: int


def selection_of(mask: Array) -> Selection:
    builder = current()
    known: Selection | None = mask.selection
    if known and known.scope is builder.body and known.made_at > mask.storage.written_at:
        return known
    frozen = copy_of(mask, np.dtype(bool))
    total = reduced(np.add, frozen.extents, range(mask.ndim), INT, frozen.at)
    count = builder.let(total.at(), COUNT)
    assert isinstance(count, Var)
    builder.limit(
        count, 0, mask.count if range_of(mask.count)[1] < LARGEST_COUNT else LARGEST_COUNT
    )
    builder.analyzer.assume(op.less_equal(count, mask.count))
    found = mask.selection = Selection(frozen, count, builder.clock(), builder.body)
    return found


def selected_of(value: Any) -> Selected | None:
    """Give the whole form of an array, if it has one that is up to date."""
    selected: Selected | None = value.selected if isinstance(value, Array) else None
    if selected and selected.selection.scope is current().body:
        return selected if selected.made_at > value.storage.written_at else None
    return None


def in_both_forms(apply: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
    """Apply an elementwise operation, and again to the whole forms if all arrays have them."""
    result, forms = apply(operands), [selected_of(each) for each in operands if not is_scalar(each)]
    first = forms[0] if forms else None
    if first and all(each and each.selection is first.selection for each in forms):
        whole = apply([each if is_scalar(each) else each.selected.whole for each in operands])
        result.selected = Selected(first.selection, whole, current().clock())
    return result
