"""The `onnx` package's own node cases. For all of them: `python -m support.onnx_cases`."""

import warnings
from collections import Counter

import numpy as np
import onnx

from tirjit.error import TirjitError
from tirjit.onnx import InferenceSession

__all__ = ["node_cases", "outcome"]


def node_cases():
    """List the cases, without the expanded and the random ones."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    left_out = ("_expanded", "bernoulli", "random", "training_dropout")
    return [case for case in cases if not any(word in case.name for word in left_out)]


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case):
    """Give "right", "refused" or "wrong". An error that is not ours passes through."""
    try:
        model = InferenceSession(case.model)
        for inputs, expected in case.data_sets:
            names = (each.name for each in model.get_inputs())
            actual = model.run(None, dict(zip(names, map(_array, inputs), strict=True)))
            for got, wanted in zip(actual, map(np.asarray, map(_array, expected)), strict=True):
                if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                    return "wrong"
                is_exact = got.dtype.kind in "biu"
                if not is_exact:
                    relative = 1e-2 if got.dtype.itemsize == 2 else 1e-3
                    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
                    is_close = np.allclose(got, wanted, relative, relative / 100, equal_nan=True)
                if not (np.array_equal(got, wanted) if is_exact else is_close):
                    return "wrong"
    except TirjitError:
        return "refused"
    return "right"


if __name__ == "__main__":
    totals = Counter()
    for each in node_cases():
        try:
            result = outcome(each)
        except Exception as error:
            result = "crashed"
            print(each.name, repr(error), flush=True)
        if result == "wrong":
            print(each.name, result, flush=True)
        totals[result] += 1
    print(dict(totals))
