"""Bit twiddling."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def crc32(data, polynomial=0xEDB88320):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ polynomial
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


def crc32_loops(data, polynomial=0xEDB88320):
    crc = 0xFFFFFFFF
    for i in range(len(data)):
        crc ^= np.int64(data[i])
        for _ in range(8):
            crc = (crc >> 1) ^ (polynomial & -(crc & 1))
    return crc ^ 0xFFFFFFFF


@arguments_of(crc32, crc32_loops)
def _(rng, scale):
    return call(rng.integers(0, 256, size(scale, 9, 300_007), np.uint8))


def popcount(x):
    x = x - ((x >> np.uint64(1)) & np.uint64(0x5555555555555555))
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (x * np.uint64(0x0101010101010101)) >> np.uint64(56)


def match_descriptors(queries, database):
    """Find each binary descriptor's nearest neighbour by Hamming distance."""
    nearest = np.empty(len(queries), dtype=np.int64)
    distance = np.empty(len(queries), dtype=np.int64)
    for q in range(len(queries)):
        hamming = popcount(database ^ queries[q]).sum(axis=1)
        nearest[q] = np.argmin(hamming)
        distance[q] = hamming[nearest[q]]
    return nearest, distance


def match_descriptors_loops(queries, database):
    nearest = np.empty(len(queries), dtype=np.int64)
    distance = np.empty(len(queries), dtype=np.int64)
    for q in prange(len(queries)):
        best, where = 1 << 30, 0
        for i in range(len(database)):
            bits = 0
            for word in range(database.shape[1]):
                bits += np.int64(popcount(database[i, word] ^ queries[q, word]))
            if bits < best:
                best, where = bits, i
        nearest[q], distance[q] = where, best
    return nearest, distance


@arguments_of(match_descriptors, match_descriptors_loops)
def _(rng, scale):
    counts = size(scale, 3, 500), size(scale, 10, 4700)
    return call(*(rng.integers(0, 2**64, (n, 4), np.uint64) for n in counts))


def spread_bits(v):
    """Put two zeros after each of the ten low bits."""
    v = (v | (v << 16)) & 0x030000FF
    v = (v | (v << 8)) & 0x0300F00F
    v = (v | (v << 4)) & 0x030C30C3
    return (v | (v << 2)) & 0x09249249


def morton_codes(points):
    cells = np.clip(points * 1024, 0, 1023).astype(np.uint32)
    x, y, z = cells[:, 0], cells[:, 1], cells[:, 2]
    return (spread_bits(x) << 2) | (spread_bits(y) << 1) | spread_bits(z)


def morton_codes_loops(points):
    codes = np.empty(len(points), dtype=np.uint32)
    for i in prange(len(points)):
        code = 0
        for axis in range(3):
            code = (code << 1) | spread_bits(int(min(max(points[i, axis] * 1024, 0.0), 1023.0)))
        codes[i] = code
    return codes


@arguments_of(morton_codes, morton_codes_loops)
def _(rng, scale):
    return call(rng.normal(0.5, 0.2, (size(scale, 10, 1_500_000), 3)))
