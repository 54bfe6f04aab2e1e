"""Draw a function's parameters, and the source that makes its arguments."""

DTYPES = {
    **{"float64": 9, "float32": 5, "int64": 4, "int32": 2, "int16": 0.5, "int8": 0.7},
    **{"uint8": 1, "uint32": 0.4, "uint64": 0.2, "bool_": 1, "complex128": 1, "complex64": 0.4},
}
_SHAPES = {"n": 6, "m": 1, "nm": 4, "mn": 1, "nn": 3, "nmk": 0.7, "n1": 0.3, "1m": 0.3}
_SIZES = {0: 0.5, 1: 0.8, 2: 1.5, 3: 3, 4: 4, 5: 3, 6: 3, 7: 1.5, 8: 1.5, 9: 1, 17: 0.7, 35: 0.4}
_LAYOUTS = {"C": 10, "Fortran": 2, "strided": 1.5, "reversed": 1.5, "inner": 1.5}
_SHARING = {("{0}", "{0}"): 3, ("{0}", "{0}[::-1]"): 1, ("{0}[1:]", "{0}[:-1]"): 1.5}
_SHARING["{0}[:-1]", "{0}[1:]"] = 1.5
_SCALARS = {"{i}": 5, "{x}": 5, "{b}": 1, "{x} + 1j": 0.3, "np.float32({x})": 1}
_SCALARS |= {"np.float64({x})": 1, "np.int64({i})": 1, "np.int32({i})": 0.5, "np.uint8({i})": 0.3}


def weighted(rng, table):
    return rng.choices(list(table), list(table.values()))[0]


def _array(rng, shape, dtype, layout):
    index = ""
    if layout == "Fortran":
        shape, index = shape[::-1], ".T"
    elif layout == "strided":
        shape, index = [*shape[:-1], 2 * shape[-1]], "[..., ::2]"
    elif layout == "reversed":
        index = rng.choice(["[::-1]", "[..., ::-1]"])
    elif layout == "inner":
        shape, index = [size + 2 for size in shape], f"[{', '.join(['1:-1'] * len(shape))}]"
    special = ", special=True" * (dtype.startswith("float") and rng.random() < 0.15)
    return f"filled({tuple(shape)}, np.{dtype}, {rng.randrange(100)}{special}){index}"


def _call(rng, arrays, scalars, twins, container):
    """Give the lines that make the arguments, and whether an array is empty."""
    sizes = {"n": weighted(rng, _SIZES), "m": weighted(rng, _SIZES), "k": rng.randint(1, 3), "1": 1}
    lines, values = [], {name: name for name in arrays}
    # Arguments may overlap in one call and not in the next, which a cached compile must notice.
    views = weighted(rng, _SHARING) if twins and rng.random() < 0.5 else None
    for name, (axes, dtype, layout) in arrays.items():
        shape = [sizes[axis] for axis in axes]
        if views and name in twins:
            values[name] = views[twins.index(name)].format(twins[0])
            shape[0] += "{0}[1:]" in views
            if name == twins[1]:
                continue
        layout = layout if rng.random() < 0.8 else weighted(rng, _LAYOUTS)
        lines.append(f"{name} = {_array(rng, shape, dtype, layout)}")
    passed = list(values.values())
    if container:
        passed[:2] = [container.format(*passed[:2])]
    for form in scalars.values():
        x, b = rng.choice([-1.5, -1.0, 0.0, 0.5, 1.0, 2.0, 2.5]), rng.random() < 0.5
        passed.append(form.format(i=rng.randint(0, 4), x=x, b=b))
    return (*lines, f"return [{', '.join(passed)}]"), 0 in sizes.values()


def draw(rng):
    """Give the parameters, the expressions that name their values, and one or two calls."""
    usual, arrays = weighted(rng, DTYPES), {}
    for name in "abc"[: rng.choice([1, 2, 2, 3, 3])]:
        dtype = usual if rng.random() < 0.55 else weighted(rng, DTYPES)
        arrays[name] = weighted(rng, _SHAPES), dtype, weighted(rng, _LAYOUTS)
    scalars = {name: weighted(rng, _SCALARS) for name in "xy"[: rng.choice([0, 1, 1, 2])]}
    parameters = [*arrays, *scalars]
    names, twins, container = list(parameters), (), None
    if "b" in arrays and rng.random() < 0.5:
        arrays["b"], twins = arrays["a"], ("a", "b")
        if rng.random() < 0.2:
            container, names[:2] = rng.choice(
                [
                    ("shared({}, {})", ["world.u", "world.v"]),
                    ("({}, {})", ["pair[0]", "pair[1]"]),
                    ("[{}, {}]", ["pair[0]", "pair[1]"]),
                    ("{{'u': {}, 'v': {}}}", ["pair['u']", "pair['v']"]),
                ]
            )
            parameters[:2] = ["pair"]
    first, is_empty = _call(rng, arrays, scalars, twins, container)
    calls = [first]
    if is_empty or rng.random() < 0.4:
        calls.append(_call(rng, arrays, scalars, twins, container)[0])
    return parameters, names, calls
