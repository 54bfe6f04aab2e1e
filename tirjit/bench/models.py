"""A whole ONNX model, run by tirjit and by ONNX Runtime."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..error import InvalidValueError
from ..onnx import InferenceSession
from .race import OURS, PEER_RUNTIME, SPIN, Result, runtime_session
from .timing import best_seconds, threads

__all__ = ["race_model", "require_agreement"]


def require_agreement(names: Sequence[str], ours: Sequence[Any], theirs: Sequence[Any]) -> None:
    """Allow floats to be off by 1e-3 of their value, plus 1e-4 of the largest."""
    for name, actual, expected in zip(names, ours, theirs, strict=True):
        subject = f"the output `{name}` differs from {PEER_RUNTIME}'s"
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise InvalidValueError(
                f"{subject}: it is {actual.dtype}{list(actual.shape)}, "
                f"not {expected.dtype}{list(expected.shape)}"
            )
        if expected.dtype.kind == "f":
            slack = 1e-4 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            agrees = np.isclose(actual, expected, 1e-3, slack, equal_nan=True)
        else:
            agrees = actual == expected
        if not agrees.all():
            raise InvalidValueError(
                f"{subject} in {np.count_nonzero(~agrees)} of {agrees.size} places, "
                f"such as {actual[~agrees][0]} for {expected[~agrees][0]}"
            )


def race_model(
    path: Path, session: InferenceSession, feed: Mapping[str, Any], count: int
) -> Result:
    """Check the answer, then time the two in turns, with `count` threads each."""
    ours, theirs = (
        partial(each.run, None, feed) for each in (session, runtime_session(str(path), count))
    )
    with threads(count):
        require_agreement([each.name for each in session.get_outputs()], ours(), theirs())
        times = best_seconds(ours, theirs, turns=6, seconds=0.2, settling=SPIN * (count > 1))
    return Result(path.name, count, dict(zip((OURS, PEER_RUNTIME), times, strict=True)))
