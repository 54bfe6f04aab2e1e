"""Building a module for declared input shapes, with the limits within which it is right."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, cast

from .. import relax, tir
from ..dtype import INT64
from ..error import InvalidValueError
from ..module import IRModule
from ..operators.shapes import number_of
from ..relax.analysis import remove_all_unused
from ..relax.locality import with_exact_outputs
from ..traversal import deep_recursion
from .graph import GraphBuilder
from .limits import Limits
from .needs import NeedsShapes, NeedsValue
from .sizes import Size, Sizes

__all__ = ["Specialized", "build_module"]


class Specialized(NamedTuple):
    module: IRModule
    limits: Limits
    """The input shapes for which it is right, which `limits.within` tests."""


@deep_recursion()
def build_module(
    inputs: Mapping[str, tuple[Sequence[Any], str]],
    body: Callable[..., Any],
    specialized: Mapping[str, Any] | None = None,
    refuted: Collection[str] = (),
) -> Specialized:
    """Build `main` from `body(graph, *inputs)`, which gives a tensor or a tuple of them.

    Each input is a shape and a dtype. A size that is None, a name or a `tir.Var` is symbolic. If
    `body` finds that two such sizes must be equal, it runs again with one variable for both.

    `NeedsShapes` asks for constant shapes. If a `NeedsValue` has a `probe`, run that, and build
    again with its result in `specialized`, under the error's name.

    `refuted` holds the `repr` of conditions in the limits of an earlier build. Where the opposite
    may be assumed in place of one, it is.
    """
    variables: dict[Any, tir.Var] = {}
    shapes = {name: _shape(name, shape, variables) for name, (shape, _) in inputs.items()}
    replaced: dict[tir.Var, tir.PrimExpr] = {}
    while True:
        graph, sizes = GraphBuilder(), Sizes(variables.values(), replaced, refuted)
        graph.origins = ()
        params = [
            relax.Var(name, tir.substitute(relax.TensorStructInfo(shapes[name], dtype), replaced))
            for name, (_, dtype) in inputs.items()
        ]
        request = None
        with graph.function("main", params, sizes=sizes, specialized=specialized):
            try:
                result = body(graph, *params)
            except NeedsValue as error:
                if (result := error.value) is None:
                    raise
                request = error
                if isinstance(result, tir.PrimExpr):
                    result = graph.call("full", [], result, result.dtype)
            except InvalidValueError as error:
                if sizes.conditions or sizes.in_branches or replaced:
                    raise NeedsShapes(error.message) from error  # An assumption may be at fault.
                raise
            graph.emit_func_output(result)
        if request is not None or len(sizes.replaced) == len(replaced):
            break
        replaced = sizes.replaced
    equalities = (tir.EQ(var, size) for var, size in replaced.items())
    limits = {
        "inputs": {name: list(map(sizes.term, shape)) for name, shape in shapes.items()},
        "conditions": list(map(sizes.term, (*equalities, *sizes.conditions.values()))),
    }
    if sizes.in_branches:
        limits["in_branches"] = list(map(sizes.term, sizes.in_branches))
    module = graph.get()
    # Folding leaves the bindings of the constants that it has read.
    module["main"] = with_exact_outputs(remove_all_unused(cast(relax.Function, module["main"])))
    if request is not None:
        request.probe = Specialized(module, limits)
        raise request
    return Specialized(module, limits)


def _shape(name: str, shape: Sequence[Any], variables: dict[Any, tir.Var]) -> list[Size]:
    def extent(size: Any) -> Size:
        if isinstance(size, str | None):
            return variables.setdefault(size or object(), tir.Var(size or "size", INT64))
        if isinstance(size, tir.Var) and size.dtype.is_integer:
            wide = size if size.dtype is INT64 else tir.Var(size.name, INT64)
            return variables.setdefault(size, wide)
        if not isinstance(size := number_of(size), Integral) or int(size) < 0:
            raise InvalidValueError(f"`{name}` cannot have the shape {list(shape)}")
        return tir.const(int(size), INT64)

    return list(map(extent, shape))
