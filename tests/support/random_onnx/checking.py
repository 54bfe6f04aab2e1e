"""What the generated programs call."""

import numpy as np
import onnx.parser

import tirjit.onnx
from support.pages import guarded
from support.random_onnx.judges import Unjudged, Value, is_float, rulings

__all__ = ["check", "drawn"]


def drawn(dtype, shape, seed, low=-4, high=4, step=None, special=False):
    """Give random values between two bounds. Multiples of a `step` have ties and zeros."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    if not is_float(dtype):
        low = max(low, np.iinfo(dtype).min)
        return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
    values = random.uniform(low, high, shape)
    if step:
        values = np.clip(np.round(values / step) * step + 0.0, low, high)
    if special:
        rare = random.choice([np.nan, np.inf, -np.inf], shape)
        values = np.where(random.random(shape) < 0.1, rare, values)
    return np.asarray(values).astype(dtype)


def _expectations(nodes, opset, values):
    """Yield all values, for each choice of a judge at the nodes where they disagree."""
    if not nodes:
        yield values
        return
    node, *rest = nodes
    for outputs in rulings(node, opset, {name: values[name] for name in node.input if name}):
        yield from _expectations(rest, opset, values | dict(zip(node.output, outputs, strict=True)))


def _fault(name, actual, value):
    wanted = value.array
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
        return f"{name} is {actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
    if not (misses := value.misses(actual)).any():
        return None
    place = tuple(np.argwhere(misses)[0].tolist())
    tolerance = np.broadcast_to(value.tolerance(), wanted.shape)[place]
    return (
        f"{misses.sum()} of {name}'s {wanted.shape} elements are wrong: "
        f"{place} is {actual[place]}, not {wanted[place]} within {tolerance:.2g}"
    )


def check(text, fed, constants, side="end"):
    """Run a model on inputs whose `side` touches a protected page, and judge its outputs."""
    model = onnx.parser.parse_model(text)
    graph = model.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in constants.items())
    feed = {name: guarded(array, side) for name, array in fed.items()}
    actual = tirjit.onnx.InferenceSession(model).run(None, feed)
    for name, array in fed.items():
        assert feed[name].tobytes() == array.tobytes(), f"the input {name} was changed"
    given, faults = {name: Value(array) for name, array in (fed | constants).items()}, []
    try:
        for values in _expectations(list(graph.node), model.opset_import[0].version, given):
            pairs = zip(graph.output, actual, strict=True)
            found = [_fault(each.name, array, values[each.name]) for each, array in pairs]
            if not any(found):
                return
            faults.append("; ".join(filter(None, found)))
    except Unjudged:
        if not faults:
            raise
    raise AssertionError("\nBy another judge: ".join(faults))
