"""Running a small model on inputs in Fortran order, as pandas gives them, without copying them.

The transpose of such an array is contiguous. So a second model takes that and transposes it back,
and fusion lets the first kernel read the array where it lies.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...ir.error import TirjitError
from .interface import Feed
from .model_source import ModelSource

__all__ = ["fortran_inputs", "fortran_shortcut"]

_FEWEST_BYTES = 16 << 10
"""A smaller array is copied in about the time that a call takes."""
_LARGEST_MODEL = 1 << 20
_MOST_NODES = 16
"""A larger model takes far longer than the copy, and is not worth compiling twice."""


def _is_fortran(array: Any) -> bool:
    return type(array) is np.ndarray and array.flags.fnc


def fortran_inputs(feed: Feed) -> tuple[str, ...]:
    """Name the inputs that are worth reading in Fortran order."""
    return tuple(
        n for n, each in feed.items() if _is_fortran(each) and each.nbytes >= _FEWEST_BYTES
    )


def fortran_shortcut(
    source: ModelSource, names: tuple[str, ...], opened: Callable[[Any], Any]
) -> Callable[[Mapping[str, Any]], Any] | None:
    """Give a function that runs a feed with these inputs in Fortran order, or else gives None.

    `opened` makes the session of a model. A model that is not worth one gets no function.
    """
    if source.size > _LARGEST_MODEL or source.locations:
        return None
    import onnx

    try:
        model = onnx.ModelProto.FromString(source.portable())
    except TirjitError:  # Its file has been overwritten, which the first model can outlive.
        return None
    graph, inner = model.graph, {name: f"{name}.transposed.{source.digest[:8]}" for name in names}
    if len(graph.node) > _MOST_NODES or any(each.name in inner for each in graph.initializer):
        return None
    for each in (each for each in graph.input if each.name in inner):
        graph.node.insert(0, onnx.helper.make_node("Transpose", [inner[each.name]], [each.name]))
        each.name = inner[each.name]
        if each.type.tensor_type.shape.dim:
            each.type.tensor_type.shape.dim.reverse()
    try:
        run = opened(model).run
    except TirjitError:  # Such as for a model that imports no operator set with `Transpose`.
        return None

    def shortcut(feed: Mapping[str, Any]) -> Any:
        if type(feed) is not dict:
            return None
        given = feed.copy()
        for name in names:
            if inner[name] in given or not _is_fortran(array := given.pop(name, None)):
                return None
            given[inner[name]] = array.T
        try:
            return run(None, given)
        except TirjitError:  # The first model reports it, with the user's names and shapes.
            return None

    return shortcut
