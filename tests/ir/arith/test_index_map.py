"""Index maps: shapes, inverses and arrays, checked by enumeration."""

import itertools

import numpy as np
import pytest

import tirjit
from tirjit import tir
from tirjit.ir.arith import simplify_index
from tirjit.tir import IndexMap

CASES = [
    (lambda i: (i // 4, i % 4), [14], [4, 4]),
    (lambda i: (i % 4,), [3], [4]),
    (lambda i: ((i + 5) // 4, (i + 5) % 4), [14], [5, 4]),
    (lambda i: (i // 8, i // 2 % 4, i % 2), [19], [3, 4, 2]),
    (lambda i: (9 - i,), [10], [10]),
    (lambda i: (i * 2,), [4], [7]),
    (lambda i, j: ((i * 5 + j) // 4, (i * 5 + j) % 4), [3, 5], [4, 4]),
    (lambda i, j: (i, (i + j) % 5), [3, 5], [3, 5]),
    (lambda i, j: (i + j, j), [3, 5], [7, 5]),
    (lambda i, j: (j // 4, i, j % 4), [1, 6], [2, 1, 4]),
]


@pytest.mark.parametrize(("function", "shape", "mapped"), CASES)
def test_shape_inverse_and_array_agree(function, shape, mapped):
    layout = IndexMap.from_func(function)
    assert layout.map_shape(shape) == mapped
    inverse, padding = layout.non_surjective_inverse(shape)
    sources = {function(*cell): cell for cell in np.ndindex(*shape)}
    array = 1 + np.arange(np.prod(shape)).reshape(shape)
    laid_out = layout.map_ndarray(tirjit.nd.array(array)).numpy()
    for cell in itertools.product(*map(range, mapped)):
        there = tir.stmt_functor.substitute(
            padding, dict(zip(inverse.initial_indices, cell, strict=True))
        )
        assert bool(simplify_index(there).value) == (cell not in sources)
        assert laid_out[cell] == (array[sources[cell]] if cell in sources else 0)
        if cell in sources:
            assert inverse.map_indices(cell) == list(sources[cell])


def test_starred_indices_equivalence_and_printing():
    starred = IndexMap.from_func(lambda *axes: (*axes[:-1], axes[-1] // 4, axes[-1] % 4), ndim=2)
    plain = IndexMap.from_func(lambda i, j: (i, j // 4, j % 4))
    assert starred.is_equivalent_to(plain)
    assert not plain.is_equivalent_to(IndexMap.from_func(lambda i, j: (i, j % 4, j // 4)))
    assert str(plain) == "T.index_map(lambda i, j: (i, j // 4, j % 4))"
    assert plain.inverse([3, 8]).is_equivalent_to(
        IndexMap.from_func(lambda i, a, b: (i, a * 4 + b))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: IndexMap.from_func(lambda *axes: axes), "needs `ndim`"),
        (lambda: IndexMap.from_func(lambda i: (i // 4, i % 4)).inverse([14]), "leaves padding"),
        (lambda: IndexMap.from_func(lambda i: (i // 4,)).inverse([16]), "one to one"),
        (lambda: IndexMap.from_func(lambda i: (i - 1,)).map_shape([4]), "negative"),
        (lambda: IndexMap.from_func(lambda i: (i,)).map_indices([1, 2]), "takes 1 indices"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
