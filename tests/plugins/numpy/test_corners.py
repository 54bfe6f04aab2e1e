"""Small functions that are easy to compile wrongly, each against NumPy."""

import copy
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tirjit
from support.random_numpy.judge import compare, observe

CASES = []
ERRORS = (IndexError, ValueError, ArithmeticError)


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


@case(*((ramp(6), ramp(4), ints(p)) for p in (0, 5, 4)), target=None)
def a_clipped_slice_of_one_element_is_broadcast_into_an_argument(a, b, at):
    p = at[0]
    b += a[p : p + 4] * 2


@case(*((ramp(6), ramp(9), ints(p)) for p in (0, 5, 3)))
def two_clipped_slices_are_broadcast(a, b, at):
    p = at[0]
    return a[p : p + 4] - b[p : p + 4]


@case((ramp(20), ramp(20), 2.0), (ramp(20), ramp(20), 0.0), (ramp(20), ramp(20), -1.0), target=None)
def the_first_turn_writes_before_an_invariant_error(a, b, x):
    for i in range(len(a)):
        a[i] = 7
        b[i] = 1 / x + math.sqrt(x)


@case(*[(0.0, math.nan), (-2.0, math.nan), (0.0, -math.inf), (0.0, -1.0), (1e200, 2.0)])
def a_power_of_floats(x, y):
    return x**y


@case((3.0,), (1e200,), (math.inf,))
def a_square_of_a_float(x):
    return x**2


@case((ramp(40, dtype=int), 12345), target=None)
def only_the_low_bits_of_a_wide_int_are_used(out, x):
    h = 7
    for i in range(len(out)):
        x = (25214903917 * x + 11) % 2**48
        h = ((h << 20) ^ (h * 1099511628211) ^ x) & (2**62 - 1)
        out[i] = x ^ h


@case((ramp(9), 2**40), strict=False)
def the_high_bits_of_a_wide_int_are_used_too(a, x):
    y = x * (x + int(a[1]))
    return y & 255, y >> 60


@pytest.mark.parametrize(("function", "calls", "target", "strict"), CASES)
def test_it_does_what_numpy_does(function, calls, target, strict):
    compiled = tirjit.jit(function, strict=strict, target=target)
    for call in calls:
        make = call if callable(call) else lambda: copy.deepcopy(call)
        compare(observe(compiled, make, ERRORS), observe(function, make, ERRORS), "the call")


def test_an_attribute_is_set_before_an_error():
    @tirjit.jit
    def pick(p, a, at):
        p.x = 5.0
        p.y = a[at[0]]

    for _ in range(3):
        pick(SimpleNamespace(x=0.0, y=0.0), ramp(3), ints(1))
        with pytest.raises(IndexError):
            pick(p := SimpleNamespace(x=0.0, y=0.0), ramp(3), ints(3))
        assert (p.x, p.y) == (5, 0)


def test_a_function_that_gives_not_implemented_runs_once():
    @tirjit.jit
    def count(a):
        a += 1
        return NotImplemented

    arrays = np.zeros(3), np.zeros(3, int)
    for each in arrays * 4:
        assert count(each) is NotImplemented
    assert all((each == 4).all() for each in arrays)


def test_strict_does_not_raise_for_code_that_is_not_reached():
    def pick(a):
        return a[a[::2] > 0].sum() if a[0] > 0 else a[0]

    with pytest.raises(TypeError, match="boolean index"):
        tirjit.jit(pick, strict=True)(ramp(4))


def test_the_truth_of_an_array_is_an_error_of_both_kinds():
    def between(x):
        x += 1
        return 0 < x < 2

    x = np.zeros(3)
    with pytest.raises(ValueError, match="ambiguous") as caught:
        tirjit.jit(between)(x)
    assert isinstance(caught.value, tirjit.error.TirjitError) and (x == 1).all()
