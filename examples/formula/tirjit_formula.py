"""A front end for formulas over float32 vectors, such as `gain = tanh(x * w + 1)`."""

import ast
from dataclasses import dataclass

import tirjit
from tirjit.plugins import FrontendSpec, Input, Model

OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
FUNCTIONS = ("exp", "sqrt", "tanh")


@dataclass(frozen=True)
class Formula:
    text: str


def unsupported(node):
    return tirjit.TVMError(f"line {node.lineno}: a formula cannot hold `{ast.unparse(node)}`")


def parse(text):
    """Give the inputs' names, and the expression of each output."""
    inputs, outputs = [], {}
    for line in ast.parse(text).body:
        match line:
            case ast.Assign([ast.Name(name)], value) if name not in outputs:
                reads = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
                for node in sorted(reads, key=lambda node: (node.lineno, node.col_offset)):
                    if node.id not in (*inputs, *outputs, *FUNCTIONS):
                        inputs.append(node.id)
                outputs[name] = value
            case _:
                raise unsupported(line)
    return inputs, outputs


def emit(graph, node, values):
    match node:
        case ast.Name(name) if name in values:
            return values[name]
        case ast.Constant(int(number) | float(number)):
            return tirjit.relax.const(number, "float32")
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            operands = emit(graph, left, values), emit(graph, right, values)
            return graph.call(OPERATORS[type(operator)], *operands)
        case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
            return graph.call(name, emit(graph, argument, values))
    raise unsupported(node)


def load(source):
    # Every process that uses tirjit imports its plugins, so the builder waits until here.
    from tirjit.relax.frontend.builder import build_module

    inputs, outputs = parse(source.text if isinstance(source, Formula) else source.read_text())

    def body(graph, *parameters):
        values = dict(zip(inputs, parameters, strict=True))
        for name, expression in outputs.items():
            values[name] = emit(graph, expression, values)
        return [values[name] for name in outputs]

    def specialize(examples):
        """The length is symbolic, so one module serves every example."""
        module, _ = build_module({name: (["n"], "float32") for name in inputs}, body)
        named = [examples.keywords[name] for name in inputs if name in examples.keywords]
        return module, [*examples.arguments, *named]

    return Model(specialize, [Input(name, "float32", ["n"]) for name in inputs], outputs=[*outputs])


@tirjit.hookimpl
def tirjit_frontends():
    def accepts(source):
        return isinstance(source, Formula)

    return [FrontendSpec("example.formula", load, accepts=accepts, suffixes=".formula")]
