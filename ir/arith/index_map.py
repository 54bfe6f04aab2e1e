"""Maps from one set of indices to another, such as the layout of a buffer."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from .. import tir
from ..dtype import INT32, INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..node import Node, binds, converted, ignored, node
from ..tir import PrimExpr, Range, Var, op
from ..tir.expr import as_exprs
from ..tir.truth import describing
from ..traversal import rewrite
from .analyzer import Analyzer
from .conditions import negated
from .inversion import Preimage, preimage
from .rendering import render

__all__ = ["NUMPY_OPERATIONS", "IndexMap", "index_dtype_of"]

# Unlike `size_terms.OPERATORS`, these work on whole arrays of indices.
NUMPY_OPERATIONS: dict[type, Callable[..., Any]] = {
    tir.Add: np.add,
    tir.Sub: np.subtract,
    tir.Mul: np.multiply,
    tir.FloorDiv: np.floor_divide,
    tir.FloorMod: np.mod,
    tir.Min: np.minimum,
    tir.Max: np.maximum,
}


def index_dtype_of(expressions: Iterable[PrimExpr]) -> DataType:
    """Give the type in which to render indices that are made of these."""
    return INT32 if all(each.dtype is INT32 for each in expressions) else INT64


@node
class IndexMap(Node):
    """`final_indices` as functions of `initial_indices`. Make one with `from_func`."""

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"

    initial_indices: tuple[Var, ...] = binds(tuple)
    final_indices: tuple[PrimExpr, ...] = converted(as_exprs)
    inverse_index_map: IndexMap | None = ignored(default=None)
    """What `inverse` gives. Scheduling works out an inverse for itself."""

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: IndexMap | Callable[..., Any] | None = None,
        *,
        index_dtype: str | DataType = "int64",
    ) -> IndexMap:
        """Trace a function such as `lambda i, j: (j // 4, i, j % 4)`. `*args` needs `ndim`."""
        index_map, separators = IndexMap.from_func_with_separators(
            mapping_function, ndim, inverse_index_map, index_dtype=index_dtype
        )
        if separators:
            raise InvalidValueError(
                "`IndexMap.AXIS_SEPARATOR` asks for memory of several dimensions, and a CPU's is "
                "flat\nLeave the separator out."
            )
        return index_map

    @staticmethod
    def from_func_with_separators(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: IndexMap | Callable[..., Any] | None = None,
        *,
        index_dtype: str | DataType = "int64",
    ) -> tuple[IndexMap, list[int]]:
        """Give the map, and the places among its results where `AXIS_SEPARATOR` stood."""
        positional, named = _parameters(mapping_function, ndim, DataType(index_dtype))
        with describing(lambda var: var not in {*positional, *named.values()}):
            returned = mapping_function(*positional, **named)
        results: list[PrimExpr] = []
        separators = []
        for result in returned if isinstance(returned, list | tuple) else [returned]:
            if isinstance(result, str) and result == IndexMap.AXIS_SEPARATOR:
                separators.append(len(results))
            elif isinstance(result, PrimExpr | numbers.Real):
                results.append(tir.as_expr(result))
            else:
                raise InvalidTypeError(f"an index map gives expressions, not {result!r}")
        if inverse_index_map is not None and not isinstance(inverse_index_map, IndexMap):
            inverse_index_map = IndexMap.from_func(
                inverse_index_map, len(results), index_dtype=index_dtype
            )
        initial = (*positional, *named.values())
        return IndexMap(initial, tuple(results), inverse_index_map), separators

    def map_indices(
        self, indices: Iterable[Any], analyzer: Analyzer | None = None
    ) -> list[PrimExpr]:
        """Apply the map to a point."""
        given = dict(zip(self.initial_indices, self._one_each(as_exprs(indices)), strict=True))
        analyzer, mapped = analyzer or Analyzer(), []
        for final in self.final_indices:
            if isinstance(final, Var):
                mapped.append(given.get(final, final))
            else:
                parts = [given.get(var, var) for var in tir.variables_in(final)]
                dtype = index_dtype_of(parts or given.values())
                mapped.append(_simplified(analyzer, tir.substitute(final, given), dtype))
        return mapped

    def map_ranges(self, ranges: Iterable[Range], analyzer: Analyzer | None = None) -> list[Range]:
        """Give a bounding box of the image of a box."""
        analyzer, box = analyzer or Analyzer(), self._one_each(list(ranges))
        steps = [Var("step", index_dtype_of([each.min, each.extent])) for each in box]
        relax = {
            step: Range(each.extent)
            for step, each in zip(steps, box, strict=True)
            if not op.is_constant(each.extent, 1)
        }
        point = [e.min + s if s in relax else e.min for s, e in zip(steps, box, strict=True)]
        mapped = []
        for index in self.map_indices(point, analyzer):
            if tir.uses_any(index, relax):
                low, high = self._limits(analyzer, index, relax)
                mapped.append(Range.from_min_extent(low, analyzer.simplify(high - low + 1)))
            else:
                mapped.append(Range.from_min_extent(index, 1))
        return mapped

    def map_shape(self, shape: Iterable[Any], analyzer: Analyzer | None = None) -> list[PrimExpr]:
        """Give the shape that holds a mapped array. `i % 4` asks for 4, however short `i` is."""
        analyzer, extents = analyzer or Analyzer(), self._one_each(as_exprs(shape))
        relax = dict(zip(self.initial_indices, map(Range, extents), strict=True))
        dtype = index_dtype_of(extents)

        def full_period(part: Node) -> Var | None:
            if not isinstance(part, tir.FloorMod) or not analyzer.can_prove(part.b > 0):
                return None
            relax[phase := Var("phase", part.dtype)] = Range(part.b)
            return phase

        mapped = []
        with analyzer.scope():
            for extent in extents:
                analyzer.assume(extent >= 0)
            for final in self.final_indices:
                low, high = self._limits(analyzer, rewrite(final, before=full_period), relax)
                with analyzer.constraint_scope(tir.intrinsics.all_of(*(n > 0 for n in extents))):
                    if not analyzer.can_prove(low >= 0):
                        raise InvalidValueError(f"the index `{final}` of {self} may be negative")
                mapped.append(_simplified(analyzer, op.maximum(high + 1, 0), dtype))
        return mapped

    def map_ndarray(self, arr_src: Any) -> Any:
        """Give an array in the new layout, with zeros as padding: a NumPy array or an NDArray."""
        source = np.asarray(arr_src)
        shape = [op.constant_of(extent) for extent in self.map_shape(source.shape)]
        axes: Sequence[Any] = np.indices(source.shape, sparse=True)
        grid = dict(zip(self.initial_indices, axes, strict=True))
        places = [_evaluated(index, grid) for index in self.map_indices(self.initial_indices)]
        result = np.zeros([extent or 0 for extent in shape], source.dtype)
        result[tuple(np.broadcast_to(place, source.shape) for place in places)] = source
        return type(arr_src)(result) if hasattr(arr_src, "numpy") else result

    map_tensor = map_ndarray

    def inverse(self, shape: Iterable[Any]) -> IndexMap:
        """Give the inverse over a shape or some ranges, where the map leaves no padding."""
        if self.inverse_index_map is not None:
            return self.inverse_index_map
        inverse, padding = self.non_surjective_inverse(shape)
        if not op.is_constant(padding, 0):
            raise InvalidValueError(
                f"{self} leaves padding where `{padding}`\nUse `non_surjective_inverse`."
            )
        return inverse

    def non_surjective_inverse(self, shape: Iterable[Any]) -> tuple[IndexMap, PrimExpr]:
        """Give the inverse, and the condition on its indices under which they are padding."""
        box = [each if isinstance(each, Range) else Range(each) for each in shape]
        extents = self.map_shape(each.end for each in box)
        dtype = index_dtype_of(self.initial_indices)
        point = {Var(f"axis{place}", dtype): Range(size) for place, size in enumerate(extents)}
        found = self.preimage(box, point, Analyzer())
        if found is None:
            raise InvalidValueError(f"could not prove that {self} is one to one")
        return IndexMap(tuple(point), tuple(found.values.values())), negated(found.exists)

    def preimage(
        self, box: Sequence[Range], point: dict[Var, Range], analyzer: Analyzer
    ) -> Preimage | None:
        """Give the initial indices, within a box, that map to a point."""
        ranges = dict(zip(self.initial_indices, self._one_each(box), strict=True))
        return preimage(analyzer, self.final_indices, ranges, point)

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        """Try to prove that two maps give the same indices everywhere."""
        if len(self.initial_indices) != len(other_map.initial_indices):
            return False
        theirs = other_map.map_indices(self.initial_indices)
        return len(theirs) == len(self.final_indices) and all(
            map(Analyzer().can_prove_equal, self.final_indices, theirs)
        )

    def script(self, **options: Any) -> str:
        point = [Var(var.name) for var in self.initial_indices]
        if len({var.name for var in point}) < len(point):
            point = [Var(f"i{place}") for place in range(len(point))]
        results = [str(index) for index in self.map_indices(point)]
        listed = ", ".join(results) + "," * (len(results) == 1)
        return f"T.index_map(lambda {', '.join(var.name for var in point)}: ({listed}))"

    def _one_each(self, items: Sequence[Any]) -> Sequence[Any]:
        if len(items) != len(self.initial_indices):
            raise InvalidValueError(
                f"{self} takes {len(self.initial_indices)} indices, but {len(items)} are given"
            )
        return items

    def _limits(
        self, analyzer: Analyzer, index: PrimExpr, relax: dict[Var, Range]
    ) -> tuple[PrimExpr, PrimExpr]:
        low, high = analyzer.interval(index, relax)
        if low is None or high is None:
            raise InvalidValueError(f"could not find the range of `{index}` in {self}")
        return low, high


def _simplified(analyzer: Analyzer, index: PrimExpr, dtype: DataType) -> PrimExpr:
    return render(analyzer.polynomial(index), dtype) if index.dtype.is_integer else index


def _parameters(
    function: Callable[..., Any], ndim: int | None, dtype: DataType
) -> tuple[list[Var], dict[str, Var]]:
    """Make a variable for each index that a function takes, by position and by name."""
    if not callable(function):
        raise InvalidTypeError(f"an index map is a function or an IndexMap, not {function!r}")
    parameters = inspect.signature(function).parameters.values()
    # A default, as in `lambda j, width=width: ...`, holds a value and is no index.
    free = [each for each in parameters if each.default is each.empty]
    names = [each.name for each in free if each.kind <= each.POSITIONAL_OR_KEYWORD]
    keywords = [each.name for each in free if each.kind is each.KEYWORD_ONLY]
    for starred in (each.name for each in free if each.kind is each.VAR_POSITIONAL):
        if ndim is None:
            raise InvalidValueError(f"an index map with `*{starred}` needs `ndim`")
        names += [f"{starred}_{place}" for place in range(ndim - len(names) - len(keywords))]
    if ndim is not None and len(names) + len(keywords) != ndim:
        raise InvalidValueError(
            f"the index map takes {len(names) + len(keywords)} indices, but there are {ndim}"
        )
    return [Var(name, dtype) for name in names], {name: Var(name, dtype) for name in keywords}


def _evaluated(index: PrimExpr, grid: dict[Var, Any]) -> Any:
    match index:
        case tir.IntImm():
            return index.value
        case Var() if index in grid:
            return grid[index]
        case tir.Cast():
            return _evaluated(index.value, grid)
        case tir.BinaryExpr(a, b) if type(index) in NUMPY_OPERATIONS:
            return NUMPY_OPERATIONS[type(index)](_evaluated(a, grid), _evaluated(b, grid))
    raise InvalidValueError(f"cannot lay an array out by the index `{index}`")
