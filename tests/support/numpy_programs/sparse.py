"""Sparse products."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def csr_matvec(data, indices, indptr, x):
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        start, stop = indptr[row], indptr[row + 1]
        y[row] = np.sum(data[start:stop] * x[indices[start:stop]])
    return y


def csr_matvec_loops(data, indices, indptr, x):
    y = np.empty(len(indptr) - 1)
    for row in prange(len(y)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total
    return y


@arguments_of(csr_matvec, csr_matvec_loops)
def _(rng, scale):
    n = size(scale, 8, 41_731)
    indptr = np.cumsum([0, *rng.integers(0, size(scale, 4, 60), n)]).astype(np.int32)
    indices = rng.integers(0, n, indptr[-1], dtype=np.int32)
    return call(rng.normal(size=len(indices)), indices, indptr, rng.normal(size=n))


def pagerank(source, target, n, damping=0.85, iterations=20):
    out_degree = np.bincount(source, minlength=n)
    dangling = out_degree == 0
    rank = np.full(n, 1 / n)
    for _ in range(iterations):
        share = rank / np.maximum(out_degree, 1)
        incoming = np.bincount(target, weights=share[source], minlength=n)
        rank = (1 - damping) / n + damping * (incoming + rank[dangling].sum() / n)
    return rank


def follow_links(source, target, share):
    incoming = np.zeros((2, len(share)))
    for part in prange(2):
        for e in range(part * len(source) // 2, (part + 1) * len(source) // 2):
            incoming[part, target[e]] += share[source[e]]
    return incoming


def pagerank_loops(source, target, n, damping=0.85, iterations=20):
    out_degree = np.zeros(n, dtype=np.int64)
    for node in source:
        out_degree[node] += 1
    rank, share = np.full(n, 1 / n), np.empty(n)
    for _ in range(iterations):
        lost = 0.0
        for i in range(n):
            share[i] = rank[i] / max(out_degree[i], 1)
            if out_degree[i] == 0:
                lost += rank[i]
        incoming = follow_links(source, target, share)
        for i in range(n):
            rank[i] = (1 - damping) / n + damping * (incoming[0, i] + incoming[1, i] + lost / n)
    return rank


@arguments_of(pagerank, pagerank_loops)
def _(rng, scale):
    n, edges = size(scale, 9, 75_000), size(scale, 14, 508_837)
    source, target = np.sort(rng.integers(0, n, edges)), rng.integers(0, n, edges)
    return call(source, target, n, iterations=size(scale, 3, 30))
