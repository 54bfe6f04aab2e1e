"""What ONNX Runtime and ONNX's evaluator make of a node, and how far rounding may move that.

The judges run one node at a time, and half precision as float32 that is rounded once. Beside each
inexact value go a few *shadows*: the same computation with noise of the size of a rounding error
added after each node. Their spread is the tolerance, so it grows only where errors do.
"""

import math
import os
import warnings
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

# Or the import starts a thread that uploads usage data, and the fuzzer could not fork safely.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

__all__ = ["MOVES", "Unjudged", "Value", "is_float", "rulings"]

MOVES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Split", "Pad", "Slice", "Gather", "GatherElements", "GatherND", "Compress"),
    *("DepthToSpace", "SpaceToDepth", "ReverseSequence", "Where", "Dropout", "CenterCropPad"),
    "Unique",
}
_STEPS = {"Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax", "Shrink", "ThresholdedRelu"}
"""Operators with float results that jump."""
_EXACT = {
    *(MOVES | _STEPS) - {"Mod", "Shrink"},
    *("Abs", "Neg", "Relu", "Max", "Min", "Clip", "ReduceMax", "ReduceMin", "MaxPool", "TopK"),
    *("GlobalMaxPool", "Trilu", "OneHot", "EyeLike", "ConstantOfShape", "TensorScatter", "BitCast"),
    "MaxUnpool",
}
_ROUNDED_ONCE = {"Add", "Sub", "Mul", "Cast", "CastLike"}
"""Operators that are exact wherever their result's dtype can hold it."""
_TYPED = {"BitCast", "CastLike", "QuantizeLinear"}
"""Operators whose meaning changes if an input is widened."""
_SHADOWS = 8
_ULPS = 8
"""The error of one operator, in units of the precision that it computes in."""


class Unjudged(Exception):
    """The node is not valid, no judge runs it, or rounding decides its result."""


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def _widened(array):
    return array.astype("float32") if is_float(array.dtype) and array.itemsize == 2 else array


def _narrowed(array):
    return array.astype("float32") if is_float(array.dtype) else array


class Value(NamedTuple):
    array: np.ndarray
    shadows: tuple = ()
    """As differences from `array`. An exact value has none."""

    def tolerance(self):
        if not self.shadows:
            return 0.0
        spread = np.abs(self.shadows).max(0)
        # One element's noise may cancel by chance.
        return 2 * spread + np.median(spread[spread > 0]) * (spread > 0)

    def misses(self, actual):
        """Tell for each element whether it is wrong."""
        if not is_float(actual.dtype):
            return actual != self.array
        got, wanted = actual.astype("float64"), self.array.astype("float64")
        with np.errstate(invalid="ignore"):
            is_near = np.abs(got - wanted) <= self.tolerance()
        return ~(is_near | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))


def _model(node, opset, arrays, constants=()):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in arrays.items()
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, node.output))
    weights = [onnx.numpy_helper.from_array(arrays[name], name) for name in constants]
    graph = helper.make_graph([node], "node", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def _declared(node, opset, arrays):
    """Give the outputs' dtypes and shapes by the standard's inference, which checks the node."""
    model = _model(node, opset, arrays, [name for name in arrays if arrays[name].size <= 16])
    try:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, ValueError) as error:
        raise Unjudged(error) from error
    types = [each.type.tensor_type for each in inferred.graph.output]
    if not all(each.elem_type for each in types):
        raise Unjudged("an output has no type")
    return [(helper.tensor_dtype_to_np_dtype(each.elem_type), each.shape.dim) for each in types]


def _runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _gelu(x, approximate=b"none"):
    if approximate == b"tanh":
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / 2**0.5))


def _group_norm(x, scale, bias, num_groups, epsilon=9.999999747378752e-06, stash_type=1):
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    spread = np.sqrt(groups.var(2, keepdims=True) + epsilon)
    normal = ((groups - groups.mean(2, keepdims=True)) / spread).reshape(x.shape)
    # Before opset 21 there is a factor for each group, and not for each channel.
    scale, bias = (each.repeat(x.shape[1] // max(len(each), 1)) for each in (scale, bias))
    return (normal.swapaxes(1, -1) * scale + bias).swapaxes(1, -1)


def _hard_swish(x):
    return x * np.clip(x / 6 + 0.5, 0, 1)


def _lrn(x, size, alpha=9.999999747378752e-05, beta=0.75, bias=1.0):
    windows = (x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(x.shape[1]))
    squares = np.stack([(each**2).sum(1) for each in windows], 1)
    return x / (bias + alpha / size * squares) ** beta


def _shrink(x, bias=0.0, lambd=0.5):
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


_erf = np.vectorize(math.erf, otypes=["float64"])
_FORMULAS = {
    "Erf": _erf,
    "Gelu": _gelu,
    "GroupNormalization": _group_norm,
    "HardSwish": _hard_swish,
    "LRN": _lrn,
    "Shrink": _shrink,
}


class _Formula:
    """The judge of float64 operators that the others compute partly in float32."""

    def __init__(self, model):
        (self.node,) = model.graph.node

    def run(self, _, feed):
        attributes = {each.name: helper.get_attribute_value(each) for each in self.node.attribute}
        return [_FORMULAS[self.node.op_type](*feed.values(), **attributes)]


def _noise(node, inputs, result, dtype):
    """Give the size of the error that a correct implementation of a node may add."""
    floats = [each.astype("float64") for each in inputs if is_float(each.dtype)]
    size, precision = np.abs(result), ml_dtypes.finfo(dtype)
    if node.op_type in _EXACT:
        return 0.0
    if node.op_type in _ROUNDED_ONCE:
        exact = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}.get(node.op_type)
        exact = exact(*floats) if exact else inputs[0].astype("float64")
        if np.array_equal(exact.astype("float32").astype(dtype), exact, equal_nan=True):
            return 0.0
        return size * float(precision.eps) + float(precision.smallest_subnormal)
    # Terms may cancel, which leaves an error of the size of the terms and not of the result.
    scale = max(np.abs(each[np.isfinite(each)]).max(initial=1) for each in (result, *floats))
    terms = max(each.size for each in inputs) / max(result.size, 1)
    if node.op_type in ("Resize", "Upsample"):  # The judges round each pixel's position.
        terms = max(*inputs[0].shape, *result.shape) ** 2 / 16
    is_cubic = any(each.s == b"cubic" for each in node.attribute)  # Their weights are float32.
    inner = np.finfo("float64" if dtype == "float64" and not is_cubic else "float32").eps
    return size * float(precision.eps) + _ULPS * float(inner) * scale * max(terms, 1) ** 0.5


def _ruling(judge, prepared, node, opset, inputs, declared):
    arrays = {name: prepared(each.array) for name, each in inputs.items()}
    session = judge(_model(node, opset, arrays))

    def run(feed):
        return [np.asarray(each) for each in session.run(None, feed)]

    def shadow(place):
        gain = 4 if jumps else 1
        moved = {
            name: np.asarray(arrays[name] + gain * each.shadows[place]).astype(arrays[name].dtype)
            for name, each in inputs.items()
            if each.shadows
        }
        return run(arrays | moved)

    results = run(arrays)
    jumps = node.op_type in _STEPS or not all(is_float(dtype) for dtype, _ in declared)
    is_exact = not any(each.shadows for each in inputs.values())
    shadows = [results if is_exact else shadow(place) for place in range(_SHADOWS)]
    operands, values = [inputs[name].array for name in node.input if name], []
    for result, (dtype, sizes), *others in zip(results, declared, *shadows, strict=True):
        pairs = zip(sizes, result.shape, strict=False)
        if any(size.HasField("dim_value") and size.dim_value != real for size, real in pairs):
            raise Unjudged("the shape is not the standard's")
        # A formula's Shrink passes errors on, where the first judge has found no jump.
        if (node.op_type in _STEPS and judge is not _Formula) or not is_float(dtype):
            if not all(np.array_equal(each, result, equal_nan=True) for each in others):
                raise Unjudged("rounding decides the result")
        if not is_float(dtype):
            values.append(Value(result.astype(dtype)))
            continue
        wide, is_finite = result.astype("float64"), np.isfinite(result)
        if any((np.isfinite(each) != is_finite).any() for each in others):
            raise Unjudged("rounding decides whether the result is finite")
        noise = _noise(node, operands, wide, dtype)
        if node.op_type in _ROUNDED_ONCE and not is_exact:
            noise = noise + np.abs(wide) * float(ml_dtypes.finfo(dtype).eps)
        # Opposite pairs, so that a value at a threshold is moved to both sides.
        random = np.random.default_rng(list(node.output[0].encode()))
        shape = (_SHADOWS // 2, *result.shape)
        factors = random.uniform(1, 2, shape) * random.choice([-1, 1], shape)
        moves = []
        for other, factor in zip(others, [*factors, *-factors], strict=True):
            carried = other - wide
            direction = np.where(carried == 0, factor, carried)  # Errors add up, at worst.
            moves.append(np.where(is_finite, carried + np.copysign(noise * factor, direction), 0))
        values.append(Value(result.astype(dtype), tuple(moves) if np.any(moves) else ()))
    return values


def _agree(first, second):
    return all(
        a.array.shape == b.array.shape and not a.misses(b.array).any()
        for a, b in zip(first, second, strict=True)
    )


def rulings(node, opset, inputs):
    """Yield the node's outputs by ONNX Runtime, then by the other judges where they differ.

    The evaluator is slow, so it runs only when it is asked for or ONNX Runtime lacks the kernel.
    """
    declared = _declared(node, opset, {name: each.array for name, each in inputs.items()})
    yield from _by_libraries(node, opset, inputs, declared)
    dtype = declared[0][0]
    # An integer Erf is cut from a float, and erf(4) is 1 in float32 only.
    is_whole_erf = node.op_type == "Erf" and not is_float(dtype)
    if node.op_type in _FORMULAS and (dtype == "float64" or is_whole_erf):
        with np.errstate(all="ignore"):
            ruling = _ruling(_Formula, np.asarray, node, opset, inputs, declared)
        yield ruling


def _by_libraries(node, opset, inputs, declared):
    usual = np.asarray if node.op_type in _TYPED else _widened

    def by(judge, prepared=usual, declared=declared):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                return _ruling(judge, prepared, node, opset, inputs, declared)
            except Exception as error:  # The judges' errors have no common class.
                return error

    # ONNX Runtime's Einsum divides by the size of an operand, which ends the process if it is 0.
    is_fatal = node.op_type == "Einsum" and not all(each.array.size for each in inputs.values())
    first = NoKernel() if is_fatal else by(_runtime)
    if isinstance(first, list):
        yield first
        if isinstance(second := by(ReferenceEvaluator), list) and not _agree(first, second):
            yield second
        return
    dtypes = {each.array.dtype.name for each in inputs.values()}
    has_bfloat = "bfloat16" in dtypes | {dtype.name for dtype, _ in declared}
    if not (isinstance(first, NoKernel) or (has_bfloat and node.op_type in _TYPED | {"Cast"})):
        raise Unjudged(first) from first
    if not isinstance(second := by(ReferenceEvaluator), list):
        raise Unjudged(second) from second
    if node.op_type == "Gemm" and not is_float(declared[0][0]):
        if any(np.abs(each.array * 1.0).max(initial=0) > 2**20 for each in inputs.values()):
            raise Unjudged("the evaluator scales in floats, so it neither wraps nor is exact")
    # The evaluator has faults, which ONNX Runtime shows in float32.
    if "float64" in dtypes and not is_fatal:
        narrow = [(np.dtype("float32") if d == "float64" else d, s) for d, s in declared]
        rough = by(_runtime, _narrowed, narrow)
        if isinstance(rough, list) and not _agree(rough, second):
            raise Unjudged("the judges disagree, and only one has float64")
    yield second
