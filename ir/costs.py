"""What a core's operations cost, in cycles. Rules choose among schedules by these alone.

A cost is a reciprocal throughput, unless its name says latency. Each profile describes the slowest
core of its kind that is in common use: a schedule that keeps that one busy suits the wider ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

__all__ = ["AVX2", "AVX512", "NEON", "SSE", "Costs"]


@dataclass(frozen=True)
class Costs:
    """The defaults are those of AVX2. An operation that the CPU lacks costs its replacement."""

    # One instruction, on one vector.
    issue: float = 0.25
    """Any instruction. Haswell, Skylake and Neoverse N1 issue 4 in a cycle."""
    interference: float = 0.2
    """What any other instruction adds to a loop of multiply-adds, though it has a unit of its own.

    Measured on Ice Lake, in one product of packed weights: tiles of 8 x 3 and 6 x 4 vectors are
    about a tenth faster than 8 x 2, though all three could keep both units busy.
    """
    fma: float = 0.5
    """A multiply-add. There are two units."""
    fma_latency: float = 4
    """Until its sum can be added to again. So 8 accumulators keep both units busy."""
    load: float = 0.5
    """From L1, which has two read ports. A broadcast from memory is one load."""
    store: float = 1
    """To L1, which has one write port."""
    shuffle: float = 1
    """Intel's cores have one port that moves data across 128-bit halves."""
    masked_load: float = 1
    """`vmaskmovps` is a load and a blend, and its mask takes a vector register."""
    masked_store: float = 12
    """Zen 2 and Zen 3 run `vmaskmovps` to memory as microcode."""
    gathered_lane: float = 1.25
    """Each lane of a gather, or of the loads and inserts that replace one."""
    integer_product: float = 1
    """Multiplying integers and adding, unless one dot product does both, at the cost of `fma`.

    It is three micro-operations on three ports, with `pmulld` as with `pmaddubsw`.
    """

    # One cache line.
    l1_miss: float = 0.25
    """What a prefetched line from L2 adds to a busy loop: filling it takes L1's ports briefly."""
    l2_line: float = 2
    """In a stream from L2, which sustains about 32 bytes a cycle."""
    l3_line: float = 8
    """In a stream from L3. One core of a server reads about 24 GB/s at 3 GHz."""
    memory_line: float = 16
    """In a stream from main memory: about 12 GB/s for one core."""
    memory_latency: float = 256
    """From a request to main memory until the line arrives: about 85 ns."""
    stream_start: float = 32
    """Each run of lines outside L2, before the hardware prefetcher follows it.

    It is the latency of memory, shared among the 8 or so misses that a core overlaps.
    """

    # Control.
    loop_step: float = 3
    """In instructions, not cycles: two increments, and a compare that is fused with its branch."""
    loop_exit: float = 20
    """Leaving an inner loop and entering the next: a mispredicted branch refills the pipeline."""
    task: float = 60
    """Starting one iteration of a parallel loop: two 64-bit divisions of its fused index."""
    launch: float = 4000
    """Waking the threads of the pool and waiting for them: a little over a microsecond."""

    def transpose(self, lanes: int) -> float:
        """Give the shuffles for each vector of a square tile: one in each of log2 rounds."""
        return math.log2(lanes) * self.shuffle

    def horizontal_sum(self, lanes: int) -> float:
        """Give the cycles to add up a vector's lanes, by halving it."""
        return math.log2(lanes) * (self.shuffle + self.fma)


AVX2 = Costs()
AVX512 = Costs(masked_load=0.5, masked_store=1)
"""Mask registers are free."""
NEON = Costs(shuffle=0.5, masked_load=4, masked_store=4, gathered_lane=1)
"""Both vector pipes shuffle. With no masks, each of 4 lanes is tested and moved by itself."""
SSE = Costs(fma=1, load=1, masked_load=4, masked_store=4)
"""A multiply-add is two instructions, and a broadcast is a load and a shuffle."""
