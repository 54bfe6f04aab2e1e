"""Random elementwise nodes: arithmetic, activations, logic, casts and quantization."""

import numpy as np

from support.random_onnx.graph import DTYPES, code_of, require
from support.random_onnx.judges import is_float

__all__ = ["FAMILIES"]

_FLOATS = [each for each in DTYPES if is_float(each)]
_UNARY = [
    *("Abs", "Neg", "Relu", "Floor", "Ceil", "Round", "Sign", "Exp", "Log", "Sqrt", "Reciprocal"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Erf", "Sigmoid", "Softplus", "Softsign", "HardSwish", "Mish", "IsNaN", "Not"),
    *("BitwiseNot", "Identity", "Dropout", "Relu", "Relu"),
]
_ACTIVATIONS = [
    *("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu", "Shrink", "Gelu"),
    *("Swish", "IsInf"),
]
_LOGIC = [
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor"),
]


def unary(g):
    name = g.draw.choice(_UNARY)
    bounds = g.draw.choice([(), (), (-1, 1), (0, 9), (-30, 30)])
    g.add(name, g.operand(name, bounds=bounds))


def activation(g):
    name, factors = g.draw.choice(_ACTIVATIONS), [0.125, 0.5, 1.0, 1.5, 2.0, -0.5, -2.0]
    settings = {key: g.maybe(g.draw.choice(factors), 0.7) for key in ("alpha", "beta", "gamma")}
    settings |= {"lambd": g.draw.choice([0.5, 1.5, 2.0]), "bias": g.draw.choice([0.0, 1.0, 1.5])}
    settings |= {"detect_negative": g.flag(), "detect_positive": g.flag()}
    x = g.operand(name)
    # Below 0, an unsigned result is not defined.
    require(not x.dtype.startswith("u") or settings["bias"] <= settings["lambd"])
    g.add(name, x, approximate=g.maybe("tanh"), **settings)


def arithmetic(g):
    name = g.draw.choice(["Add", "Add", "Sub", "Mul", "Mul", "PRelu"])
    x = g.operand(name)
    pair = [x, g.partner(x, grows=name != "PRelu")]
    g.add(name, *(pair if name == "PRelu" or g.chance(0.7) else pair[::-1]))


def division(g):
    name = g.draw.choice(["Div", "Div", "Mod"])
    x = g.operand(name)
    bounds = (1, 7) if x.dtype.startswith("u") or g.chance(0.6) else (-7, -2)
    divisor = g.partner(x) if name == "Div" and is_float(x.dtype) else g.partner(x, *bounds)
    # The sign of a zero is not compared, so it must not decide that of an infinity.
    require(divisor.array.all() or divisor.name[0] != "y")
    g.add(name, x, divisor, fmod=int(is_float(x.dtype) or g.flag()))


def power(g):
    x = g.operand("Pow")
    dtype = x.dtype if g.opset < 12 or g.chance(0.6) else g.dtype(g.dtypes("Pow", 1))
    if not is_float(x.dtype):
        require(np.abs(x.array.astype("float64")).max(initial=0) < 1000)
        exponent = g.literal(g.draw.randint(0, 3), dtype, fed=0.3)
    elif is_float(dtype) and g.chance():
        exponent = g.literal(g.draw.choice([2, 2, 3, 0.5, -0.5, -1, 0, 1, 1.5]), dtype)
    else:
        exponent = g.partner(x, -2, 3, dtype=dtype)
    require(x.array.all() or x.name[0] != "y" or exponent.array.min(initial=0) >= 0)
    g.add("Pow", x, exponent)


def variadic(g):
    name = g.draw.choice(["Max", "Min", "Sum", "Mean"])
    x, count = g.operand(name), g.draw.choice([0, 1, 1, 2, 3])
    others = [g.partner(x, grows=False) for _ in range(count)]
    require(g.opset >= 8 or all(each.shape == x.shape for each in others))
    g.add(name, x, *others)


def clip(g):
    x = g.operand("Clip")
    low, high = g.draw.randint(0 if x.dtype.startswith("u") else -3, 2), g.draw.randint(1, 6)
    ends = [float(n) if g.opset < 11 else g.literal(n, x.dtype, fed=0.3) for n in (low, high)]
    g.add("Clip", x, min=g.maybe(ends[0], 0.8), max=g.maybe(ends[1], 0.8))


def logic(g):
    name = g.draw.choice(_LOGIC)
    x = g.operand(name)
    g.add(name, x, g.partner(x))


def shift(g):
    x = g.operand("BitShift")
    amounts = g.partner(x, 0, 8 * x.array.itemsize - 1)
    g.add("BitShift", x, amounts, direction=g.draw.choice(["LEFT", "RIGHT"]))


def selection(g):
    x = g.operand("Where", place=1)
    if x.dtype == "bool" and g.chance(0.8):
        dtype = g.dtype()
        g.add("Where", x, *(g.partner(x, dtype=dtype, grows=False) for _ in range(2)))
    else:
        g.add("Where", g.partner(x, dtype="bool", grows=False), x, g.partner(x))


def cast(g):
    x, dtype = g.operand("Cast", bounds=g.draw.choice([(), (0, 100), (-100, 100)])), g.dtype()
    if dtype != "bool" and (is_float(x.dtype) or is_float(dtype)) and x.array.size:
        # Out of range, the result is not defined.
        limits = (-1e4, 1e4) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        require(limits[0] <= float(x.array.min()) and float(x.array.max()) < limits[1])
    if g.chance(0.15):
        g.add("CastLike", x, g.new(dtype, [1]))
    else:
        g.add("Cast", x, to=code_of(dtype))


def quantization(g):
    name = g.draw.choice(["QuantizeLinear", "DequantizeLinear"])
    if name == "QuantizeLinear":
        x = g.operand(name, dtypes=["float32"])
        dtype, real = g.dtype(g.dtypes(name, 2)), "float32"
    else:
        x = g.operand(name, bounds=(-100, 100))
        dtype, real = x.dtype, g.dtype(g.dtypes(name, 1))
    shape, axis, block = [], None, None
    if x.rank and g.opset >= 13 and g.chance():
        axis = g.axis(x.rank)
        shape = [x.shape[axis]]
        if g.opset >= 21 and g.chance():
            block, shape = g.draw.choice([2, 3, 16, 32]), x.shape
            shape[axis] = -(-shape[axis] // block)
    scale = g.new(real, shape, 0.015625, g.draw.choice([0.015625, 0.5]), fed=0.2)
    zero = None if dtype == "int32" else g.maybe(g.new(dtype, shape, -9, 99, fed=0.2), 0.8)
    y = g.add(name, x, scale, zero, axis=axis, block_size=block)
    if name == "QuantizeLinear" and g.chance():
        g.add("DequantizeLinear", y, scale, zero, axis=axis, block_size=block)


def dynamic_quantization(g):
    x = g.operand("DynamicQuantizeLinear")
    require(x.array.any())
    g.add("DynamicQuantizeLinear", x, outputs=3)


FAMILIES = {
    **{unary: 9, activation: 4, arithmetic: 9, division: 3, power: 2, variadic: 2, clip: 2},
    **{logic: 4, shift: 1, selection: 3, cast: 5, quantization: 3, dynamic_quantization: 0.5},
}
