"""Random well-typed TIR, with the odd names, literals and shapes that a printer must survive."""

import math
import random

from tirjit import ir, tir
from tirjit.ir.dtype import DataType
from tirjit.ir.tir import intrinsics, nothing

NAMES = ["i", "i", "A", "T", "I", "for", "None", "range", "a.b", "3d", "", "é", "ﬁ", "__x", "x y"]
NAMES += ["i_1", "Module", "float", "max", 'q"\\\n']
INTEGERS = ["int32", "int32", "int64", "int8", "uint8", "uint64"]
FLOATS = ["float32", "float64", "float16", "bfloat16"]
ARITHMETIC = [tir.Add, tir.Sub, tir.Mul, tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod]
ARITHMETIC += [tir.Min, tir.Max]
COMPARISONS = [tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE]
ANNOTATIONS = [{}, {}, {"a": 1, "b c": [0.5, "x", -math.inf], "d": {"e": True}}]


class RandomPrograms(random.Random):
    """`scope` is the list of variables and buffers that a piece may use."""

    def variable(self, dtype):
        return tir.Var(self.choice(NAMES), dtype)

    def literal(self, dtype):
        if dtype.is_float:
            special = [0.0, -0.0, 0.1, 1e-7, math.inf, -math.inf, math.nan, 1e30]
            return tir.FloatImm(dtype, self.choice([*special, self.uniform(-9, 9)]))
        values = [value for value in (0, 1, 1, 2, 7, -1, *dtype.limits) if dtype.holds(value)]
        return tir.IntImm(dtype, self.choice(values))

    def expression(self, scope, dtype, depth=3):
        dtype = DataType(dtype)

        def part(of=dtype, within=scope):
            return self.expression(within, of, depth - 1)

        if depth <= 0 or self.random() < 0.2:
            fitting = [symbol for symbol in scope if symbol.dtype == dtype]
            if not fitting or self.random() < 0.3:
                return self.literal(dtype)
            symbol = self.choice(fitting)
            if isinstance(symbol, tir.Var):
                return symbol
            return tir.BufferLoad(symbol, self.indices(scope, symbol))
        other = self.choice(INTEGERS + FLOATS)
        match self.randrange(12):
            case 0:
                return tir.Cast(dtype, part(other))
            case 1:
                return tir.Select(part("bool"), part(), part())
            case 2:
                return tir.Call(dtype, "tir.if_then_else", [part("bool"), part(), part()])
            case 3:
                bound = self.variable(other)
                return tir.Let(bound, part(other), part(dtype, [*scope, bound]))
            case 4:
                vectors = [tir.Broadcast(part(), 2), tir.Ramp(part(), part(), 3)]
                return tir.Shuffle(vectors, [self.randrange(5)])
            case 5:
                return intrinsics.call_extern(dtype, self.choice(NAMES), part(other))
            case 6 if dtype.is_float:
                return tir.Call(dtype, "tir.pow", [part(), part()])
            case 6 if dtype.is_integer:
                name = self.choice(["tir.shift_left", "tir.bitwise_and"])
                return tir.Call(dtype, name, [part(), part()])
            case 7 | 8 if dtype.is_bool:
                return self.choice([tir.And, tir.Or])(part(), part())
            case 9 if dtype.is_bool:
                return tir.Not(part())
        if dtype.is_bool:
            other = self.choice([other, "bool"])
            return self.choice(COMPARISONS)(part(other), part(other))
        return self.choice(ARITHMETIC)(part(), part())

    def index(self, scope):
        variables = [symbol for symbol in scope if isinstance(symbol, tir.Var)]
        return self.expression(
            variables, self.choice(["int32", "int32", "int64"]), self.randrange(3)
        )

    def indices(self, scope, buffer):
        return [self.index(scope) for _ in buffer.shape]

    def interval(self, scope):
        start = self.choice([0, self.index(scope)])
        return ir.Range.from_min_extent(start, self.choice([1, 4, self.index(scope)]))

    def region(self, scope):
        buffer = self.choice([symbol for symbol in scope if isinstance(symbol, tir.Buffer)])
        return tir.BufferRegion(buffer, [self.interval(scope) for _ in buffer.shape])

    def buffer(self, sizes=(), **options):
        sizes = [4, 9, tir.IntImm("int64", 3), *sizes]
        shape = [self.choice(sizes) for _ in range(self.randrange(3))]
        if self.random() < 0.2:
            options["strides"] = [self.choice(sizes) for _ in shape]
        if self.random() < 0.2:
            options.update(elem_offset=self.choice(sizes), data_alignment=16)
        dtype = self.choice(["float32", *INTEGERS, *FLOATS, "bool"])
        scope = self.choice(["global", "local"])
        return tir.decl_buffer(shape, dtype, self.choice(NAMES), scope=scope, **options)

    def statement(self, scope, depth=4):
        def body(*more):
            return self.statement([*scope, *more], depth - 1)

        target = self.choice([symbol for symbol in scope if isinstance(symbol, tir.Buffer)])
        condition = self.expression(scope, "bool", 2)
        match self.randrange(16) if depth > 0 else self.randrange(13, 18):
            case 0 | 1 | 2:
                interval = self.interval(scope)
                counter = self.variable(self.choice([interval.min.dtype] * 4 + ["int64"]))
                kind, notes = self.choice([0, 0, 0, 1, 2, 3]), self.choice(ANNOTATIONS)
                return tir.For(
                    counter, interval.min, interval.extent, kind, body(counter), None, notes
                )
            case 3 | 4:
                return tir.SeqStmt([body() for _ in range(self.choice([0, 1, 2, 2, 3, 3]))])
            case 5:
                bound = self.variable(self.choice(INTEGERS + FLOATS))
                return tir.LetStmt(bound, self.expression(scope, bound.dtype), body(bound))
            case 6:
                return tir.IfThenElse(condition, body(), self.choice([None, body()]))
            case 7:
                return tir.While(condition, body())
            case 8:
                if self.random() < 0.5:
                    return tir.AssertStmt(condition, self.choice(NAMES), body())
                return tir.AttrStmt(self.choice([*scope, "x", 0]), "key", self.index(scope), body())
            case 9:
                new = self.buffer()
                extents, test = self.choice([new.shape, [99]]), self.choice([True, condition])
                return tir.Allocate(
                    new.data, new.dtype, extents, test, tir.DeclBuffer(new, body(new))
                )
            case 10:
                view = self.buffer(data=target.data)
                return tir.DeclBuffer(view, body(view))
            case 11 | 12:
                return self.block(scope, depth)
            case 13 if target.shape:
                indices = [*self.indices(scope, target)[1:], tir.Ramp(self.index(scope), 1, 4)]
                mask = self.choice([None, tir.Broadcast(condition, 4)])
                return tir.BufferStore(target, tir.BufferLoad(target, indices, mask), indices, mask)
            case 14:
                return self.choice([nothing(), tir.Evaluate(self.expression(scope, "int32"))])
        value = self.expression(scope, target.dtype)
        return tir.BufferStore(target, value, self.indices(scope, target))

    def block(self, scope, depth):
        domains = [self.interval(scope) for _ in range(self.randrange(3))]
        iterators = [
            tir.IterVar(domain, self.variable(domain.min.dtype), self.choice([0, 2, 3, 4]))
            for domain in domains
        ]
        inner = [*scope, *(iterator.var for iterator in iterators)]
        allocated = [self.buffer() for _ in range(self.randrange(2))]
        matches = [
            tir.MatchBufferRegion(self.buffer([self.variable("int32")], offset_factor=1), source)
            for source in [self.region(inner)][: self.randrange(2)]
        ]
        inner += [*allocated, *(match.buffer for match in matches)]
        reads, writes = ([self.region(inner) for _ in range(self.randrange(3))] for _ in "rw")
        init = self.choice([None, self.statement(inner, 0)])
        body, name = self.statement(inner, depth - 1), self.choice([*NAMES, "root"])
        notes = self.choice(ANNOTATIONS)
        block = tir.Block(iterators, reads, writes, name, body, init, allocated, matches, notes)
        predicate = self.choice([True, self.expression(scope, "bool", 2)])
        return tir.BlockRealize([self.index(scope) for _ in iterators], predicate, block)

    def function(self):
        scalar = self.variable(self.choice(INTEGERS + FLOATS))
        size = self.choice([tir.Var, tir.SizeVar])(self.choice(NAMES), "int64")
        buffers = [self.buffer([size], offset_factor=self.choice([0, 0, 4])) for _ in range(3)]
        known = [size] if any(size is extent for b in buffers for extent in b.shape) else []
        body = self.statement([*buffers, scalar, *known])
        attributes = self.choice([*ANNOTATIONS, {"global_symbol": self.choice(NAMES)}])
        return tir.PrimFunc([*buffers, scalar], body, attrs=attributes)
