"""What the families share: layouts, window attributes, and reductions that keep their axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ... import tir
from ...arith import simplify_index
from ...dtype import DataType
from ...error import InvalidTypeError, InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ..shapes import accumulation_dtype, is_provable, reduction, shown, stage

__all__ = [
    "Layout",
    "Reader",
    "Window",
    "float_dtype",
    "image_letters",
    "one_of",
    "per_axis",
    "reduced",
    "widened",
    "window_attributes",
]

Reader = Callable[..., Any]
"""Gives an element from its indices."""


def image_letters(rank: int) -> str:
    """Give the usual layout for some spatial dimensions, such as NCHW."""
    return "NC" + "DHW"[-rank:]


class Layout:
    """An order of named axes. Definitions are written in the order `letters`, whatever it is."""

    def __init__(self, text: str, letters: str) -> None:
        if sorted(str(text)) != sorted(letters):
            raise InvalidValueError(f"the layout {text!r} is not an order of the axes {letters}")
        self.text, self.letters = text, letters
        self.places = [text.index(letter) for letter in letters]

    def sizes(self, x: Tensor) -> list[PrimExpr]:
        if x.ndim != len(self.text):
            raise InvalidValueError(f"the shape {shown(x.shape)} lacks the layout {self.text}")
        return [x.shape[place] for place in self.places]

    def arranged(self, values: Sequence[Any]) -> list[Any]:
        return [values[self.letters.index(letter)] for letter in self.text]

    def reader(self, x: Tensor) -> Reader:
        return lambda *at: x(*self.arranged(at))

    def stage(self, sizes: Sequence[Any], element: Reader, name: str) -> Tensor:
        return stage(
            self.arranged(sizes), lambda *at: element(*(at[place] for place in self.places)), name
        )


def one_of(value: Any, choices: Iterable[Any], name: str) -> None:
    if value not in (listed := list(choices)):
        raise InvalidValueError(f"`{name}` must be one of {listed}, not {value!r}")


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """Read an attribute that has an integer for each spatial axis, or one for all."""
    listed = list(value) if isinstance(value, Iterable) else [value]
    if not all(hasattr(each, "__index__") for each in listed):
        raise InvalidTypeError(f"`{name}` takes integers, not {value!r}")
    if len(listed) not in (1, rank) or any(int(each) < least for each in listed):
        raise InvalidValueError(f"`{name}` takes {rank} integer(s) from {least} up, not {value!r}")
    return tuple(map(int, listed * (rank // len(listed))))


def _sides(padding: Any, rank: int) -> tuple[int, ...]:
    listed = list(padding) if isinstance(padding, Iterable) else [padding]
    return per_axis(listed * 2 if len(listed) == rank else listed, 2 * rank, "padding", 0)


def window_attributes(rank: int) -> Callable[..., dict[str, Any]]:
    """Give the `canonical` of an operator that slides a window."""

    def canonical(**given: Any) -> dict[str, Any]:
        least = {"pool_size": 1, "strides": 1, "dilation": 1, "output_padding": 0}
        return {
            **{key: per_axis(given[key], rank, key, least[key]) for key in least if key in given},
            "padding": _sides(given["padding"], rank),
            "out_layout": given["out_layout"] or given.get("data_layout") or given["layout"],
        }

    return canonical


class Window(NamedTuple):
    """How a window slides along one axis."""

    taps: Any
    stride: int
    dilation: int
    before: int
    after: int

    @staticmethod
    def each(taps: Sequence[Any], strides: Any, dilation: Any, padding: Any) -> list[Window]:
        """`padding` is one width, one for each axis, or all those before and then all after."""
        rank = len(taps)
        steps = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
        sides = _sides(padding, rank)
        return list(map(Window, taps, *steps, sides[:rank], sides[rank:]))

    @property
    def span(self) -> Any:
        return (self.taps - 1) * self.dilation + 1

    def positions(self, size: PrimExpr) -> PrimExpr:
        """Give the number of positions at which it fits."""
        room = size + self.before + self.after - self.span
        # The padding that keeps a size, or divides it by the stride, keeps an empty image empty.
        if is_provable(room < 0) and not (
            is_provable(size < 1) and is_provable(room >= -self.stride)
        ):
            raise InvalidValueError(
                f"a window that spans {self.span} does not fit in a size of {size} and its padding"
            )
        return simplify_index(room // self.stride + 1)

    def tap_index(self, place: PrimExpr, tap: tir.IterVar) -> PrimExpr:
        """Give where a tap falls, counting from the start of the padding."""
        return place * self.stride + tap.var * self.dilation


def float_dtype(x: Tensor) -> DataType:
    """Give the type in which to compute on a tensor that must be floating."""
    if not x.dtype.is_float:
        raise InvalidTypeError(f"it needs floats, not {x.dtype}\nUse `astype`.")
    return accumulation_dtype(x.dtype)


def widened(read: Reader, dtype: DataType) -> Reader:
    return lambda *at: op.cast(read(*at), dtype)


def reduced(
    reducer: Any, shape: Sequence[Any], element: Reader, axes: Sequence[int], name: str
) -> Reader:
    """Reduce over some axes in a stage of its own. The reader takes all indices, as before."""
    result = reduction(reducer, shape, element, axes, name)
    return lambda *at: result(*(at[place] for place in range(len(shape)) if place not in axes))
