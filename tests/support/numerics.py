"""Compile one `Numerics` operation into a loop over arrays, for a chosen CPU."""

import ctypes
import platform
import re

import llvmlite.binding as binding
import numpy as np
import pytest
from llvmlite import ir as llvm

from tirjit.backends.numerics import Numerics, memory_type
from tirjit.ir.dtype import DataType

binding.initialize_native_target()
binding.initialize_native_asmprinter()

HOST = frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
CPUS = {
    "host": HOST,
    "avx2": frozenset({"sse4.1", "avx", "avx2", "fma", "f16c"}),
    "generic": frozenset(),
}
on_every_cpu = pytest.mark.parametrize("cpu", [name for name in CPUS if CPUS[name] <= HOST])
needs_avx2 = pytest.mark.skipif(not CPUS["avx2"] <= HOST, reason="reads x86 assembly")


class Loop:
    """Computes `build(numerics, *operands)` over arrays, `lanes` elements at a time."""

    def __init__(self, build, sources, target, lanes=1, cpu="host"):
        self.sources = [DataType(source).with_lanes(lanes) for source in sources]
        self.target = DataType(target).with_lanes(lanes)
        self.machine = binding.Target.from_default_triple().create_target_machine(
            features=",".join(f"+{name}" for name in sorted(CPUS[cpu])), opt=2, jit=True
        )
        self.module = binding.parse_assembly(str(self._module(build, CPUS[cpu])))
        self.module.verify()
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_vectorization = False
        passes = binding.create_pass_builder(self.machine, options)
        passes.getModulePassManager().run(self.module, passes)
        self.code = str(self.module)
        self.assembly = self.machine.emit_assembly(self.module.clone())
        if platform.system() == "Linux":  # Calling a missing one would kill the test run.
            assert not re.findall(r"\b__[a-z]+[hbsdt][fi]\d?\b", self.assembly)
        self.engine = binding.create_mcjit_compiler(self.module, self.machine)
        self.engine.finalize_object()

    def _module(self, build, features):
        module, index = llvm.Module(), llvm.IntType(64)
        module.triple = self.machine.triple
        dtypes = [self.target, *self.sources]
        pointers = [memory_type(dtype.element).as_pointer() for dtype in dtypes]
        signature = llvm.FunctionType(llvm.VoidType(), [index, *pointers])
        function = llvm.Function(module, signature, "loop")
        entry, body, done = (function.append_basic_block() for _ in range(3))
        llvm.IRBuilder(entry).branch(body)
        llvm.IRBuilder(done).ret_void()
        builder = llvm.IRBuilder(body)
        numerics, position = Numerics(builder, features), builder.phi(index)
        output, *inputs = (
            builder.bitcast(builder.gep(base, [position]), memory_type(dtype).as_pointer())
            for base, dtype in zip(function.args[1:], dtypes, strict=True)
        )
        operands = [
            numerics.from_memory(dtype, builder.load(address, align=1))
            for address, dtype in zip(inputs, self.sources, strict=True)
        ]
        builder.store(numerics.to_memory(self.target, build(numerics, *operands)), output, align=1)
        following = builder.add(position, index(self.target.lanes))
        position.add_incoming(index(0), entry)
        position.add_incoming(following, body)
        builder.cbranch(builder.icmp_signed("<", following, function.args[0]), body, done)
        return module

    def __call__(self, *arrays):
        size = len(arrays[0])
        padded = size + -size % self.target.lanes
        arrays = [np.empty(padded, self.target.numpy), *(np.resize(a, padded) for a in arrays)]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
        signature(self.engine.get_function_address("loop"))(size, *(a.ctypes.data for a in arrays))
        return arrays[0][:size]


def run_operation(operation, *arrays, lanes=1, cpu="host", result=None):
    dtype = DataType(arrays[0].dtype).with_lanes(lanes)

    def build(numerics, *operands):
        return numerics.apply(operation, dtype, *operands)

    return Loop(build, [dtype] * len(arrays), result or dtype, lanes, cpu)(*arrays)


def assert_same(actual, expected, *inputs, signed_zeros=True):
    """Require equal values, where any NaN equals any other."""
    assert actual.dtype == expected.dtype
    same = actual == expected
    if DataType(actual.dtype).is_float:
        if signed_zeros:
            same &= np.signbit(actual) == np.signbit(expected)
        same |= np.isnan(actual) & np.isnan(expected)
    assert same.all(), [array[~same][:4] for array in (*inputs, actual, expected)]
