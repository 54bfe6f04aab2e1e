"""Contractions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .. import te
from ..dtype import DataType
from ..error import InvalidValueError
from ..te import Tensor
from ..tir import PrimExpr, op
from .definition import Family
from .shapes import (
    accumulation_dtype,
    broadcast_reader,
    broadcast_shape,
    cast_to,
    common_size,
    conformed,
    same_dtype,
    shown,
    stage,
    stated_dtype,
)

__all__ = ["OPERATORS", "einsum", "matmul", "outer"]

OPERATORS = Family("relax")


@OPERATORS.define()
def matmul(x1: Tensor, x2: Tensor, out_dtype: str | None = None) -> Tensor:
    """Multiply matrices as NumPy's `matmul` does: batches broadcast, and vectors are allowed."""
    message = f"the shapes {shown(x1.shape)} and {shown(x2.shape)} cannot be multiplied"
    if not (x1.ndim and x2.ndim):
        raise InvalidValueError(f"{message}\nFor a scalar, use `multiply`.")
    dtype = stated_dtype(out_dtype, "void")
    dtype = same_dtype(x1, x2) if dtype == "void" else dtype
    rows, columns = x1.shape[-2:-1], x2.shape[-1:] if x2.ndim > 1 else ()
    depth = common_size(x1.shape[-1], x2.shape[-1 - len(columns)])
    x1 = conformed(x1, (*x1.shape[:-1], depth), message)
    x2 = conformed(x2, (*x2.shape[:-2], depth, *columns), message)
    batch = broadcast_shape(x1.shape[:-2], x2.shape[:-2])
    left = broadcast_reader(x1, (*batch, *rows, depth), message)
    right = broadcast_reader(x2, (*batch, depth, *columns), message)
    k, wide, split = te.reduce_axis((0, depth), "k"), accumulation_dtype(dtype), len(batch)

    def element(*at: PrimExpr) -> Any:
        a = left(*at[: split + len(rows)], k.var)
        b = right(*at[:split], k.var, *at[split + len(rows) :])
        return te.total(op.cast(a, wide) * op.cast(b, wide), k)

    return cast_to(te.compute((*batch, *rows, *columns), element, "matmul"), dtype)


@OPERATORS.define()
def outer(x1: Tensor, x2: Tensor) -> Tensor:
    """Multiply each element of one vector by each of another."""
    if (x1.ndim, x2.ndim) != (1, 1):
        raise InvalidValueError(
            f"`outer` needs two vectors, not the shapes {shown(x1.shape)} and {shown(x2.shape)}"
        )
    same_dtype(x1, x2)
    return stage((*x1.shape, *x2.shape), lambda i, j: x1[i] * x2[j], "outer")


_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_SUBSCRIPTS = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")
_Term = tuple[Tensor, list[str]]


def _labels(term: str, ndim: int) -> list[str]:
    """Give a label for each dimension. Those of an ellipsis are numbered from its end."""
    before, ellipsis, after = term.partition("...")
    hidden = ndim - len(before + after) if ellipsis else 0
    return [*before, *(f"batch{place}" for place in reversed(range(hidden))), *after]


def _parsed(operands: Sequence[Tensor], subscripts: str) -> tuple[list[_Term], list[str]]:
    text = subscripts.replace(" ", "")
    if not _SUBSCRIPTS.fullmatch(text):
        raise InvalidValueError(f"{subscripts!r} is not like 'ij,jk->ik'")
    given, arrow, wanted = text.partition("->")
    inputs = given.split(",")
    terms = [(x, _labels(term, x.ndim)) for x, term in zip(operands, inputs, strict=False)]
    if len(inputs) != len(operands) or any(x.ndim != len(labels) for x, labels in terms):
        shapes = ", ".join(shown(x.shape) for x in operands)
        raise InvalidValueError(f"{subscripts!r} does not describe the shapes {shapes}")
    counts = Counter(label for _, labels in terms for label in labels)
    hidden = sum(len(label) > 1 for label in counts)
    if not arrow:
        wanted = "..." + "".join(sorted(k for k, n in counts.items() if n == len(k) == 1))
    output = _labels(wanted, len(wanted.replace(".", "")) + hidden)
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise InvalidValueError(f"the output of {subscripts!r} has a repeated or an unknown index")
    return terms, output


def _contracted(terms: Sequence[_Term], output: list[str], dtype: DataType) -> Tensor:
    message = f"the sizes of {' and '.join(shown(x.shape) for x, _ in terms)} do not agree"
    sizes: dict[str, PrimExpr] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = broadcast_shape([sizes.get(label, size)], [size])
    readers = []
    for x, labels in terms:
        square = conformed(x, [x.shape[labels.index(label)] for label in labels], message)
        readers.append(broadcast_reader(square, [sizes[label] for label in labels], message))
    summed = {k: te.reduce_axis((0, size), k) for k, size in sizes.items() if k not in output}

    def element(*indices: PrimExpr) -> Any:
        at = dict(zip(output, indices, strict=True)) | {k: axis.var for k, axis in summed.items()}
        factors = [
            op.cast(read(*map(at.get, labels)), dtype)
            for read, (_, labels) in zip(readers, terms, strict=True)
        ]
        value = factors[0] if len(factors) == 1 else op.multiply(*factors)
        return te.total(value, list(summed.values())) if summed else value

    return stage([sizes[label] for label in output], element, "T_einsum")


@OPERATORS.define()
def einsum(operands: Sequence[Tensor], subscripts: str) -> Tensor:
    """Sum products of elements, in the notation of NumPy's `einsum`.

    Operands are contracted two at a time, from the left.
    """
    terms, output = _parsed(operands, subscripts)
    dtype = same_dtype(*operands)
    wide = accumulation_dtype(dtype)
    while len(terms) > 2:
        needed = {*output, *(label for _, labels in terms[2:] for label in labels)}
        kept = [label for label in dict.fromkeys(terms[0][1] + terms[1][1]) if label in needed]
        terms[:2] = [(_contracted(terms[:2], kept, wide), kept)]
    return cast_to(_contracted(terms, output, wide), dtype)
