"""A back end that writes Relax functions as Python source that calls NumPy."""

import numpy as np

import tirjit
from tirjit import relax
from tirjit.plugins import BackendSpec

TEMPLATES = {
    "relax.add": "{} + {}",
    "relax.subtract": "{} - {}",
    "relax.multiply": "{} * {}",
    "relax.divide": "{} / {}",
    "relax.matmul": "{} @ {}",
    "relax.exp": "np.exp({})",
    "relax.tanh": "np.tanh({})",
    "relax.nn.relu": "np.maximum({}, 0)",
}


class Library(dict):
    """The result of a build: functions by name, and their source."""

    def __init__(self, source):
        self.source = source
        exec(source, {"np": np, "functions": self})


def is_supported(call):
    if getattr(call.op, "name", None) not in TEMPLATES:
        return False
    dtypes = {each.struct_info.dtype for each in (call, *call.args)}
    return dtypes in ({"float32"}, {"float64"})


def expression(expr, names):
    if isinstance(expr, relax.Var):
        return names[expr]
    if isinstance(expr, relax.Constant):
        data = np.asarray(expr.data)
        return f"np.frombuffer({data.tobytes()}, '{data.dtype}').reshape({data.shape})"
    if isinstance(expr, relax.Tuple):
        return "(" + "".join(f"{expression(each, names)}, " for each in expr.fields) + ")"
    if isinstance(expr, relax.Call) and is_supported(expr):
        return TEMPLATES[expr.op.name].format(*(expression(each, names) for each in expr.args))
    raise tirjit.TVMError(f"the target `numpy` cannot run `{expr}`")


def translate(name, function):
    if not isinstance(function, relax.Function):
        raise tirjit.TVMError(f"the target `numpy` cannot run the kernel `{name}`")
    names = {param: f"v{number}" for number, param in enumerate(function.params)}
    lines = [f"def function({', '.join(names.values())}):"]
    for block in function.body.blocks:
        for binding in block.bindings:
            if isinstance(binding, relax.MatchCast):
                raise tirjit.TVMError("the target `numpy` cannot run a `match_cast`")
            names[binding.var] = f"v{len(names)}"
            lines.append(f"    {names[binding.var]} = {expression(binding.value, names)}")
    lines.append(f"    return {expression(function.body.body, names)}")
    return "\n".join([*lines, f"functions[{name!r}] = function\n"])


def build(module, target):
    return Library("".join(translate(var.name_hint, f) for var, f in module.functions_items()))


def save(library):
    return library.source.encode()


def load(data):
    return Library(data.decode())


@tirjit.hookimpl
def tirjit_backends():
    return [BackendSpec("numpy", build, lowered=False, save=save, load=load)]
