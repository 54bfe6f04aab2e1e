"""The description of a CPU, from which rules and passes take every number that depends on one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from .costs import AVX2, AVX512, NEON, SSE, Costs

__all__ = ["Machine", "named_machine"]


@dataclass(frozen=True)
class Machine:
    """A CPU. The sizes of the caches default to those of a common one."""

    name: str
    features: frozenset[str]
    """By LLVM's names, such as `avx2` and `neon`."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    threads: int = 1
    line_bytes: int = 64
    l1_ways: int = 8
    """Lines in each set of L1. Some CPUs have 12, and the spare ones do no harm."""

    @property
    def costs(self) -> Costs:
        if "neon" in self.features:
            return NEON
        return {64: AVX512, 32: AVX2, 16: SSE}[self.vector_bytes]

    @property
    def resident_bytes(self) -> int:
        """The most data that stays in L2 while other data streams past it.

        The cache is indexed by physical address, so some sets overflow well before it is full.
        """
        return self.l2_bytes // 2

    def line_cycles(self, footprint: float) -> float:
        """Give the cycles for each line of a stream that is reread after so many bytes."""
        if footprint <= self.resident_bytes:
            return self.costs.l2_line
        return self.costs.l3_line if footprint <= self.l3_bytes // 2 else self.costs.memory_line

    @property
    def address_registers(self) -> int:
        """The general registers that an inner loop can spare for pointers to rows.

        About 7 others hold its counter and end, the other operand, and prefetch addresses.
        """
        return (31 if "neon" in self.features else 15) - 7

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self._has_any("avx512f", "neon") else 16

    @property
    def has_fma(self) -> bool:
        return self._has_any("fma", "neon")

    @property
    def has_masked_moves(self) -> bool:
        """Whether one instruction loads or stores a part of a vector. NEON has none."""
        return "avx" in self.features

    @property
    def has_mask_registers(self) -> bool:
        """Whether any vector instruction can be masked, as with AVX-512."""
        return "avx512f" in self.features

    @property
    def has_gathers(self) -> bool:
        return "avx2" in self.features

    @property
    def has_dot_products(self) -> bool:
        """Whether one instruction sums products of 8-bit integers into 32 bits."""
        return self._has_any("avx512vnni", "avxvnni", "dotprod")

    @property
    def dot_products(self) -> tuple[str, ...]:
        """The intrinsics of `tir.dot_products` that are faster than multiplying in int32."""
        if "neon" in self.features:
            return ("dot_s8s8", "dot_u8u8") if self.has_dot_products else ()
        if self.has_dot_products:
            return "dot_u8s8", "dot_s16s16"
        return ("dot_u8s8_saturated",) * ("sse4.1" in self.features) + ("dot_s16s16",)

    @property
    def follows_streams(self) -> bool:
        """Whether it prefetches across pages by itself, so that hints slow a sequential loop."""
        return self.name.startswith("znver")

    @property
    def unit_bytes(self) -> int:
        """The width of its vector units. Zen 4 runs an AVX-512 instruction as two halves."""
        return min(self.vector_bytes, 32) if self.name == "znver4" else self.vector_bytes

    def with_features(self, changes: Iterable[str]) -> Machine:
        """Apply changes such as `+avx2` and `-fma`, with the features that depend on them."""
        features = set(self.features)
        for change in changes:
            name = change.lstrip("+-")
            if change.startswith("-"):
                features = {each for each in features if name not in _implied(each)}
            else:
                features |= _implied(name)
        return replace(self, features=frozenset(features))

    def _has_any(self, *features: str) -> bool:
        return not self.features.isdisjoint(features)


_REQUIRES = {
    "avx": "sse4.1",
    "avx2": "avx",
    "fma": "avx",
    "f16c": "avx",
    "avxvnni": "avx2",
    "avx512f": "avx2 fma f16c",
    "avx512bw": "avx512f",
    "avx512vnni": "avx512f",
    "dotprod": "neon",
}


def _implied(feature: str) -> set[str]:
    return {feature}.union(*map(_implied, _REQUIRES.get(feature, "").split()))


_AVX2, _AVX512 = "avx2 fma f16c", "avx512bw"
_VNNI = f"{_AVX512} avx512vnni"

# LLVM's names, the features that schedules depend on, and KiB of L1 data cache and of L2 for a core
# of a typical model. LLVM cannot be asked: it knows no cache sizes, and aborts on an unknown name.
_MODELS = (
    ("x86-64", "", 32, 512),
    ("x86-64-v2 nehalem westmere", "sse4.1", 32, 256),
    ("sandybridge", "avx", 32, 256),
    ("ivybridge", "f16c", 32, 256),
    ("haswell core-avx2 broadwell skylake", _AVX2, 32, 256),
    ("x86-64-v3 znver1 znver2 znver3", _AVX2, 32, 512),
    ("alderlake", f"{_AVX2} avxvnni", 48, 1280),
    ("raptorlake meteorlake", f"{_AVX2} avxvnni", 48, 2048),
    ("x86-64-v4 skylake-avx512", _AVX512, 32, 1024),
    ("cascadelake cooperlake znver4", _VNNI, 32, 1024),
    ("icelake-client rocketlake", _VNNI, 48, 512),
    ("icelake-server tigerlake", _VNNI, 48, 1280),
    ("sapphirerapids emeraldrapids graniterapids", _VNNI, 48, 2048),
    ("znver5", _VNNI, 48, 1024),
    ("aarch64 cortex-a53 cortex-a72", "neon", 32, 512),
    ("cortex-a76 cortex-a78", "dotprod", 64, 512),
    ("neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2", "dotprod", 64, 1024),
    ("apple-m1 apple-m2 apple-m3 apple-m4", "dotprod", 128, 3072),
)


def named_machine(name: str) -> Machine | None:
    """Describe one core of the CPU that LLVM knows by this name, if it is in the table."""
    for names, features, l1, l2 in _MODELS:
        if name in names.split():
            return Machine(name, frozenset(), l1 << 10, l2 << 10).with_features(features.split())
    return None
