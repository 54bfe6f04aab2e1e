"""A graph that grows by random nodes. Each is run as it is added, so all values are known."""

import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from support.random_onnx.checking import drawn
from support.random_onnx.judges import MOVES, Unjudged, Value, is_float, rulings

__all__ = ["DTYPES", "Graph", "Tensor", "code_of", "require"]

DTYPES = {"float32": 24, "float64": 4, "float16": 4, "bfloat16": 2, "int32": 3, "int64": 3}
DTYPES |= dict.fromkeys(["int8", "uint8", "bool"], 2)
DTYPES |= dict.fromkeys(["int16", "uint16", "uint32", "uint64"], 1)
"""How often each is drawn."""

_OPSETS = [7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 17, 18, 18, 19, 20, 21, 21, 22, 23, 23, 24, 25]
_LARGE_SIZES = [96, 100, 127, 128, 129, 224, 255, 256, 257, 384, 513, 768, 1000, 1024, 4099]
_MOST_NODES = 6
_MOST_ELEMENTS = 200_000
_TAKE_ANY_FLOAT = {
    *MOVES,
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Floor", "Ceil", "IsNaN", "IsInf"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Exp", "Log", "Tanh", "Max"),
    *("Min", "Sum", "Sin", "Cos", "Reciprocal", "Round", "Shape", "Size"),
}
"""Operators for which the standard says what becomes of NaN and the infinities."""


class Tensor(NamedTuple):
    name: str
    value: Value

    @property
    def array(self):
        return self.value.array

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype.name


def require(condition):
    """Give up on the node that is being drawn, unless a condition holds."""
    if not condition:
        raise Unjudged("the draw does not fit")


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _type_name(dtype):
    return onnx.TensorProto.DataType.Name(code_of(dtype)).lower()


class Graph:
    def __init__(self, draw, fed_share=0):
        self._fed_share = fed_share
        """The least chance that a setting is an input, and not a constant."""
        self.draw, self.opset, self.nodes = draw, None, []
        self._tensors, self.results = {}, []
        self._leaves = {}
        """For each input and constant, the source of its array and, if it is fed, its sizes."""
        self._open_share = draw.choice([0, 0, 0, 0.4, 1])
        self._step = draw.choice([None, 0.25])
        self._side = draw.choice(["start", "end", "end"])

    def extend(self, family):
        """Add a family's nodes, or none if the draw is not valid. Tell which."""
        counts = len(self.nodes), len(self.results)
        if not self.nodes:  # So the newest operators are not rare.
            self.opset = self.draw.choice(_OPSETS)
        try:
            family(self)
            require(len(self.nodes) <= _MOST_NODES)
        except Unjudged:
            del self.nodes[counts[0] :], self.results[counts[1] :]
            return False
        return True

    def chance(self, probability=0.5):
        return self.draw.random() < probability

    def flag(self):
        return self.draw.randrange(2)

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def numbers(self, count, low, high):
        return [self.draw.randint(low, high) for _ in range(count)]

    def size(self):
        if self.chance(0.06):
            return self.draw.choice(_LARGE_SIZES)
        return self.draw.randint(0, 80) if self.chance(0.95) else self.draw.choice([0, 1, 1])

    def shape(self, rank):
        """Draw sizes, and make some small until the tensor is. The last goes last."""
        shape = [self.size() for _ in range(rank)]
        most = self.draw.choice([300, 3000, 3000, 20_000, 100_000])
        for axis in sorted(range(rank), key=lambda k: self.draw.random() + 0.5 * (k == rank - 1)):
            if math.prod(max(size, 1) for size in shape) > most:
                shape[axis] = self.draw.randint(1, 4)
        return shape

    def spelt(self, axis, rank):
        """Count an axis from either end."""
        return axis - rank * (self.opset >= 11 and self.chance(0.3))

    def axis(self, rank):
        return self.spelt(self.draw.randrange(rank), rank)

    def axes(self, rank, least=1):
        chosen = self.draw.sample(range(rank), self.draw.randint(least, rank))
        return [self.spelt(axis, rank) for axis in chosen]

    def schema(self, op_type):
        require(onnx.defs.has(op_type, self.opset))
        schema = onnx.defs.get_schema(op_type, self.opset)
        require(not schema.deprecated)
        return schema

    def dtypes(self, op_type, place=0):
        """List the dtypes that an input of an operator may have."""
        allowed = self.schema(op_type).inputs[place].types
        return [each for each in DTYPES if f"tensor({_type_name(each)})" in allowed]

    def dtype(self, dtypes=DTYPES):
        require(dtypes)
        return self.draw.choices(list(dtypes), [DTYPES[each] for each in dtypes])[0]

    def _leaf(self, source, is_fed):
        array = eval(source, {"np": np, "drawn": drawn})
        name = f"{'x' if is_fed else 'c'}{len(self._tensors)}"
        sizes = [
            self.draw.choice([f"n{size}", f"n{size}", "?"])
            if self.chance(self._open_share)
            else str(size)
            for size in array.shape
        ]
        self._leaves[name] = source, sizes if is_fed else None
        self._tensors[name] = Tensor(name, Value(array))
        return self._tensors[name]

    def new(self, dtype, shape, *bounds, fed=0.5, special=False):
        """Give an input or a constant of random values."""
        require(math.prod(shape) <= _MOST_ELEMENTS)
        arguments = [repr(each) for each in (dtype, tuple(shape), len(self._tensors), *bounds)]
        if is_float(dtype):
            arguments += [f"step={self._step}"] * bool(self._step) + ["special=True"] * special
        return self._leaf(f"drawn({', '.join(arguments)})", self.chance(fed))

    def literal(self, values, dtype="int64", fed=0.05):
        array = np.asarray(values)
        source = f"np.array({array.tolist()}, {dtype!r})"
        source += f".reshape({array.shape})" * (not array.size)
        return self._leaf(source, self.chance(max(fed, self._fed_share)))

    def operand(self, op_type, ranks=range(6), *, dtypes=DTYPES, shape=None, bounds=(), place=0):
        """Give the tensor that a node works on: an earlier one, unless the node is the first."""
        dtypes = [each for each in self.dtypes(op_type, place) if each in dtypes]
        if self.nodes:
            pool = self.results[-1:] if self.chance(0.75) else self.results
            pool = [each for each in pool if each.dtype in dtypes and each.rank in ranks]
            require(pool)
            return self.draw.choice(pool)
        dtype = self.dtype(dtypes)
        rank = self.draw.choices(ranks, [[1, 4, 6, 5, 6, 1][each] for each in ranks])[0]
        if not bounds and "int" in dtype and op_type in _TAKE_ANY_FLOAT and self.chance():
            bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
        special = op_type in _TAKE_ANY_FLOAT and self.chance(0.15)
        sizes = (shape or self.shape)(rank)
        self.results.append(self.new(dtype, sizes, *bounds, fed=0.97, special=special))
        return self.results[-1]

    def partner(self, x, *bounds, dtype=None, grows=True):
        """Give a tensor that broadcasts with `x`: an earlier one, or a new one."""
        dtype = dtype or x.dtype
        earlier = [
            each
            for each in self.results
            if each.dtype == dtype
            and each.rank <= x.rank
            and all(a in (1, b) for a, b in zip(each.shape[::-1], x.shape[::-1], strict=False))
        ]
        if earlier and not bounds and self.chance(0.6 if len(earlier) > 1 else 0.1):
            return self.draw.choice(earlier)
        shape = x.shape
        if self.chance(0.6):
            shape = [1 if self.chance(0.4) else size for size in shape]
            shape = shape[self.draw.randint(0, x.rank) :]
        if grows and self.chance(0.15):
            ends = x.shape[x.rank - len(shape) :]
            shape = [self.size() if b == 1 else a for a, b in zip(shape, ends, strict=True)]
            require(math.prod(np.broadcast_shapes(shape, x.shape)) <= _MOST_ELEMENTS)
        return self.new(dtype, shape, *bounds)

    def add(self, op_type, *inputs, outputs=1, **settings):
        """Add a node, and give its first output.

        A setting becomes an attribute or an input, as the opset has it. One that the opset lacks
        is left out, as is None.
        """
        schema, inputs, attributes = self.schema(op_type), list(inputs), {}
        places = {each.name: place for place, each in enumerate(schema.inputs)}
        for name, value in settings.items():
            if value is not None and name in schema.attributes:
                require(not isinstance(value, Tensor | list) or isinstance(value, list) and value)
                attributes[name] = value
            elif value is not None and name in places:
                inputs += [None] * (places[name] + 1 - len(inputs))
                inputs[places[name]] = value if isinstance(value, Tensor) else self.literal(value)
        while inputs and inputs[-1] is None:
            inputs.pop()
        require(len(inputs) <= schema.max_input and outputs <= schema.max_output)
        given = {each.name: each.value for each in inputs if each}
        if op_type not in _TAKE_ANY_FLOAT:
            require(all(np.isfinite(each.array).all() for each in given.values()))
        names = [f"y{len(self._tensors) + place}" for place in range(outputs)]
        node = helper.make_node(op_type, [e.name if e else "" for e in inputs], names, **attributes)
        results = list(map(Tensor, names, next(rulings(node, self.opset, given))))
        require(all(map(self._is_usable, results)))
        self.nodes.append(node)
        self._tensors |= {each.name: each for each in results}
        self.results += results[::-1]
        return results[0]

    @staticmethod
    def _is_usable(result):
        """A result is not too large, nor near overflow, nor so uncertain as to hide a fault."""
        if result.array.size > _MOST_ELEMENTS or result.rank > 5:
            return False
        if not is_float(result.dtype):
            return True
        wide = result.array.astype("float64")
        peak = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        share = {"bfloat16": 0.25, "float16": 0.05}.get(result.dtype, 0.002)
        is_sharp = np.max(result.value.tolerance()) <= share * max(peak, 0.1)
        return is_sharp and peak < (1e4 if result.dtype == "float16" else 1e12)

    def ancestry(self, last):
        """List a node and those that it depends on."""
        needed, nodes = set(last.output), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.insert(0, node)
        return nodes

    def program(self, nodes):
        read = {name for node in nodes for name in node.input}
        leaves = {name: leaf for name, leaf in self._leaves.items() if name in read}
        fed = {name: sizes for name, (_, sizes) in leaves.items() if sizes is not None}
        # Now and then, a tensor that is read is an output too.
        results = (self._tensors[name] for node in nodes for name in node.output)
        outputs = {
            each.name: ["?"] * each.rank
            for each in results
            if each.name not in read or each.array.size % 7 == 3
        }

        def declared(shapes):
            return ", ".join(
                f"{_type_name(self._tensors[name].dtype)}"
                + f"[{', '.join(sizes)}]" * bool(sizes)
                + f" {name}"
                for name, sizes in shapes.items()
            )

        def arrays(names):
            return "".join(f'\n        "{name}": {leaves[name][0]},' for name in names)

        body = "".join(f"\n        {onnx.printer.to_text(node).strip()}" for node in nodes)
        return f'''import numpy as np

from support.random_onnx import check, drawn

check(
    """<ir_version: 10, opset_import: ["": {self.opset}]>
    g ({declared(fed)}) => ({declared(outputs)}) {{{body}
    }}""",
    fed={{{arrays(fed)}
    }},
    constants={{{arrays(name for name in leaves if name not in fed)}
    }},
    side="{self._side}",
)
'''
