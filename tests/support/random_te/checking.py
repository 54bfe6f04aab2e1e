"""Building a program, and comparing its results with the reference. Random programs import this."""

import contextlib
import random
from typing import NamedTuple

import numpy as np

import tirjit
from support.pages import guarded
from support.random_steps import STEPS, random_step
from tirjit import te, topi
from tirjit.error import ScheduleError

from . import reference
from .intervals import Interval, is_float

__all__ = ["Input", "check"]

_POISON = 0xA5


class Input(NamedTuple):
    shape: tuple
    """Numbers, or the texts of expressions in the open sizes."""
    dtype: str
    values: str = "whole"
    """One of "whole", "normal", "wide" and "special"."""
    below: int | str | None = None
    """For indices, the size that they index."""

    def array(self, sizes, rng):
        shape = evaluated(self.shape, sizes)
        if self.below is not None:
            values = rng.integers(0, max(*evaluated([self.below], sizes), 1), shape)
        elif self.dtype == "bool":
            values = rng.random(shape) < rng.choice([0.03, 0.5, 0.5, 0.97])
        elif not is_float(self.dtype) and self.values in ("wide", "special"):
            limits = np.iinfo(self.dtype)
            values = rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
            edges = np.array([limits.min, limits.max, 0, 1, -1 if limits.min else 2], self.dtype)
            values = np.where(rng.random(shape) < 0.2, rng.choice(edges, shape), values)
        elif not is_float(self.dtype) or self.values == "whole":
            values = rng.integers(0 if self.dtype.startswith("u") else -4, 5, shape)
        else:
            values = rng.standard_normal(shape)
            if self.values == "wide":
                values = values * 10 ** rng.uniform(-3, 2, shape)
            if self.values == "special":
                edges = rng.choice([np.inf, -np.inf, np.nan, 0.0, -0.0], shape)
                values = np.where(rng.random(shape) < 0.02, edges, values)
        return np.asarray(values).astype(self.dtype)


def evaluated(shape, sizes):
    return tuple(eval(str(size), {}, sizes) for size in shape)


def expected_results(program, arrays, sizes):
    with np.errstate(all="ignore"):
        tensors = [Interval(each.dtype.name, each) for each in arrays]
        return program(reference.Te(), reference.topi, *tensors, **sizes)


def _randomly_scheduled(function, seed):
    schedule, rng = tirjit.tir.Schedule(function, seed=seed), random.Random(seed)
    for _ in range(10):
        name, arguments = random_step(schedule, rng, tuple(STEPS))
        with contextlib.suppress(ScheduleError):
            getattr(schedule, name)(*arguments)
    steps = [line for line in str(schedule.trace).splitlines() if "sch.get_" not in line]
    print(*steps, sep="\n", flush=True)
    return schedule.mod


def _built(program, inputs, names, route, seed):
    """Give a function of the inputs' arrays, the results' arrays and the open sizes."""
    if route == "jit":
        jitted = tirjit.jit(lambda *tensors: program(te, topi, *tensors))
        return lambda arrays, results, sizes: jitted(*arrays, out=tuple(results))
    variables = {name: te.var(name, "int64" if seed % 2 else "int32") for name in names}
    tensors = [te.placeholder(evaluated(each.shape, variables), each.dtype) for each in inputs]
    # A size that is no input's extent is passed as a scalar.
    scalars = [name for name in names if not any(name in each.shape for each in inputs)]
    outputs = program(te, topi, *tensors, **variables)
    function = te.create_prim_func([*tensors, *outputs, *map(variables.get, scalars)])
    kernel = {
        "compile": lambda: tirjit.compile(function),
        "checked": lambda: tirjit.compile(function, checked=True),
        "build": lambda: tirjit.build(function),
        "random schedule": lambda: tirjit.build(_randomly_scheduled(function, seed)),
    }[route]()
    return lambda arrays, results, sizes: kernel(*arrays, *results, *map(sizes.get, scalars))


def assert_inside(actual, expected, label):
    with np.errstate(all="ignore"):
        wrong = np.argwhere(~expected.holds(actual))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        allowed = [np.broadcast_to(end, actual.shape)[first].item() for end in expected.ends]
        raise AssertionError(
            f"{label}: {len(wrong)} wrong in the shape {actual.shape}, from {first} to "
            f"{tuple(wrong[-1].tolist())}. The first is {actual[first]}, and not in {allowed}"
        )


def check(program, inputs, route, sizes=({},), seed=0):
    """Build `program(te, topi, *tensors, **sizes)` once, and call it with each of the `sizes`.

    Every call is made twice: with all arrays ending at a protected page, and starting at one.
    """
    call = _built(program, inputs, list(sizes[0]), route, seed)
    rng = np.random.default_rng(seed)
    for values in sizes:
        arrays = [each.array(values, rng) for each in inputs]
        expected = expected_results(program, arrays, values)
        for side in ("end", "start"):
            copies = [guarded(each, side) for each in arrays]
            results = [guarded(np.empty(each.shape, each.dtype), side) for each in expected]
            for result in results:
                result.reshape(-1).view(np.uint8)[:] = _POISON
            call(copies, results, values)
            for place, pair in enumerate(zip(results, expected, strict=True)):
                assert_inside(*pair, f"result {place} with sizes {values}")
            for place, (copy, array) in enumerate(zip(copies, arrays, strict=True)):
                assert copy.tobytes() == array.tobytes(), f"input {place} was changed"
