"""The CPU that Numba targets, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can change."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from ...ir.machine import Machine
from .quota import cpu_quota

__all__ = ["host_cpu", "machine_description", "target_machine"]

# LLVM does not tell which features an x86 name or feature implies, but the code that it makes does.
_PROBE = """
define <16 x float> @a(<16 x float> %x) {
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  %z = call <16 x float> @llvm.floor.v16f32(<16 x float> %y)
  ret <16 x float> %z
}
define <64 x i8> @b(<64 x i8> %x, <64 x i8> %y) {
  %z = add <64 x i8> %x, %y
  ret <64 x i8> %z
}
define float @c(half %x) {
  %y = fpext half %x to float
  ret float %y
}
"""
_SIGNS = {
    "sse4.1": r"roundps|rndscaleps",
    "avx": r"%[yz]mm",
    "avx2": r"vpaddb.*%[yz]mm",
    "fma": r"vfmadd\d",
    "f16c": r"vcvtph2ps|vcvtsh2ss",
    "avx512f": r"%zmm",
    "avx512bw": r"vpaddb.*%zmm",
}


@cache
def machine_description() -> tuple[str, str, str]:
    """Give LLVM's triple, CPU name and feature string, chosen as Numba chooses them."""
    from llvmlite import binding
    from numba.core import codegen, config

    codegen.initialize_llvm()
    name = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    given = config.CPU_FEATURES
    features = codegen.get_host_cpu_features() if given is None else given
    triple = binding.get_process_triple()
    if triple.startswith("x86"):  # Left to itself, LLVM avoids 512-bit vectors.
        features = f"{features},-prefer-256-bit".lstrip(",")
    return triple, name, features


def target_machine() -> Any:
    from llvmlite import binding

    triple, name, features = machine_description()
    return binding.Target.from_triple(triple).create_target_machine(
        name, features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def host_cpu() -> Machine:
    from llvmlite import binding
    from numba.core import config

    triple, name, listed = machine_description()
    features = {each[1:] for each in listed.split(",") if each.startswith("+")}
    if triple.startswith("x86") and config.CPU_FEATURES is not None:
        assembly = target_machine().emit_assembly(binding.parse_assembly(_PROBE))
        features -= set(_SIGNS)
        features |= {feature for feature, sign in _SIGNS.items() if re.search(sign, assembly)}
    if triple.startswith("x86_64"):
        features.add("sse2")  # As for NEON below.
    if triple.startswith(("aarch64", "arm64")):
        features.add("neon")  # Every AArch64 CPU has it, listed or not.
    return Machine(name, frozenset(features), threads=_thread_count(), **_cache_sizes())


def _thread_count() -> int:
    """Give the count that the user chose. Numba's default knows of affinity, but not of quotas."""
    from numba.core import config

    count: int = config.NUMBA_NUM_THREADS
    is_chosen = "NUMBA_NUM_THREADS" in os.environ or count != config.NUMBA_DEFAULT_NUM_THREADS
    return max(count if is_chosen else min(count, cpu_quota() or count), 1)


def _cache_sizes() -> dict[str, int]:
    """Give the `Machine` fields for those data caches that the system reports."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((folder / name).read_text() for name in ("type", "level", "size"))
            if kind.strip() != "Instruction" and int(level) <= 3:
                sizes[f"l{int(level)}_bytes"] = int(size.strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return sizes
