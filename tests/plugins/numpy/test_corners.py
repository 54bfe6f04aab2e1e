"""Small functions that are easy to compile wrongly, each against NumPy."""

import copy
import math
import sys

import numpy as np
import pytest

import tirjit
from support.random_numpy.judge import compare, observe

CASES = []
ERRORS = (IndexError, ValueError, OverflowError)


def case(*calls, target="interpreter", strict=True):
    """Each call is a tuple of arguments, or a function that makes one."""

    def register(function):
        CASES.append(pytest.param(function, calls, target, strict, id=function.__name__))

    return register


def ramp(*shape, dtype=float):
    return np.arange(math.prod(shape)).reshape(shape).astype(dtype)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


@case((ints(-3, dtype=np.int32), ramp(20, dtype=int)))
def a_carried_integer_starts_negative_and_narrower(a, b):
    j, count = a[0], 0
    for i in range(len(b)):
        if j < 0:
            count += 1
        j = b[i] % 5
    return count


@case((ints(-3),), (ints(2),))
def a_loop_test_says_nothing_of_the_first_value(a):
    j, count = a[0], 0
    while j >= 0 and count < 9:
        j, count = (j + 1) % 5, count + 1
    return j, count


@case((ramp(9), ints(1, 20), ints(0)))
def a_gather_is_checked_though_its_reader_is_skipped(a, places, wanted):
    picked = a[places]
    return (picked * 2).sum() if wanted[0] else a[0]


@case((ramp(9), ints(1, 20), ramp(3)))
def a_gather_fails_before_a_later_write(a, places, b):
    picked = a[places]
    b[:] = 7
    return picked * 2


@case((ramp(9), ints(20), ramp(9)))
def a_write_does_not_move_ahead_of_a_check(a, places, b):
    doubled = np.exp(a * 0) + 1
    x = a[places[0]]
    b[:] = doubled
    return x


@case((ramp(9), ints(3, 4)), (ramp(9), ints(3, 20, 1)), target=None)
def a_scatter_with_a_bad_index_writes_nothing(a, places):
    a[places] = -1


@case((ramp(4),))
def an_overwritten_argument_is_seen_after_an_error(a):
    for i in range(len(a) + 1):
        a[...] = np.any(a[i] + 1)


@case((ramp(20, dtype=int),))
def extremes_take_the_largest_integers(a):
    return min(sys.maxsize, int(a[3]) + 2**62), max(int(a[1]), sys.maxsize)


@case(*((ramp(5, dtype=int), x) for x in (math.nan, math.inf, 2.5)))
def a_stored_float_must_be_finite_to_become_an_integer(a, x):
    a[0] = x


@case((ramp(6, dtype=np.float32),))
def a_python_complex_takes_a_float64_as_a_float(a):
    return a * (1j * np.float64(a[1]))


@case((ramp(9),), (ramp(9) + 5,), (ramp(9) + 4,))
def a_length_that_is_at_most_one_broadcasts(a):
    a[a < 5] += a[a < 5][:1]


@case(*((ramp(6) + start, ramp(3)) for start in (2, 4, 3)))
def a_selection_of_one_element_broadcasts(a, b):
    b[:] = a[a < 5] * b


@case((ramp(2), ramp(2)))
def a_growing_slice_broadcasts_at_first(a, b):
    for i in range(2):
        b += a[: i + 1] * b


@case((ramp(20), ints(1, 30)), (ramp(20), ints(0, 30)))
def one_side_rebinds_an_array_and_the_other_writes_it(a, k):
    b = a
    if k[0]:
        if k[1] > 5:
            b = a + 1
    else:
        a += 2
    return b


@case(lambda: (ramp(3, 9), ramp(3, 9)[::-1]), strict=False)
def a_swapped_array_keeps_its_layout(a, b):
    for _ in range(9):
        a, b = b, a
        b.reshape(-1)[0] += 1  # Of the reversed one, this changes a copy.


@case(lambda: (a := ramp(8), a.view(np.int64)), strict=False)
def arguments_of_two_dtypes_share_memory(a, b):
    a[:] = a * 2 + 1
    return b + 1


@case((ramp(3), ramp(3), ints(1)), (ramp(3), ramp(3), ints(7)))
def a_prefix_of_one_element_broadcasts(a, b, k):
    b += a[: k[0] % 9]


@case((ramp(5, 5),))
def picked_columns_are_not_in_c_order(a):
    picked = a[:, np.arange(5)[::-1]]
    picked.reshape(-1)[0] = -1  # So this writes to a copy.
    return picked


@case((ramp(6, 6),), strict=False)
def a_transpose_leaves_a_kernel(a):
    a += a * 2
    view = a.T
    np.random.RandomState(1).shuffle(view)


@case(*((np.ones(n, np.int8),) for n in (3, 4, 100_000)), target=None)
def a_cube_of_a_length_is_only_a_number(a):
    n = len(a)
    return n**3, n * n * n


@case(*((np.zeros((n, 0)),) for n in (3, 4, 10**8)), target=None)
def a_square_of_a_length_is_only_a_number(a):
    n = len(a)
    return n * (n - 1) // 2, 1 / (n * n)


@pytest.mark.parametrize(("function", "calls", "target", "strict"), CASES)
def test_it_does_what_numpy_does(function, calls, target, strict):
    compiled = tirjit.jit(function, strict=strict, target=target)
    for call in calls:
        make = call if callable(call) else lambda: copy.deepcopy(call)
        compare(observe(compiled, make, ERRORS), observe(function, make, ERRORS), "the call")
