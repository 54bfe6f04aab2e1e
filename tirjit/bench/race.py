"""One case, run by tirjit and by each peer that is installed."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import build, jit
from ..error import InternalError
from ..onnx import InferenceSession
from .problem import Problem, Size
from .timing import best_seconds, threads

__all__ = ["OURS", "PEER_RUNTIME", "SPIN", "Result", "geometric_mean", "race", "runtime_session"]

OURS, LOOPS, PEER_RUNTIME = "tirjit", "plain loops", "ONNX Runtime"

_SLOWEST_LOOPS = 0.004
"""Plain loops are left out where tirjit takes longer than this: they would take seconds."""
_FAR_BEHIND = 4
SPIN = 0.12
"""Seconds for which idle threads of OpenBLAS go on spinning."""
_TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-6}
"""Of the largest value in the answer. The peers compute some float64 functions in float32."""

Call = Callable[[], Any]


@dataclass(frozen=True)
class Result:
    case: str
    threads: int
    seconds: dict[str, float]
    """The best time of each contender."""

    @property
    def fastest_peer(self) -> str:
        peers = self.seconds.keys() - {OURS, LOOPS}
        return min(peers, key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[OURS]


def geometric_mean(results: Iterable[Result]) -> float:
    return statistics.geometric_mean(result.speedup for result in results)


def runtime_session(model: str | bytes, count: int) -> Any:
    """Open a model in ONNX Runtime, with a number of threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = count, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def model_of(problem: Problem, arrays: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Give the model and its feed."""
    import onnx

    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} case () => (Y) {{ {problem.onnx} }}")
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


def _peers(problem: Problem, arrays: dict[str, Any], count: int) -> Iterator[tuple[str, Call]]:
    if problem.numpy:
        yield "NumPy", partial(problem.numpy, *arrays.values())
    if find_spec("torch"):
        yield "PyTorch", _torch_call(problem, arrays.values())
    if find_spec("onnxruntime") and find_spec("onnx"):
        from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

        model, feed = model_of(problem, arrays)
        with suppress(NoKernel):  # It lacks many operators in float64.
            yield PEER_RUNTIME, _first_output(runtime_session(model, count), feed)


def _torch_call(problem: Problem, arrays: Iterable[Any]) -> Call:
    import torch

    return partial(problem.torch, torch, *map(torch.from_numpy, arrays))


def race(problem: Problem, count: int, *, baseline: bool = False) -> Result:
    """Check every contender's answer against float64, then time them in turns.

    Each takes the same NumPy arrays, and returns a new one. `baseline` adds the unscheduled kernel.
    """
    arrays = problem.arrays()
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays.values()]
    expected = np.asarray(problem.numpy(*wide) if problem.numpy else _torch_call(problem, wide)())
    calls = {OURS: tirjit_call(problem, arrays), **dict(_peers(problem, arrays, count))}

    def check(name: str, answer: Any) -> None:
        answer = np.asarray(answer)
        if answer.shape != expected.shape:
            raise InternalError(f"in `{problem.name}`, {name} gives the shape {answer.shape}")
        error = np.abs(answer - expected).max()
        # A sum may cancel to nearly nothing, and still has the rounding of its terms.
        scale = max(np.abs(expected).max(), np.sqrt(wide[0].size / expected.size))
        if not error <= _TOLERANCES.get(answer.dtype.name, 0) * scale:
            raise InternalError(f"in `{problem.name}`, {name} is off by {error}")

    with threads(count):
        seconds = _times(calls, check, count)
        if baseline and problem.tensors and seconds[OURS] < _SLOWEST_LOOPS:
            given, out = [*arrays.values()], np.empty_like(calls[OURS]())
            loops = build(jit(problem.tensors).prim_func(*given))
            seconds |= _times({LOOPS: lambda: loops(*given, out) or out}, check, 1)
    return Result(problem.name, count, seconds)


def _times(
    calls: Mapping[str, Call], check: Callable[[str, Any], None], count: int
) -> dict[str, float]:
    """Check each answer, then give each best time. A peer that is far behind is timed once."""
    seconds, settling = {}, SPIN * (count > 1)
    for name, call in calls.items():
        check(name, call())
        seconds[name] = best_seconds(call, turns=1, seconds=0.01, settling=settling)[0]
    quickest = min(time for name, time in seconds.items() if name != OURS)
    close = [n for n, time in seconds.items() if n == OURS or time < _FAR_BEHIND * quickest + 1e-3]
    # Turns that wait for other threads to settle are long, so there are fewer of them.
    turns = 1 if quickest > 0.5 else 3 if quickest > 0.1 or settling else 6
    times = best_seconds(
        *(calls[name] for name in close),
        turns=turns,
        seconds=0.04,
        repeat=max(int(1e-4 / quickest), 1),
        settling=settling,
    )
    return seconds | {n: min(seconds[n], time) for n, time in zip(close, times, strict=True)}
