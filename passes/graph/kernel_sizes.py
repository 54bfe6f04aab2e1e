"""Giving a kernel sizes of its own, in place of the formulas that its caller has for them.

Deep in a network, a tensor has a shape such as `(b, h // 14 * (w // 14) + 1, 384)`. The kernel
needs only `(b, size, 384)`, which is far easier to reason about, and equal to more kernels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...ir import relax, tir
from ...ir.arith import Analyzer, division, render
from ...ir.arith.polynomial import Atom, Compound, Polynomial, Quotient, variable
from ...ir.dtype import INT64
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.builtins import call_tir
from ...ir.relax.transform import with_calls_replaced
from ...ir.transform import pass_factory
from ...ir.traversal import rewrite, walk
from .kernel_calls import size_arguments
from .weights import private_calls

__all__ = ["SimplifyKernelSizes"]

_ARITHMETIC = (
    tir.IntImm | tir.Add | tir.Sub | tir.Mul | tir.FloorDiv | tir.FloorMod | tir.Min | tir.Max
)


@pass_factory(1)
def SimplifyKernelSizes(module: IRModule) -> IRModule:
    """Make a variable of each formula in a private kernel's shapes that alone uses its variables.

    Sizes that depend on each other, as those of a strided convolution do, keep their relation.
    """
    changed: dict[relax.Call, relax.Call] = {}
    for name, calls in private_calls(module).items():
        kernel = module[name]
        if tir.is_scheduled(kernel) or len(calls[0].args) < 3:
            continue
        given = [values for call in calls if (values := size_arguments(kernel, call)) is not None]
        if len(given) < len(calls):
            continue  # The kernel checks, when it runs, a relation that it would lose.
        if (sizes := _Sizes(kernel, len(calls[0].args[2]))).simplify():
            module[name], scalars = sizes.kernel()
            for call, values in zip(calls, given, strict=True):
                own = [tir.substitute(each, values) for each in scalars]
                made = call_tir(name, call.args[1], call.sinfo_args[0], own or None)
                changed[call] = call.replace(args=made.args).with_type(call.struct_info)
    return with_calls_replaced(module, lambda call: changed.get(call, call)) if changed else module


class _Change(NamedTuple):
    """A change of variables: `old` is written as `new`, in which `var` stands for `meaning`."""

    old: Polynomial
    new: Polynomial
    var: tir.Var
    meaning: Polynomial


class _Sizes:
    """Each size expression of one kernel, in terms of the variables that it has so far."""

    def __init__(self, kernel: tir.PrimFunc, scalars: int) -> None:
        self._kernel, self._params = kernel, kernel.params[:-scalars]
        self._known = known = Analyzer()
        known.enter(kernel)
        self._dimensions = [size for each in kernel.buffer_map.values() for size in each.shape]
        given = (*kernel.params[-scalars:], *self._dimensions)
        own = [e for e in given if isinstance(e, tir.Var) and e.dtype is INT64 and known.is_size(e)]
        self._meanings: dict[tir.Var, tir.PrimExpr] = {
            each: each for each in (*kernel.params[-scalars:], *own)
        }
        """The value of each variable, in those of the kernel as it was."""
        self._own = frozenset(own)
        self._values: dict[Node, Polynomial] = {}
        self._rewritten(self._record)

    def _record(self, size: tir.PrimExpr) -> tir.PrimExpr:
        self._values[size] = self._known.polynomial(size)
        return size

    def _rewritten(self, change: Any) -> tir.PrimFunc:
        """Apply a function to each largest expression of sizes alone. Drop the scalars."""
        buffers: dict[Node, Node] = {}

        def visit(node: Node) -> Node | None:
            if isinstance(node, tir.Buffer):
                if node not in buffers:
                    buffers[node] = node.map_parts(lambda part: rewrite(part, before=visit))
                return buffers[node]
            if isinstance(node, tir.IntImm):
                return node
            is_size = all(isinstance(e, _ARITHMETIC) or e in self._own for e in walk(node))
            return change(node) if is_size else None

        return rewrite(self._kernel.replace(params=self._params), before=visit, once=True)

    def simplify(self) -> bool:
        """Change variables for as long as that removes some. Tell whether it ever did."""
        before = self._values
        while any(map(self._applied, self._candidates())):
            pass
        return self._values is not before

    def _shapes(self) -> list[Polynomial]:
        shapes = (self._values[each] for each in self._dimensions if each in self._values)
        return list(dict.fromkeys(shapes))

    def _candidates(self) -> Iterator[Sequence[_Change]]:
        atoms = (each.atom for each in self._shapes())
        defined = {var for atom in atoms if atom and not atom.nesting for var in atom.variables}
        shapes = [
            each for each in self._shapes() if each.variables and not each.variables & defined
        ]
        shapes.sort(key=lambda shape: (shape.weight, shape.offset))
        yield from ([self._named(shape)] for shape in shapes)
        for atom in dict.fromkeys(atom for shape in shapes for atom in shape.atoms()):
            divisor = atom.right.constant if isinstance(atom, Quotient) else None
            if isinstance(atom, Quotient) and divisor and self._known.proves(atom.left):
                # Where `h` is `4 * size + rest`, `h // 8` is `size // 2`.
                change, rest = self._named(atom.polynomial), tir.Var("rest", INT64)
                self._known.bind(rest, tir.Range(divisor))
                yield [change._replace(old=atom.left, new=change.new * divisor + variable(rest))]
        # No index relates two areas without naming a side, so they can be independent.
        if len(areas := [each for each in shapes if not each.is_linear]) > 1:
            yield [*map(self._named, areas)]

    def _named(self, size: Polynomial) -> _Change:
        var = tir.SizeVar("size", INT64)
        return _Change(size, variable(var), var, size)

    def _applied(self, changes: Sequence[_Change]) -> bool:
        """Make some changes, unless a variable that they are to replace would still be used."""
        values = set(self._values.values())
        results = dict(zip(values, values, strict=True))
        for change in changes:
            results = {key: self._changed(each, change) for key, each in results.items()}
        gone = {var for e in changes for var in (e.old + e.new).variables if var is not e.var}
        if any(each.variables & gone for each in results.values()):
            return False
        self._values = {node: results[each] for node, each in self._values.items()}
        for change in changes:
            self._meanings[change.var] = tir.substitute(render(change.meaning), self._meanings)
        return True

    def _changed(self, total: Polynomial, change: _Change) -> Polynomial:
        def inside(atom: Atom) -> Polynomial | None:
            if not isinstance(atom, Compound):
                return None
            sides = self._changed(atom.left, change), self._changed(atom.right, change)
            return division.replaced(self._known, type(atom).of(*sides).polynomial, lambda _: None)

        times, rest = total.divided(change.old)
        return division.replaced(self._known, times * change.new + rest, inside)

    def kernel(self) -> tuple[tir.PrimFunc, list[tir.PrimExpr]]:
        """Give the new kernel, and the values of its last parameters."""
        kernel = self._rewritten(lambda size: render(self._values[size]))
        defined = {size for each in kernel.buffer_map.values() for size in each.shape}
        scalars = [each for each in tir.free_variables(kernel) if each not in defined]
        kernel = kernel.replace(params=(*self._params, *scalars))
        return kernel, [self._meanings[each] for each in scalars]
