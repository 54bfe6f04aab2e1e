"""The sweep's elementwise operators, reductions and normalizations."""

import numpy as np

from ... import topi
from .. import computations
from ..problem import Input, Problem, constant
from .draw import Draw

__all__ = ["FAMILIES"]

_POSITIVE = (0.1, 4)
_FUNCTIONS = {
    "exp": (-4, 4),
    "log": _POSITIVE,
    "sqrt": _POSITIVE,
    "tanh": (-4, 4),
    "sin": (-6, 6),
    "cos": (-6, 6),
    "tan": (-1.4, 1.4),
    "asin": (-1, 1),
    "atan": (-4, 4),
    "sinh": (-4, 4),
    "asinh": (-4, 4),
    "floor": (-4, 4),
}
_ACTIVATIONS = {
    "relu": "Y = Relu(A)",
    "sigmoid": "Y = Sigmoid(A)",
    "gelu": "Y = Gelu(A)",
    "silu": "S = Sigmoid(A) Y = Mul(A, S)",
    "elu": "Y = Elu(A)",
    "softplus": "Y = Softplus(A)",
    "mish": "Y = Mish(A)",
    "hardswish": "Y = HardSwish(A)",
    "leaky_relu": "Y = LeakyRelu(A)",
}


def function(draw: Draw) -> Problem:
    name, bounds = draw.one(*_FUNCTIONS.items())
    return Problem(
        name,
        [Input(draw.shape(), draw.dtype(), bounds=bounds, order=draw.order())],
        f"Y = {name.title()}(A)",
        lambda torch, x: getattr(torch, name)(x),
        getattr(np, name),
        getattr(topi, name),
    )


def activation(draw: Draw) -> Problem:
    name, nodes = draw.one(*_ACTIVATIONS.items())
    inputs = [Input(draw.shape(), draw.dtype("float16"), bounds=(-4, 4))]
    return Problem(name, inputs, nodes, lambda torch, x: getattr(torch.nn.functional, name)(x))


def arithmetic(draw: Draw) -> Problem:
    name = draw.one("add", "multiply", "maximum", "divide")
    dtype = draw.dtype() if name == "divide" else draw.dtype("float64", "int32", "int64")
    shape, order = draw.shape(), draw.order()
    other = draw.one(shape, [draw.one(size, 1) for size in shape])
    operands = (Input(each, dtype, bounds=(1, 100), order=order) for each in (shape, other))
    return computations.arithmetic(*operands, name=name)


def formula(draw: Draw) -> Problem:
    inputs = [Input(draw.shape(), draw.dtype(), bounds=_POSITIVE)] * 2
    exponent = draw.one(-1.5, 0.75, 2.0, 3.0)
    power = f"F = Constant<value_float = {exponent}>() E = CastLike(F, A) Y = Pow(A, E)"
    return draw.one(
        Problem(
            "where",
            inputs,
            "L = Less(A, B) D = Sub(A, B) Y = Where(L, A, D)",
            lambda torch, a, b: torch.where(a < b, a, a - b),
            lambda a, b: np.where(a < b, a, a - b),
        ),
        Problem(
            f"power {exponent}", inputs[:1], power, lambda _, x: x**exponent, lambda x: x**exponent
        ),
        Problem(
            "cast",
            inputs[:1],
            "Y = Cast<to = 6>(A)",
            lambda torch, x: x.int(),
            lambda x: x.astype("int32"),
        ),
    )


def reduction(draw: Draw) -> Problem:
    name, shape = draw.one("sum", "mean", "max", "min"), draw.shape()
    first = draw.randrange(len(shape))
    axes = tuple(range(first, draw.one(first + 1, first + 1, len(shape))))
    dtype = draw.dtype() if name == "mean" else draw.dtype("float64", "int64")
    return computations.reduction(Input(shape, dtype, order=draw.order()), name, axes)


def scan_or_search(draw: Draw) -> Problem:
    inputs = [Input(shape := draw.shape(), draw.dtype())]
    axis = draw.one(-1, draw.randrange(len(shape)))
    count = min(draw.size(1, 5, 10, 50, 300), shape[-1])
    return draw.one(
        Problem(
            f"argmax over {axis}",
            inputs,
            f"Y = ArgMax<axis = {axis}, keepdims = 0>(A)",
            lambda torch, x: x.argmax(axis),
            lambda x: x.argmax(axis),
        ),
        Problem(
            f"cumsum over {axis}",
            inputs,
            f"I = Constant<value_int = {axis}>() Y = CumSum(A, I)",
            lambda torch, x: x.cumsum(axis),
            lambda x: x.cumsum(axis),
        ),
        Problem(
            f"top {count}",
            inputs,
            f"{constant('K', count)} Y, I = TopK(A, K)",
            lambda torch, x: x.topk(count).values,
        ),
    )


def softmax(draw: Draw) -> Problem:
    name, axis = draw.one("softmax", "softmax", "log_softmax"), draw.one(-1, -1, 1)
    return computations.softmax(Input(draw.shape(), draw.dtype(), bounds=(-6, 6)), axis, name)


def normalization(draw: Draw) -> Problem:
    tokens, image = draw.tokens(), draw.image()
    across = Input(tokens[-1:], is_weight=True)
    each = Input(image[1:2], is_weight=True, bounds=_POSITIVE)
    return draw.one(
        computations.layer_norm(Input(tokens), across, across),
        Problem(
            "rms norm",
            [Input(tokens), across],
            "Y = RMSNormalization(A, B)",
            lambda torch, x, scale: torch.rms_norm(x, scale.shape, scale, 1e-5),
        ),
        Problem(
            "instance norm",
            [Input(image), each, each],
            "Y = InstanceNormalization(A, B, C)",
            lambda torch, x, scale, shift: torch.group_norm(x, len(scale), scale, shift),
        ),
        Problem(
            "batch norm",
            [Input(image), *[each] * 4],
            "Y = BatchNormalization(A, B, C, D, E)",
            lambda torch, x, scale, shift, *moments: torch.nn.functional.batch_norm(
                x, *moments, scale, shift
            ),
        ),
    )


FAMILIES = (
    function,
    activation,
    arithmetic,
    formula,
    reduction,
    scan_or_search,
    softmax,
    normalization,
)
