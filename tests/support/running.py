"""Run programs on seeded random arguments, and compare what they compute.

A program is a PrimFunc, a Relax function, an IRModule (its `main`, or its only function) or a
Schedule.
"""

import numpy as np
from numpy.lib.array_utils import byte_bounds

import tirjit
from tirjit.ir import IRModule
from tirjit.ir.interpreter import random_arguments, run, run_graph
from tirjit.ir.relax import Function

__all__ = ["assert_close", "assert_same_results", "random_arguments", "results"]

GUARD_BYTES = 512
GUARD = 0xC3
# Room for a fused multiply-add or a reassociated sum, and for no more.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 1e-2, "bfloat16": 6e-2}


def entry_of(program):
    """Give a program's module and the name of the function to call."""
    program = getattr(program, "mod", program)
    module = program if isinstance(program, IRModule) else IRModule.from_expr(program)
    if "main" in module:
        return module, "main"
    (only,) = module.get_global_vars()
    return module, only.name_hint


def guarded(array):
    """Copy an array, with its strides, into the middle of memory that holds a known pattern."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    memory = np.full(high - low + 2 * GUARD_BYTES, GUARD, np.uint8)
    offset = GUARD_BYTES + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy, memory


def results(program, arguments, target="interpreter"):
    """Run on guarded copies. Give the arguments as the call leaves them, and then its result."""
    module, name = entry_of(program)
    pairs = [guarded(each) if isinstance(each, np.ndarray) else (each, None) for each in arguments]
    copies = [copy for copy, _ in pairs]
    is_graph = isinstance(module[name], Function)
    if target == "interpreter":
        returned = (run_graph if is_graph else run)(module[name], *copies, module=module)
    else:
        returned = (tirjit.compile if is_graph else tirjit.build)(module, target)[name](*copies)
    after = [copy.copy() if isinstance(copy, np.ndarray) else copy for copy in copies]
    for position, (copy, memory) in enumerate(pairs):
        if memory is not None:
            bits = f"u{copy.itemsize}"
            copy.view(bits)[...] = memory[: copy.itemsize].view(bits)[0]
            assert (memory == GUARD).all(), f"the kernel wrote outside argument {position}"
    return [*after, returned]


def assert_close(actual, expected, tolerance=None, message=""):
    """Integers must be equal. Floats may differ by a tolerance, and NaN must match NaN."""
    if isinstance(expected, tuple):
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted, tolerance, message)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected, err_msg=message)
        return
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    # A sum that cancels has the error of its terms, so the typical magnitude counts too.
    magnitudes = np.abs(expected[np.isfinite(expected)])
    scale = max(np.median(magnitudes), 1) if magnitudes.size else 1
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=message)


def layout_of(value):
    """Give the shape and dtype of each tensor in a result, which a comparison would broadcast."""
    if isinstance(value, tuple):
        return tuple(map(layout_of, value))
    return (value.shape, str(value.dtype)) if hasattr(value, "shape") else None


def assert_same_results(before, after, sizes=None, target="interpreter", *, seed=0, tolerance=None):
    """Interpret `before`, run `after` on the target, and compare every argument and the result.

    `sizes` gives values to size variables and scalar parameters, by name.
    """
    module, name = entry_of(before)
    function = module[name]
    arguments = random_arguments(function, sizes, seed)
    *expected, expected_result = results(before, arguments)
    *actual, actual_result = results(after, arguments, target)
    for param, got, wanted in zip(function.params, actual, expected, strict=True):
        label = getattr(function, "buffer_map", {}).get(param, param).name
        assert_close(got, wanted, tolerance, f"`{label}` differs")
    assert layout_of(actual_result) == layout_of(expected_result)
    if isinstance(expected_result, float):  # Python's float hides the precision that it had.
        tolerance = TOLERANCES["float32"] if tolerance is None else tolerance
    assert_close(actual_result, expected_result, tolerance, "the returned value differs")
