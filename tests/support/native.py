"""Run lowered functions on the native back end directly, with no pipeline and no launcher."""

import ctypes

import numpy as np

from support.running import assert_close, guarded, random_arguments
from tirjit.backends.native import HEADER_SLOTS, listing, load
from tirjit.backends.native.emit import emit_source
from tirjit.ir.interpreter import run

__all__ = ["C_FUNCTION", "Compiled", "assert_agrees"]

C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_int64))


class Compiled:
    def __init__(self, function, **externs):
        self.function, self.externs = function, externs
        self.source = emit_source(function, "main")
        self.address = load(self.source.text)

    def listing(self, language):
        return listing(self.source.text, language)

    def __call__(self, *arguments):
        """Give the first slot, or raise the kernel's failure."""
        values = {}
        for param, argument in zip(self.function.params, arguments, strict=True):
            if buffer := self.function.buffer_map.get(param):
                values.update(zip(buffer.shape, argument.shape, strict=False))
                values[buffer.data] = argument.ctypes.data
            elif param.dtype.is_float:
                values[param] = int(np.float64(argument).view(np.int64))
            else:
                values[param] = int(argument)
        words = [0] * HEADER_SLOTS + [values[each] for each in self.source.inputs]
        words += [ctypes.cast(self.externs[n], ctypes.c_void_p).value for n in self.source.externs]
        slots = (ctypes.c_int64 * len(words))(*words)
        if status := C_FUNCTION(self.address)(slots):
            raise self.source.failures[status - 1].error(slots)
        return slots[0]


def assert_agrees(function, sizes=None, arguments=None):
    """Compare with the interpreter, and check that nothing is written around the arrays."""
    arguments = arguments or random_arguments(function, sizes, 0)
    sides = [[guarded(a) if np.ndim(a) else (a, None) for a in arguments] for _ in range(2)]
    compiled = Compiled(function)
    run(function, *(value for value, _ in sides[0]))
    compiled(*(value for value, _ in sides[1]))
    for (expected, expected_memory), (actual, actual_memory) in zip(*sides, strict=True):
        if actual_memory is not None:
            assert_close(actual, expected, message=compiled.source.text)
            actual[...] = expected
            assert (actual_memory == expected_memory).all()
    return compiled
