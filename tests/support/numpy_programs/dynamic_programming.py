"""Dynamic programming."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def edit_distance(a, b):
    n, m = len(a), len(b)
    D = np.zeros((n + 1, m + 1), dtype=np.int32)
    D[:, 0] = np.arange(n + 1)
    D[0, :] = np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            D[i, j] = min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + cost)
    return int(D[n, m])


def edit_distance_loops(a, b):
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        diagonal, left = i, i + 1
        row[0] = left
        for j in range(len(b)):
            above = row[j + 1]
            left = min(min(above + 1, diagonal + (a[i] != b[j])), left + 1)
            row[j + 1], diagonal = left, above
    return row[-1]


@arguments_of(edit_distance, edit_distance_loops)
def _(rng, scale):
    lengths = size(scale, 7, 640), size(scale, 9, 713)
    return call(*(rng.integers(0, 4, n, dtype=np.uint8) for n in lengths))


def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, dtype=np.int64)
    for w, v in zip(weights, values):  # noqa: B905
        if w <= capacity:
            best[w:] = np.maximum(best[w:], best[:-w] + v)
    return best[-1], best


def knapsack_loops(weights, values, capacity):
    best, new = np.zeros(capacity + 1, dtype=np.int64), np.zeros(capacity + 1, dtype=np.int64)
    for item in range(len(weights)):
        w, v = weights[item], values[item]
        if w <= capacity:
            for c in range(w):
                new[c] = best[c]
            without, out = best[w:], new[w:]
            for c in range(len(out)):
                out[c] = max(without[c], best[c] + v)
            best, new = new, best
    return best[-1], best


@arguments_of(knapsack, knapsack_loops)
def _(rng, scale):
    n = size(scale, 6, 1500)
    weights = rng.integers(1, size(scale, 20, 900), n)
    return call(weights, rng.integers(1, 1000, n), capacity=size(scale, 15, 50_000))


def floyd_warshall(weights):
    dist = weights.copy()
    np.fill_diagonal(dist, 0)
    for k in range(len(dist)):
        dist = np.minimum(dist, dist[:, k, np.newaxis] + dist[np.newaxis, k, :])
    return dist


def floyd_warshall_loops(weights):
    n = len(weights)
    dist = weights.copy()
    for i in range(n):
        dist[i, i] = 0
    for k in range(n):
        onward = dist[k].copy()
        for i in prange(n):
            first = dist[i, k]
            for j in range(n):
                dist[i, j] = min(dist[i, j], first + onward[j])
    return dist


@arguments_of(floyd_warshall, floyd_warshall_loops)
def _(rng, scale):
    n = size(scale, 7, 410)
    weights = np.where(rng.random((n, n)) < 0.1, rng.uniform(1, 10, (n, n)), np.inf)
    weights[np.arange(n), np.arange(n) - 1] = 20.0
    return call(weights)


def viterbi(observations, log_start, log_transition, log_emission):
    T, n_states = len(observations), len(log_start)
    back = np.zeros((T, n_states), dtype=np.int64)
    score = log_start + log_emission[:, observations[0]]
    for t in range(1, T):
        candidates = score[:, None] + log_transition
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + log_emission[:, observations[t]]
    path = np.empty(T, dtype=np.int64)
    path[-1] = score.argmax()
    for t in range(T - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path, score.max()


def viterbi_loops(observations, log_start, log_transition, log_emission):
    T, n = len(observations), len(log_start)
    back = np.zeros((T, n), dtype=np.int64)
    score, best = log_start + log_emission[:, observations[0]], np.empty(n)
    for t in range(1, T):
        best[:] = -np.inf
        for i in range(n):
            for j in range(n):
                candidate = score[i] + log_transition[i, j]
                if candidate > best[j]:
                    best[j], back[t, j] = candidate, i
        for j in range(n):
            score[j] = best[j] + log_emission[j, observations[t]]
    path = np.empty(T, dtype=np.int64)
    path[-1] = score.argmax()
    for t in range(T - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path, score.max()


@arguments_of(viterbi, viterbi_loops)
def _(rng, scale):
    states, symbols = size(scale, 3, 45), size(scale, 4, 20)

    def log_probabilities(count, rows=None):
        # Multiples of 2**-20 add exactly, so rounding cannot decide between two paths.
        return np.round(np.log(rng.dirichlet(np.ones(count), rows)) * 2**20) / 2**20

    return call(
        rng.integers(0, symbols, size(scale, 8, 8000)),
        log_probabilities(states),
        log_probabilities(states, states),
        log_probabilities(symbols, states),
    )
