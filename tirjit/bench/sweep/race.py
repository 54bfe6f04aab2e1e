"""One case of the sweep, run by tirjit and by the three peers."""

from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from ... import jit
from ...error import InternalError
from ...onnx import InferenceSession
from ..race import OURS, PEER_RUNTIME, Call, Result, runtime_session, times_of
from ..timing import threads
from .problem import Problem, Size

__all__ = ["arrays_for", "model_of", "race_problem", "tirjit_call"]

_TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-6}
"""Of the largest value in the answer. The peers compute some float64 functions in float32."""


def arrays_for(problem: Problem) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    return {
        name: each.array(generator) for name, each in zip("ABCDE", problem.inputs, strict=False)
    }


def model_of(problem: Problem, arrays: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Give the model and its feed."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 23]> case () => (Y) {{ {problem.onnx} }}'
    )
    feed = {}
    for (name, array), each in zip(arrays.items(), problem.inputs, strict=True):
        if each.is_weight:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            continue
        shape = [s.name if problem.is_open and isinstance(s, Size) else int(s) for s in each.shape]
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
        feed[name] = array
    return model.SerializeToString(), feed


def _first_output(session: Any, feed: dict[str, Any]) -> Call:
    return lambda: session.run(None, feed)[0]


def tirjit_call(problem: Problem, arrays: dict[str, Any]) -> Call:
    if problem.tensors and not problem.is_open:
        return partial(jit(problem.tensors), *arrays.values())
    model, feed = model_of(problem, arrays)
    return _first_output(InferenceSession(model), feed)


def race_problem(problem: Problem, count: int) -> Result:
    """Check every contender's answer against float64, then time them in turns."""
    arrays = arrays_for(problem)
    tensors = [torch.from_numpy(each) for each in arrays.values()]
    wide = (each.double() if each.is_floating_point() else each for each in tensors)
    expected = problem.torch(torch, *wide).numpy()
    calls: dict[str, Call] = {
        OURS: tirjit_call(problem, arrays),
        "PyTorch": partial(problem.torch, torch, *tensors),
    }
    if problem.numpy:
        calls["NumPy"] = partial(problem.numpy, *arrays.values())
    try:
        model, feed = model_of(problem, arrays)
        calls[PEER_RUNTIME] = _first_output(runtime_session(model, count), feed)
    except NoKernel:  # It lacks many operators in float64.
        pass

    def check(name: str, answer: Any) -> None:
        answer = np.asarray(answer)
        if answer.shape != expected.shape:
            raise InternalError(f"in `{problem.name}`, {name} gives the shape {answer.shape}")
        error = np.abs(answer - expected).max()
        # A sum may cancel to nearly nothing, and still has the rounding of its terms.
        scale = max(np.abs(expected).max(), np.sqrt(tensors[0].numel() / expected.size))
        if not error <= _TOLERANCES.get(answer.dtype.name, 0) * scale:
            raise InternalError(f"in `{problem.name}`, {name} is off by {error}")

    with threads(count):
        return Result(problem.name, count, times_of(calls, check, count))
