"""The kinds of stage. Each function adds one that reads the tensor `x`, or raises `Unfit`."""

from .drafts import require, size_of, spelled
from .expressions import Body, at, constant, converted, inside
from .intervals import is_float, wide

STAGES = {}
"""For each function, how often it is drawn, and the ranks that a new operand for it may have."""

# The reference holds every term of a `te` reduction at once, but no product of an operator.
_MOST_TERMS = 600_000
_MOST_PRODUCTS = 8_000_000


def kind(weight, ranks=(1, 1, 2, 2, 2, 2, 3, 3, 4)):
    def register(function):
        STAGES[function] = weight, ranks
        return function

    return register


def _some_axes(draft, x):
    require(x.rank)
    if draft.chance(0.4):
        return [x.rank - 1]
    return sorted(draft.rng.sample(range(x.rank), draft.rng.randint(1, min(x.rank, 3))))


def _an_axis(draft, x):
    return draft.pick(*_some_axes(draft, x))


def _replaced(sizes, axis, *new):
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


def _room(draft, shape, most):
    return max(most // max(draft.elements(shape), 1), 1)


def _partner(draft, shape, dtype):
    """Give a tensor of the program that has this shape and dtype, or a new input."""
    fitting = [each for each in draft.tensors.values() if each[1:] == (tuple(shape), dtype)]
    return draft.pick(*fitting) if fitting and draft.chance(0.5) else draft.input(shape, dtype)


def _window(draft, size):
    """Give taps, stride, dilation, the padding before and after, and the number of places."""
    taps, stride = draft.pick(1, 2, 3, 3, 3, 3, 4, 5, 6, 7), draft.pick(1, 1, 1, 2, 2, 3)
    dilation = draft.pick(1, 1, 1, 1, 1, 2)
    before, after = draft.pick(
        (taps // 2, taps // 2), (0, 0), (draft.rng.randrange(taps), draft.rng.randrange(taps))
    )
    margin = before + after - (taps - 1) * dilation - 1
    require(draft.least(size) > 0 and draft.least(size) + margin >= 0)
    return taps, stride, dilation, before, after, size_of(f"({size} + {margin}) // {stride} + 1")


# Stages written with `te`.


@kind(12, ranks=(0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5))
def chain(draft, x):
    body, dtype = Body(draft, x.shape), draft.dtype() if draft.chance(0.15) else x.dtype
    first = converted(body.read(x, body.spatial, irregular=0.05), x.dtype, dtype)
    value = body.chain([first], dtype, draft.rng.randint(1, 6))
    if draft.chance(0.08):
        return body.finish("bool", f"{body.condition([value], dtype)} & {value}.astype('bool')")
    return body.finish(dtype, value)


@kind(5)
def stencil(draft, x):
    body = Body(draft, x.shape)
    reads = [body.read(x, body.spatial, irregular=0.6) for _ in range(draft.pick(1, 2, 2, 3))]
    return body.finish(x.dtype, body.chain(reads, x.dtype, 0))


@kind(4)
def reindexed(draft, x):
    """Transpose, slice and pad, all at once."""
    order = draft.rng.sample(range(x.rank), x.rank) if draft.chance(0.5) else range(x.rank)
    shape, indices, guards = [], [None] * x.rank, []
    for place, axis in enumerate(order):
        size, index, step = x.shape[axis], f"i{place}", draft.pick(1, 2, 2, 3, 4)
        if draft.chance(0.3):
            first = draft.rng.randint(0, min(draft.least(size), 3))
            size = size_of(f"({size} + {step - 1 - first}) // {step}")
            index = f"{index} * {step} + {first}"
        elif draft.chance(0.3):
            before, after = draft.rng.choices([0, 1, 1, 2, 3, 9], k=2)
            guards.append(inside(index := f"{index} - {before}", size))
            size = size_of(f"{size} + {before + after}")
        shape.append(size)
        indices[axis] = index
    body, value = Body(draft, shape), at(x, indices)
    if guards:
        filling = f"te.const({constant(draft, x.dtype)}, {x.dtype!r})"
        value = f"te.if_then_else(te.all({', '.join(guards)}), {value}, {filling})"
    return body.finish(x.dtype, body.chain([value], x.dtype, draft.pick(0, 0, 1)))


def _sum_dtype(draft, dtype):
    if dtype == "bool" or dtype in ("int8", "uint8", "int16") and draft.chance(0.6):
        return "int32"
    return wide(dtype) if draft.chance(0.85) else dtype


@kind(9)
def reduction(draft, x):
    axes = _some_axes(draft, x)
    body = Body(draft, [size for axis, size in enumerate(x.shape) if axis not in axes])
    kept = iter(body.spatial)
    indices = [
        body.reduce_axis(size, int(draft.chance(0.1) and draft.least(size) > 0))
        if axis in axes
        else next(kept)
        for axis, size in enumerate(x.shape)
    ]
    reducer = draft.pick("sum", "sum", "sum", "sum", "max", "max", "min", "prod")
    # A long product of floats leaves the range.
    is_long = is_float(x.dtype) and draft.elements([x.shape[axis] for axis in axes]) > 20
    require(reducer != "prod" or not is_long)
    dtype = x.dtype if reducer in ("max", "min") else _sum_dtype(draft, x.dtype)
    first = converted(body.read(x, indices, irregular=0.05), x.dtype, dtype)
    term = body.chain([first], dtype, draft.pick(0, 0, 1, 2))
    over = draft.rng.sample([indices[axis] for axis in axes], len(axes))
    options = f"axis=[{', '.join(over)}]"
    if draft.chance(0.2):
        options += f", where={body.condition([term], dtype)}"
    if len(axes) == 1 and draft.chance(0.15):
        options += f", init={constant(draft, dtype)}"
    value = f"te.{reducer}({term}, {options})"
    if dtype != "bool" and draft.chance(0.15):
        value = f"{value} * {constant(draft, dtype)} + 1"
    return body.finish(dtype, value)


@kind(7, ranks=(1, 2, 2, 2, 2, 2, 3, 3))
def contraction(draft, x):
    axes = _some_axes(draft, x)[:2]
    new = draft.shape(draft.pick(0, 1, 1, 1, 1, 1, 2), _room(draft, x.shape, _MOST_TERMS))
    sizes = [*x.shape, *new]
    require(draft.elements(sizes) <= _MOST_TERMS)
    kept = [axis for axis in range(len(sizes)) if axis not in axes]
    if draft.chance(0.25):
        draft.rng.shuffle(kept)
    body = Body(draft, [sizes[axis] for axis in kept])
    names = dict(zip(kept, body.spatial, strict=True))
    names |= {axis: body.reduce_axis(sizes[axis]) for axis in axes}
    batch = [axis for axis in range(x.rank - 1) if axis not in axes and draft.chance(0.2)]
    other = [*axes, *range(x.rank, len(sizes))]
    other = batch + draft.rng.sample(other, len(other))
    y = _partner(draft, [sizes[axis] for axis in other], x.dtype)
    dtype = _sum_dtype(draft, x.dtype)
    a = converted(at(x, [names[axis] for axis in range(x.rank)]), x.dtype, dtype)
    b = converted(at(y, [names[axis] for axis in other]), x.dtype, dtype)
    reducer, term = draft.pick(
        *[("sum", f"{a} * {b}")] * 7, ("sum", f"te.abs({a} - {b})"), ("min", f"{a} + {b}")
    )
    options = f"axis=[{', '.join(names[axis] for axis in axes)}]"
    if kept and draft.chance(0.1):
        options += f", where={names[axes[0]]} <= {draft.pick(*body.spatial)}"
    return body.finish(dtype, f"te.{reducer}({term}, {options})")


@kind(7, ranks=(1, 2, 2, 2, 3, 3))
def window(draft, x):
    """A pooling or a depthwise convolution, which pads as it reads."""
    windows = {axis: _window(draft, x.shape[axis]) for axis in _some_axes(draft, x)[-2:]}
    shape = [windows[axis][-1] if axis in windows else size for axis, size in enumerate(x.shape)]
    taps = [each[0] for each in windows.values()]
    require(draft.elements(shape + taps) <= _MOST_TERMS)
    body = Body(draft, shape)
    indices, guards, over = [*body.spatial], [], []
    for axis, (count, stride, dilation, before, after, _) in windows.items():
        over.append(body.reduce_axis(count))
        indices[axis] = size_of(f"i{axis} * {stride} + {over[-1]} * {dilation} - {before}")
        guards += [inside(indices[axis], x.shape[axis])] if before or after else []
    reducer = draft.pick("sum", "sum", "max", "min")
    dtype = _sum_dtype(draft, x.dtype) if reducer == "sum" else x.dtype
    term, options = converted(at(x, indices), x.dtype, dtype), f"axis=[{', '.join(over)}]"
    if guards and draft.chance(0.4):
        options += f", where=te.all({', '.join(guards)})"
    elif guards:
        term = f"te.if_then_else(te.all({', '.join(guards)}), {term}, te.const(0, {dtype!r}))"
    if reducer == "sum" and draft.chance(0.7):
        term += f" * {at(draft.input(taps, dtype), over)}"
    return body.finish(dtype, f"te.{reducer}({term}, {options})")


# Operators of `topi`.


@kind(7)
def broadcast(draft, x):
    require(x.rank)  # As in TVM, arithmetic on tensors of no dimensions gives an expression.
    shape = [size if draft.chance(0.7) else 1 for size in x.shape[draft.rng.randint(0, x.rank) :]]
    y = _partner(draft, draft.pick(shape, x.shape), x.dtype)
    a, b = draft.pick((x, y), (y, x))
    if x.dtype == "bool" or draft.chance(0.15):
        mask = _partner(draft, x.shape[draft.rng.randint(0, x.rank) :], "bool")
        return draft.stage(x.shape, x.dtype, f"topi.where({mask}, {a}, {b})")
    if draft.chance(0.12):
        text = draft.pick(f"{a} < {b}", f"{a} >= {b}", f"topi.equal({a}, {b})")
        return draft.stage(x.shape, "bool", text)
    number, over = constant(draft, x.dtype), "/" if is_float(x.dtype) else "//"
    forms = [f"{a} {sign} {b}" for sign in ("+", "+", "-", "*", over)]
    forms += [f"topi.maximum({a}, {b})", f"topi.minimum({a}, {b})", f"{x} * {number} + {y}"]
    return draft.stage(x.shape, x.dtype, draft.pick(*forms))


@kind(5)
def unary(draft, x):
    if x.dtype == "bool" or draft.chance(0.4):
        require((dtype := draft.dtype()) != x.dtype)
        return draft.stage(x.shape, dtype, f"topi.cast({x}, {dtype!r})")
    names = ["abs", "nn.relu", "nn.relu"]
    names += ["exp", "tanh", "sigmoid", "erf", "floor", "round"] * is_float(x.dtype)
    forms = [f"topi.clip({x}, 1, 3)", *(f"topi.{name}({x})" for name in names)]
    return draft.stage(x.shape, x.dtype, draft.pick(*forms))


@kind(9)
def statistic(draft, x):
    names = ["any", "all"] if x.dtype == "bool" else ["sum", "sum", "max", "min", "prod"]
    name = draft.pick(*names, *["mean", "variance"] * is_float(x.dtype), "argmax", "argmin")
    is_place = name.startswith("arg")
    axes = [_an_axis(draft, x)] if is_place else _some_axes(draft, x)
    reduced = [x.shape[axis] for axis in axes]
    require(name in ("sum", "prod") or all(map(draft.least, reduced)))
    require(name != "prod" or not is_float(x.dtype) or draft.elements(reduced) <= 20)
    keeps = draft.chance(0.5)
    call = f"topi.{name}({x}, {axes[0] if is_place else spelled(axes)}, {keeps})"
    if keeps and not is_place and x.dtype != "bool" and draft.chance(0.6):
        return draft.stage(x.shape, x.dtype, f"{x} - {call}")
    shape = [1 if k in axes else size for k, size in enumerate(x.shape) if keeps or k not in axes]
    return draft.stage(shape, "int32" if is_place else x.dtype, call)


@kind(4)
def within_extreme(draft, x):
    """Compute floats that two stages read, each of which may compute them again."""
    axes = _some_axes(draft, x)
    require(is_float(x.dtype) and all(draft.least(x.shape[axis]) for axis in axes))
    body = Body(draft, x.shape)
    x = body.finish(x.dtype, body.chain([at(x, body.spatial)], x.dtype, draft.pick(1, 2)))
    test = draft.pick("<= topi.max", ">= topi.min")
    return draft.stage(x.shape, "bool", f"{x} {test}({x}, {spelled(axes)}, True)")


@kind(6)
def along_axis(draft, x):
    axis = _an_axis(draft, x)
    require(x.dtype != "bool")
    names = ["nn.softmax", "nn.softmax", "nn.log_softmax", "nn.layer_norm"] * is_float(x.dtype)
    name = draft.pick("cumsum", "sort", *names)
    require(name not in names or all(map(draft.least, x.shape[axis:])))
    if name == "nn.layer_norm":
        gamma, beta = (draft.input(x.shape[axis:], x.dtype) for _ in range(2))
        arguments = f"{gamma}, {beta}, {list(range(axis, x.rank))}"
        return draft.stage(x.shape, x.dtype, f"topi.{name}({x}, {arguments})")
    return draft.stage(x.shape, x.dtype, f"topi.{name}({x}, {axis})")


@kind(7, ranks=(1, 2, 2, 2, 2, 2, 3, 3, 4))
def matrix_product(draft, x):
    require(x.rank and x.dtype != "bool")
    *outer, depth = x.shape
    most = _MOST_PRODUCTS if is_float(x.dtype) else _MOST_PRODUCTS // 4
    width = draft.size(min(_room(draft, x.shape, most), 1100))
    if x.rank == 2 and draft.chance(0.3):
        y = _partner(draft, [width, depth], x.dtype)
        return draft.stage([*outer, width], x.dtype, f"topi.nn.dense({x}, {y})")
    if draft.chance(0.7):
        y = _partner(draft, [*draft.pick([], outer[:-1]), depth, width], x.dtype)
        return draft.stage([*outer, width], x.dtype, f"topi.matmul({x}, {y})")
    labels = "abcde"[: x.rank]
    sizes = dict(zip(labels, x.shape, strict=True)) | {"z": width}
    summed = [labels[axis] for axis in _some_axes(draft, x)]
    shared = [each for each in labels if each in summed or draft.chance(0.2)]
    other, result = (
        "".join(draft.rng.sample(each, len(each)))
        for each in ([*shared, "z"], [each for each in sizes if each not in summed])
    )
    y = _partner(draft, [sizes[each] for each in other], x.dtype)
    call = f"topi.einsum('{labels},{other}->{result}', {x}, {y})"
    return draft.stage([sizes[each] for each in result], x.dtype, call)


def _image(draft, x):
    """Give a layout, the size of each of its axes, and the parts of a window in both directions."""
    require(x.rank == 4 and x.dtype != "bool")
    fitting = [each for each in ("NCHW", "NHWC") if isinstance(x.shape[each.index("C")], int)]
    require(fitting)
    layout = draft.pick(*fitting)
    sizes = dict(zip(layout, x.shape, strict=True))
    down = _window(draft, sizes["H"])
    across = _window(draft, sizes["W"])
    taps, strides, dilation, before, after, places = zip(down, across, strict=True)
    return (
        layout,
        sizes | dict(zip("HW", places, strict=True)),
        taps,
        strides,
        dilation,
        before + after,
    )


@kind(7, ranks=("image",))
def convolution(draft, x):
    layout, sizes, taps, strides, dilation, padding = _image(draft, x)
    channels = sizes["C"]
    require(channels)
    groups = draft.pick(1, 1, channels, draft.pick(*(g for g in (1, 2, 3, 4) if channels % g == 0)))
    room = _room(draft, [*sizes.values(), *taps], _MOST_PRODUCTS // (1 if is_float(x.dtype) else 4))
    require(room > 1)
    outputs = groups * draft.rng.randint(1, min(room, 2 if groups > 4 else 80 // groups))
    inputs = channels // groups
    weight = draft.input(
        [outputs, inputs, *taps] if layout == "NCHW" else [*taps, inputs, outputs], x.dtype
    )
    window = f"{strides}, {padding}, {dilation}, {layout!r}, groups={groups}"
    shape = [(sizes | {"C": outputs})[axis] for axis in layout]
    return draft.stage(shape, x.dtype, f"topi.nn.conv2d({x}, {weight}, {window})")


@kind(4, ranks=("image",))
def pooling(draft, x):
    layout, sizes, taps, strides, dilation, padding = _image(draft, x)
    require(draft.elements([*sizes.values(), *taps]) <= _MOST_TERMS)
    how = draft.pick("max", "avg") if is_float(x.dtype) else "max"
    window = f"{taps}, {strides}, {dilation}, {padding}, {how!r}"
    options = f"layout={layout!r}, count_include_pad={draft.chance(0.5)}"
    shape = [sizes[axis] for axis in layout]
    return draft.stage(shape, x.dtype, f"topi.nn.pool2d({x}, {window}, {options})")


@kind(4, ranks=(2, 2, 2, 3, 3, 4, 5))
def transpose(draft, x):
    order = draft.rng.sample(range(x.rank), x.rank)
    require(order != sorted(order))
    return draft.stage([x.shape[axis] for axis in order], x.dtype, f"topi.transpose({x}, {order})")


@kind(3)
def reshape(draft, x):
    """Merge two axes, and perhaps cut the result elsewhere. A size of 0 would mean "as before"."""
    axis = _an_axis(draft, x)
    require(all(map(draft.least, x.shape)))
    pair = x.shape[axis : axis + 2]
    merged = size_of(" * ".join(map(str, pair)))
    cuts = [[merged], pair[::-1]]
    if isinstance(merged, int):
        cuts += [[merged // part, part] for part in (2, 3, 4, 5, 7, 16) if merged % part == 0]
    shape = (*x.shape[:axis], *draft.pick(*cuts), *x.shape[axis + 2 :])
    require(shape != x.shape)
    return draft.stage(shape, x.dtype, f"topi.reshape({x}, {spelled(shape)})")


@kind(3)
def join(draft, x):
    axis, count = _an_axis(draft, x), draft.pick(1, 1, 2, 4)
    if draft.chance(0.3):
        name, axis = "stack", axis + draft.pick(0, 1)
        parts = [x, *(_partner(draft, x.shape, x.dtype) for _ in range(count))]
        shape = [*x.shape[:axis], len(parts), *x.shape[axis:]]
    else:
        shapes = (_replaced(x.shape, axis, draft.size(80)) for _ in range(count))
        name, parts = "concatenate", [x, *(_partner(draft, each, x.dtype) for each in shapes)]
        length = size_of(" + ".join(str(part.shape[axis]) for part in parts))
        shape = _replaced(x.shape, axis, length)
    draft.rng.shuffle(parts)
    return draft.stage(shape, x.dtype, f"topi.{name}({spelled(parts)}, {axis})")


@kind(2)
def pad(draft, x):
    require(x.rank and x.dtype != "bool")
    before, after = (draft.rng.choices([0, 0, 1, 1, 2, 3, 17], k=x.rank) for _ in range(2))
    shape = [size_of(f"{n} + {a + b}") for n, a, b in zip(x.shape, before, after, strict=True)]
    call = f"topi.nn.pad({x}, {before}, {after}, {constant(draft, x.dtype)})"
    return draft.stage(shape, x.dtype, call)


@kind(2)
def strided_slice(draft, x):
    require(x.rank)
    slices, shape = [], []
    for size in x.shape:
        step = draft.pick(1, 1, 1, 2, 3, -1, -2)
        first, last = (draft.rng.randint(0, min(draft.least(size) // 2, 3)) for _ in range(2))
        if step > 0:
            slices.append((first, -last or 2**31 - 1, step))
        else:
            slices.append((-1 - first, last - 1 if last else -(2**31) + 1, step))
        shape.append(size_of(f"({size} + {abs(step) - 1 - first - last}) // {abs(step)}"))
    arguments = ", ".join(str(list(each)) for each in zip(*slices, strict=True))
    return draft.stage(shape, x.dtype, f"topi.strided_slice({x}, {arguments})")


@kind(3)
def copies(draft, x):
    axis, count = _an_axis(draft, x), draft.pick(2, 2, 3, 4, 5)
    longer = _replaced(x.shape, axis, size_of(f"{x.shape[axis]} * {count}"))
    options = [
        (x.shape, f"flip({x}, {axis})"),
        (longer, f"repeat({x}, {count}, {axis})"),
        (longer, f"tile({x}, {_replaced([1] * x.rank, axis, count)})"),
        ((count, *x.shape), f"broadcast_to({x}, {spelled((count, *x.shape))})"),
    ]
    if x.rank > 1:
        options.append((x.shape, f"{draft.pick('tril', 'triu')}({x}, {draft.pick(-2, 0, 0, 1)})"))
    shape, call = draft.pick(*options)
    return draft.stage(shape, x.dtype, f"topi.{call}")


@kind(4)
def gather(draft, x):
    axis, dtype = _an_axis(draft, x), draft.pick("int32", "int64", "int64", "uint8")
    size = x.shape[axis]
    require(draft.least(size))
    if draft.chance(0.45):
        indices = draft.input(_replaced(x.shape, axis, draft.size(200)), dtype, size)
        if draft.chance(0.35):
            updates = _partner(draft, indices.shape, x.dtype)
            call = f"topi.scatter_elements({x}, {indices}, {updates}, {axis}, 'max')"
            return draft.stage(x.shape, x.dtype, call)
        return draft.stage(indices.shape, x.dtype, f"topi.gather({x}, {axis}, {indices})")
    indices = draft.input(draft.shape(draft.pick(0, 1, 1, 1, 2), 1100), dtype, size)
    shape = _replaced(x.shape, axis, *indices.shape)
    return draft.stage(shape, x.dtype, f"topi.take({x}, {indices}, {axis})")


@kind(1)
def one_hot(draft, x):
    require(x.dtype.startswith("int"))
    depth, axis, dtype = draft.rng.randint(1, 20), draft.rng.randint(0, x.rank), draft.dtype()
    shape = [*x.shape[:axis], depth, *x.shape[axis:]]
    call = f"topi.one_hot(topi.clip({x}, 0, 100), 1, 0, {depth}, {axis}, {dtype!r})"
    return draft.stage(shape, dtype, call)
