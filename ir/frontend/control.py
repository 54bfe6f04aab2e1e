"""Branches and loops that are decided at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from .. import relax, tir
from ..dtype import BOOL, INT64
from ..error import InvalidTypeError, InvalidValueError
from ..operators.shapes import same_size
from ..relax.builtins import item
from .graph import GraphBuilder, Region
from .needs import NeedsShapes, NeedsValue
from .sizes import Size
from .values import dtype_of, shape_of

__all__ = ["branch", "loop", "split_on"]

Build = Callable[[], list[Any]]
Iteration = Callable[[Size, list[Any]], list[Any]]

_FIRST_CAPACITY = 16


def _merged(
    graph: GraphBuilder, test: Any, sides: Sequence[Region], request: Callable[[], NoReturn]
) -> Any:
    """Emit an `if`. Its results get new sizes where those of the two sides differ."""
    (chosen, firsts), (other, seconds) = sides
    if list(map(dtype_of, firsts)) != list(map(dtype_of, seconds)):
        raise InvalidTypeError("the branches differ in the number or the dtypes of their results")
    shapes = []
    for first, second in zip(map(shape_of, firsts), map(shape_of, seconds), strict=True):
        if len(first) != len(second):
            request()
        shapes.append([a if same_size(a, b) else None for a, b in zip(first, second, strict=True)])
    return graph.bind_control_flow(relax.If(test, chosen, other), shapes)


def _side(graph: GraphBuilder, build: Build, request: Callable[[], NoReturn]) -> Region:
    try:
        return graph.region(build)
    except NeedsValue as error:
        if error.depth > graph.depth:  # The value exists only once this side is known to run.
            request()
        raise


def branch(graph: GraphBuilder, condition: Any, *builders: Build) -> list[Any]:
    """Give the results of the first branch if a tensor is true, and else of the second."""
    if dtype_of(condition) is not BOOL:
        raise InvalidTypeError(f"the condition must be bool, not {dtype_of(condition)}")
    test = graph.call("reshape", condition, [])
    if graph.is_constant(test):
        return builders[not graph.evaluate(test)]()
    known, request = graph.data.specialization(condition)
    if known is not None:
        return builders[not known.item()]()
    sides: list[Any] = []
    for build in builders:
        try:
            sides.append(_side(graph, build, request))
        except InvalidValueError as error:
            # With fixed shapes, a branch that does not fit them is an error only if it is taken.
            both_fail = any(isinstance(each, Exception) for each in sides)
            if (
                both_fail
                or isinstance(error, NeedsValue | NeedsShapes)
                or not graph.sizes.are_fixed
            ):
                raise
            sides.append(error)
    for place, side in enumerate(sides):
        if isinstance(side, InvalidValueError):
            name = f"the condition of a branch that cannot run ({side.message})"
            graph.check(item(test), tir.const(bool(place)), name)
            return builders[1 - place]()
    return list(_merged(graph, test, sides, request))


def split_on(graph: GraphBuilder, condition: tir.PrimExpr, build: Build) -> list[Any]:
    """Build once where a condition on sizes holds and once where it does not, under an `if`.

    If one of the two is an error, the other is left, after a check.
    """
    known, request = graph.data.specialization(condition)
    is_given: list[bool] = []

    def given(holds: bool) -> list[Any]:
        graph.sizes.learn(condition, holds)
        results = build()
        is_given[:] = [each is not None for each in results]
        return [each for each in results if each is not None]

    def only(holds: bool, message: str) -> list[Any]:
        graph.sizes.check_at_run_time(condition, message, holds)
        return build()

    if known is not None:
        return only(bool(known), "the model was compiled for another rank")
    sides: list[Region] = []
    for holds in (False, True):
        try:
            sides.insert(0, _side(graph, partial(given, holds), request))
        except (NeedsValue, NeedsShapes):
            raise
        except InvalidValueError as error:
            return only(not holds, error.message)
    results = iter(_merged(graph, relax.PrimValue(condition), sides, request))
    return [next(results) if each else None for each in is_given]


def _on_sizes(graph: GraphBuilder, condition: Any, *builders: Callable[[], Any]) -> Any:
    def request() -> NoReturn:
        raise InvalidValueError("the rank of a scan output changes")

    sides = [graph.region(lambda: [build()]) for build in builders]  # noqa: B023
    return _merged(graph, relax.PrimValue(condition), sides, request)[0]


class _Body:
    """A loop's body, built for carried values of some shapes. None is a size that varies."""

    def __init__(
        self, graph: GraphBuilder, initial: Sequence[Any], shapes: list[Any], iteration: Iteration
    ) -> None:
        self.counter = tir.Var("iteration", INT64)
        self.carried = tuple(
            relax.Var(
                "carried",
                relax.TensorStructInfo(
                    None if _varies(shape) else shape, dtype_of(each), None, len(shape)
                ),
            )
            for each, shape in zip(initial, shapes, strict=True)
        )
        self.shapes: list[Any] = []
        """The given shapes, with None too for each size that an iteration changes."""

        def build() -> list[Any]:
            results = iteration(self.counter, list(map(graph.with_shape, self.carried, shapes)))
            if len(results) < len(initial):
                raise InvalidValueError(f"the body gives too few values for {len(initial)} carried")
            for place, (old, new, shape) in enumerate(zip(initial, results, shapes, strict=False)):
                if dtype_of(new) is not dtype_of(old) or len(shape_of(new)) != len(shape):
                    raise InvalidTypeError(
                        f"a carried value of {old.struct_info} becomes one of {new.struct_info}"
                    )
                pairs = zip(shape, shape_of(new), strict=True)
                kept = [
                    a if a is not None and graph.sizes.proves_equal(a, b) else None
                    for a, b in pairs
                ]
                self.shapes.append(kept)
                results[place] = new if _varies(kept) else graph.with_shape(new, kept)
            return results

        try:
            self.sequence, self.results = graph.region(build, self.counter, self.carried)
        except NeedsValue as error:
            if error.depth > graph.depth:
                raise InvalidValueError(
                    "a value that is computed in the loop decides a rank or an axis"
                ) from error
            raise


def _varies(*shapes: Sequence[Size]) -> int:
    return sum(size is None for shape in shapes for size in shape)


def _fixed_point(
    graph: GraphBuilder, initial: Sequence[Any], shapes: list[Any], iteration: Iteration
) -> _Body:
    """Rebuild the body until every size that it changes is treated as varying."""
    while _varies(*(body := _Body(graph, initial, shapes, iteration)).shapes) > _varies(*shapes):
        shapes = body.shapes
    return body


def _with_capacity(graph: GraphBuilder, stack: Any, row: Any, counter: tir.Var) -> Any:
    """Double the buffer of a scan output if it is full. The first row decides its other sizes."""

    def grown() -> Any:
        return _on_sizes(
            graph,
            tir.op.equal(counter, 0),
            lambda: graph.call("zeros", [_FIRST_CAPACITY, *shape_of(row)], dtype_of(row)),
            lambda: graph.call("concat", [stack, stack], 0),
        )

    return _on_sizes(graph, counter >= shape_of(stack)[0], grown, lambda: stack)


def loop(
    graph: GraphBuilder,
    count: Size | None,
    initial: Sequence[Any],
    iteration: Iteration,
    *,
    has_condition: bool = False,
) -> list[Any]:
    """Emit a loop of at most `count` iterations, or while the first carried value is true.

    `iteration(counter, carried)` gives the next values, and then any scan outputs. The results are
    the last values, and then each scan output of all iterations, stacked along a new first axis.
    """
    initial, outer, width = (
        list(map(graph.materialized, initial)),
        graph.sizes.variables(),
        len(initial),
    )
    body = _fixed_point(graph, initial, list(map(shape_of, initial)), iteration)
    if has_condition and count is not None and graph.is_true(initial[0]):
        has_condition = not (body.results[0] is body.carried[0] or graph.is_true(body.results[0]))
    rows = body.results[width:]
    row_shapes = [
        [size if outer.issuperset(tir.variables_in(tir.as_expr(size))) else None for size in shape]
        for shape in map(shape_of, rows)
    ]
    grows = bool(rows) and (has_condition or count is None or _varies(*row_shapes) > 0)
    length = (
        None
        if grows or count is None
        else graph.sizes.simplified(tir.op.maximum(relax.as_size(count), 0))
    )

    def stacking(counter: tir.Var, carried: list[Any]) -> list[Any]:
        results = iteration(counter, carried[:width])
        for place in range(width, len(results)):
            row, stack = graph.materialized(results[place]), carried[place]
            stack = _with_capacity(graph, stack, row, counter) if grows else stack
            row = graph.call("expand_dims", row, [0])
            results[place] = graph.call(
                "strided_set", stack, row, [0], [counter], [counter + 1], [1], True
            )
        return [*results, graph.scalar(counter + 1)] if grows else results

    if rows:
        shapes = [[length, *shape] for shape in row_shapes]
        for shape, row in zip(shapes, rows, strict=True):
            sizes = [0 if size is None else size for size in shape]
            initial.append(graph.call("zeros", sizes, dtype_of(row)))
        initial += [graph.scalar(0)] * grows
        body = _fixed_point(graph, initial, [*body.shapes, *shapes, *[[]] * grows], stacking)
    limit = None if count is None else relax.PrimValue(relax.as_size(count))
    test = relax.SeqExpr((), body.carried[0]) if has_condition else None
    emitted = relax.Loop(limit, tuple(initial), body.counter, body.carried, test, body.sequence)
    results = graph.bind_control_flow(emitted, body.shapes)
    if grows:
        length = graph.elements(results.pop()).elements.item()
        graph.sizes.require(length >= 0, "a loop ran a negative number of times")
        results[width:] = [
            graph.call("strided_slice", stack, [0], [0], [length], [1], True)
            for stack in results[width:]
        ]
    return results
