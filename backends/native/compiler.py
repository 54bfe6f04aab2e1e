"""Source text to machine code. These are pure functions, which any process can run for another."""

from collections.abc import Sequence
from typing import Any

from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

from .cpu import host_cpu, target_machine
from .frontend import translate

__all__ = ["compile_assembly", "compile_llvm", "compile_object"]


def _pass_builder(machine: Any) -> Any:
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = True
    return binding.create_pass_builder(machine, options)


def _optimized(text: str, entries: Sequence[str], machine: Any) -> Any:
    cpu = host_cpu()
    with global_compiler_lock:  # AArch64 always has FMA, and so no name for it.
        source = translate(text, entries, cpu.features | ({"fma"} if cpu.has_fma else set()))
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if "llvm.fake.use" in source:
        # Across the branches of an unrolled loop, equal loads are merged only in a second round.
        for function in module.functions:
            if not function.is_declaration:
                builder = _pass_builder(machine)
                builder.getFunctionPassManager().run(function, builder)
    builder = _pass_builder(machine)
    builder.getModulePassManager().run(module, builder)
    return module


def compile_object(text: str, entries: Sequence[str]) -> bytes:
    machine = target_machine()
    return bytes(machine.emit_object(_optimized(text, entries, machine)))


def compile_assembly(text: str, entries: Sequence[str]) -> str:
    machine = target_machine()
    return str(machine.emit_assembly(_optimized(text, entries, machine)))


def compile_llvm(text: str, entries: Sequence[str]) -> str:
    return str(_optimized(text, entries, target_machine()))
