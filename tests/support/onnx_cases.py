"""The `onnx` package's own node cases.

From the `tests` folder: `python -m support.onnx_cases [--interpreter] [part of a name ...]`.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import onnx

import tirjit
from tirjit import relax
from tirjit.error import TirjitError
from tirjit.plugins.onnx.importer import NeedsValue, imported, loaded, real_inputs

__all__ = ["answers", "is_close", "node_cases", "outcome", "run_module"]


def node_cases():
    """List the cases, without the expanded and the random ones."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    left_out = ("_expanded", "bernoulli", "random", "training_dropout")
    return [case for case in cases if not any(word in case.name for word in left_out)]


def run_module(module, arrays, target="interpreter"):
    """Give the outputs of an imported module as a list of arrays."""
    result = relax.VirtualMachine(relax.build(module, target), tirjit.cpu())["main"](*arrays)
    return [np.asarray(each) for each in (result if isinstance(result, tuple | list) else [result])]


def answers(model, feed, target="interpreter"):
    """Run a model that is specialized on these inputs' shapes."""
    model, fixed, computed = loaded(model), {}, {}
    shapes = {name: np.shape(array) for name, array in feed.items() if hasattr(array, "shape")}
    while True:
        arrays = [feed[name] for name in feed if name not in fixed]
        try:
            module = imported(model, shapes, fixed, computed).module
        except NeedsValue as needed:
            if needed.probe is None:
                fixed[needed.name] = feed[needed.name]
            else:
                (computed[needed.name],) = run_module(needed.probe.module, arrays, target)
        else:
            return run_module(module, arrays, target)


def is_close(actual, expected, rtol, atol):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if actual.dtype.kind in "biu":
        return np.array_equal(actual, expected)
    if actual.dtype.name == "bfloat16":  # As ONNX's own runner has it.
        rtol = max(rtol, 2**-6)
    wide = (each.astype(np.float64) for each in (actual, expected))
    return np.allclose(*wide, rtol, atol, equal_nan=True)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, target):
    """Give "right", "wrong", "refused" or "crashed", and the error if there was one."""
    names = [each.name for each in real_inputs(case.model)]
    # Where the exact result is 0, these expect 1.9e-7: the rounding error of a float32 FFT.
    atol = 1e-6 if case.name.startswith("test_dft_inverse") else case.atol
    try:
        for inputs, expected in case.data_sets:
            actual = answers(case.model, dict(zip(names, map(_array, inputs), strict=True)), target)
            for got, wanted in zip(actual, expected, strict=True):
                if not is_close(got, np.asarray(_array(wanted)), case.rtol, atol):
                    return "wrong", ""
    except Exception as error:
        return "refused" if isinstance(error, TirjitError) else "crashed", repr(error)
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--interpreter", action="store_true")
    options, totals = parser.parse_args(), Counter()
    for case in node_cases():
        if any(part in case.name for part in options.names):
            result, error = outcome(case, "interpreter" if options.interpreter else "llvm")
            totals[result] += 1
            if result != "right":
                print(result, case.name, error[:200], flush=True)
    print(dict(totals))
    return bool(totals["wrong"] or totals["crashed"])


if __name__ == "__main__":
    raise SystemExit(main())
