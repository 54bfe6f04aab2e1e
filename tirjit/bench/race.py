"""One case, run by tirjit and by each peer that is installed."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import build, jit
from ..error import InternalError
from .cases import Case
from .timing import best_seconds, threads

__all__ = [
    "LOOPS",
    "OURS",
    "PEER_RUNTIME",
    "SPIN",
    "Call",
    "Result",
    "geometric_mean",
    "race",
    "runtime_session",
    "times_of",
]

OURS, LOOPS, PEER_RUNTIME = "tirjit", "plain loops", "ONNX Runtime"

_SLOWEST_LOOPS = 0.004
"""Plain loops are left out where tirjit takes longer than this: they would take seconds."""
_FAR_BEHIND = 4
SPIN = 0.12
"""Seconds for which idle threads of OpenBLAS go on spinning."""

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


def _torch(case: Case, arguments: list[Any]) -> Call:
    import torch

    return partial(case.computation.torch, torch, *map(torch.from_numpy, arguments))


def runtime_session(model: str | bytes, count: int) -> Any:
    """Open a model in ONNX Runtime, with a number of threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = count, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _onnx_runtime(case: Case, arguments: list[Any], count: int, rank: int) -> Call | None:
    import onnx.parser
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

    element, feed = (
        {"float32": "float", "float64": "double"}[case.dtype],
        dict(zip("ABC", arguments, strict=False)),
    )
    inputs = ", ".join(f"{element}{list(array.shape)} {name}" for name, array in feed.items())
    output = f"{element}[{', '.join('?' * rank)}]" if rank else element
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]> '
        f"case ({inputs}) => ({output} Y) {{ {case.computation.onnx} }}"
    )
    try:
        session = runtime_session(model.SerializeToString(), count)
    except NoKernel:  # It lacks some operators in float64.
        return None
    return lambda: session.run(None, feed)[0]


def _plain_loops(kernel: Any, arguments: list[Any], like: Any) -> Call:
    loops, out = build(kernel.prim_func(*arguments)), np.empty_like(like)
    return lambda: loops(*arguments, out) or out


def race(case: Case, count: int, *, baseline: bool = True) -> Result:
    """Check every contender's answer against float64, then time them in turns.

    Each takes the same NumPy arrays, weights included, and returns a new one.
    """
    arguments, kernel = case.arguments(), jit(case.computation.tensors)
    expected = case.computation.numpy(*(array.astype(np.float64) for array in arguments))
    calls: dict[str, Call] = {
        OURS: partial(kernel, *arguments),
        "NumPy": partial(case.computation.numpy, *arguments),
    }
    if find_spec("torch"):
        calls["PyTorch"] = _torch(case, arguments)
    if find_spec("onnxruntime") and find_spec("onnx"):
        if call := _onnx_runtime(case, arguments, count, expected.ndim):
            calls[PEER_RUNTIME] = call

    def check(name: str, answer: Any) -> None:
        error = np.abs(np.asarray(answer) - expected).max()
        if not error <= 1e-4 * max(np.abs(expected).max(), math.sqrt(arguments[0].size) / 10):
            raise InternalError(f"in `{case.name}`, {name} is off by {error}")

    with threads(count):
        seconds = times_of(calls, check, count)
        if baseline and seconds[OURS] < _SLOWEST_LOOPS:
            seconds |= times_of({LOOPS: _plain_loops(kernel, arguments, calls[OURS]())}, check, 1)
    return Result(case.name, count, seconds)


def times_of(
    calls: Mapping[str, Call], check: Callable[[str, Any], None], count: int
) -> dict[str, float]:
    """Check each answer, then give each best time. A peer that is far behind is timed once."""
    seconds, settling = {}, SPIN * (count > 1)
    for name, call in calls.items():
        check(name, call())
        seconds[name] = best_seconds(call, turns=1, seconds=0.01, settling=settling)[0]
    quickest = min(time for name, time in seconds.items() if name != OURS)
    close = [n for n, time in seconds.items() if n == OURS or time < _FAR_BEHIND * quickest + 1e-3]
    times = best_seconds(
        *(calls[name] for name in close),
        turns=6 if quickest < 0.1 else 3 if quickest < 0.5 else 1,
        seconds=0.04,
        repeat=max(int(1e-4 / quickest), 1),
        settling=settling,
    )
    return seconds | {n: min(seconds[n], time) for n, time in zip(close, times, strict=True)}
