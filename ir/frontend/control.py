"""Branches and loops that are decided as the model runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from .. import relax, tir
from ..dtype import BOOL, INT64
from ..error import InvalidTypeError, InvalidValueError
from ..operators.shapes import same_size
from ..relax.builtins import item
from .graph import Graph, Nested
from .needs import NeedsShapes, NeedsValue
from .sizes import Size
from .values import dtype_of, shape_of

__all__ = ["choice", "in_both_cases", "repeated"]

Build = Callable[[], list[Any]]
Turn = Callable[[Size, list[Any]], list[Any]]

_FIRST_CAPACITY = 16


def _merged(graph: Graph, test: Any, sides: Sequence[Nested], ask: Callable[[], NoReturn]) -> Any:
    """Emit an `if`. Its results get new sizes where those of the two sides differ."""
    (chosen, firsts), (other, seconds) = sides
    if list(map(dtype_of, firsts)) != list(map(dtype_of, seconds)):
        raise InvalidTypeError("the branches differ in the number or the dtypes of their results")
    shapes = []
    for first, second in zip(map(shape_of, firsts), map(shape_of, seconds), strict=True):
        if len(first) != len(second):
            ask()
        shapes.append([a if same_size(a, b) else None for a, b in zip(first, second, strict=True)])
    return graph.emit_control(relax.If(test, chosen, other), shapes)


def _side(graph: Graph, build: Build, ask: Callable[[], NoReturn]) -> Nested:
    try:
        return graph.nested(build)
    except NeedsValue as error:
        if error.depth > graph.depth:  # The value exists only once this side is known to run.
            ask()
        raise


def choice(graph: Graph, condition: Any, *builders: Build) -> list[Any]:
    """Give the results of the first branch if a tensor is true, and else of the second."""
    if dtype_of(condition) is not BOOL:
        raise InvalidTypeError(f"the condition must be bool, not {dtype_of(condition)}")
    test = graph.call("reshape", condition, [])
    if graph.is_constant(test):
        return builders[not graph.evaluate(test)]()
    answer, ask = graph.data.question(condition)
    if answer is not None:
        return builders[not answer.item()]()
    sides: list[Any] = []
    for build in builders:
        try:
            sides.append(_side(graph, build, ask))
        except InvalidValueError as error:
            # With fixed shapes, a branch that does not fit them is an error only if it is taken.
            is_last_hope = any(isinstance(each, Exception) for each in sides)
            if (
                is_last_hope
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
    return list(_merged(graph, test, sides, ask))


def in_both_cases(graph: Graph, condition: tir.PrimExpr, build: Build) -> list[Any]:
    """Build once where a condition on sizes holds and once where it does not, under an `if`.

    If one of the two is an error, the other is left, after a check.
    """
    answer, ask = graph.data.question(condition)
    is_given: list[bool] = []

    def given(holds: bool) -> list[Any]:
        graph.sizes.learn(condition, holds)
        results = build()
        is_given[:] = [each is not None for each in results]
        return [each for each in results if each is not None]

    def only(holds: bool, message: str) -> list[Any]:
        graph.sizes.insist(condition, message, holds)
        return build()

    if answer is not None:
        return only(bool(answer), "the model was compiled for another rank")
    sides: list[Nested] = []
    for holds in (False, True):
        try:
            sides.insert(0, _side(graph, partial(given, holds), ask))
        except (NeedsValue, NeedsShapes):
            raise
        except InvalidValueError as error:
            return only(not holds, error.message)
    results = iter(_merged(graph, relax.PrimValue(condition), sides, ask))
    return [next(results) if each else None for each in is_given]


def _on_sizes(graph: Graph, condition: Any, *builders: Callable[[], Any]) -> Any:
    def ask() -> NoReturn:
        raise InvalidValueError("the rank of a scan output changes")

    sides = [graph.nested(lambda: [build()]) for build in builders]  # noqa: B023
    return _merged(graph, relax.PrimValue(condition), sides, ask)[0]


class _Body:
    """A loop's turn, converted for carried values of some shapes. None is a size that varies."""

    def __init__(self, graph: Graph, initial: Sequence[Any], shapes: list[Any], turn: Turn) -> None:
        self.counter = tir.Var("turn", INT64)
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
        """Those that hold for the next values too."""

        def build() -> list[Any]:
            results = turn(self.counter, list(map(graph.shaped, self.carried, shapes)))
            if len(results) < len(initial):
                raise InvalidValueError(f"the body gives too few values for {len(initial)} carried")
            for place, (old, new, shape) in enumerate(zip(initial, results, shapes, strict=False)):
                if dtype_of(new) is not dtype_of(old) or len(shape_of(new)) != len(shape):
                    raise InvalidTypeError(
                        f"a carried value of {old.struct_info} becomes one of {new.struct_info}"
                    )
                pairs = zip(shape, shape_of(new), strict=True)
                kept = [
                    a if a is not None and graph.sizes.proves(graph.sizes.equal(a, b)) else None
                    for a, b in pairs
                ]
                self.shapes.append(kept)
                results[place] = new if _varies(kept) else graph.shaped(new, kept)
            return results

        try:
            self.sequence, self.results = graph.nested(build, self.counter, self.carried)
        except NeedsValue as error:
            if error.depth > graph.depth:
                raise InvalidValueError(
                    "a value that is computed in the loop decides a rank or an axis"
                ) from error
            raise


def _varies(*shapes: Sequence[Size]) -> int:
    return sum(size is None for shape in shapes for size in shape)


def _settled(graph: Graph, initial: Sequence[Any], shapes: list[Any], turn: Turn) -> _Body:
    """Convert a turn until every size that it changes is taken to vary."""
    while _varies(*(body := _Body(graph, initial, shapes, turn)).shapes) > _varies(*shapes):
        shapes = body.shapes
    return body


def _with_room(graph: Graph, stack: Any, row: Any, counter: tir.Var) -> Any:
    """Double a stack if it is full. The first row decides its other sizes."""

    def grown() -> Any:
        return _on_sizes(
            graph,
            tir.op.equal(counter, 0),
            lambda: graph.call("zeros", [_FIRST_CAPACITY, *shape_of(row)], dtype_of(row)),
            lambda: graph.call("concat", [stack, stack], 0),
        )

    return _on_sizes(graph, counter >= shape_of(stack)[0], grown, lambda: stack)


def repeated(
    graph: Graph, count: Size | None, initial: Sequence[Any], turn: Turn, *, has_condition: bool
) -> list[Any]:
    """Emit a loop of at most `count` turns, or while the first carried value is true.

    `turn(counter, carried)` gives the next values, and then any rows. The results are the last
    values, and then for each row the stack of those of all turns.
    """
    initial, outer, width = list(map(graph.real, initial)), graph.sizes.variables(), len(initial)
    body = _settled(graph, initial, list(map(shape_of, initial)), turn)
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
        results = turn(counter, carried[:width])
        for place in range(width, len(results)):
            row, stack = graph.real(results[place]), carried[place]
            stack = _with_room(graph, stack, row, counter) if grows else stack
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
        body = _settled(graph, initial, [*body.shapes, *shapes, *[[]] * grows], stacking)
    limit = None if count is None else relax.PrimValue(relax.as_size(count))
    test = relax.SeqExpr((), body.carried[0]) if has_condition else None
    loop = relax.Loop(limit, tuple(initial), body.counter, body.carried, test, body.sequence)
    results = graph.emit_control(loop, body.shapes)
    if grows:
        length = graph.elements(results.pop()).elements.item()
        graph.sizes.require(length >= 0, "a loop ran a negative number of times")
        results[width:] = [
            graph.call("strided_slice", stack, [0], [0], [length], [1], True)
            for stack in results[width:]
        ]
    return results
