"""Recurrences, in which each step needs the one before."""

import math

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def thomas(a, b, c, d):
    """Solve a tridiagonal system for each column."""
    n = d.shape[0]
    cp = np.empty_like(d)
    x = np.empty_like(d)
    cp[0] = c[0] / b[0]
    x[0] = d[0] / b[0]
    for k in range(1, n):
        denom = b[k] - a[k] * cp[k - 1]
        cp[k] = c[k] / denom
        x[k] = (d[k] - a[k] * x[k - 1]) / denom
    for k in range(n - 2, -1, -1):
        x[k] -= cp[k] * x[k + 1]
    return x


def thomas_loops(a, b, c, d):
    n, m = d.shape
    cp, x = np.empty_like(d), np.empty_like(d)
    for half in prange(2):
        first, last = half * m // 2, (half + 1) * m // 2
        for j in range(first, last):
            cp[0, j] = c[0, j] / b[0, j]
            x[0, j] = d[0, j] / b[0, j]
        for k in range(1, n):
            for j in range(first, last):
                inverse = 1 / (b[k, j] - a[k, j] * cp[k - 1, j])
                cp[k, j] = c[k, j] * inverse
                x[k, j] = (d[k, j] - a[k, j] * x[k - 1, j]) * inverse
        for k in range(n - 2, -1, -1):
            for j in range(first, last):
                x[k, j] -= cp[k, j] * x[k + 1, j]
    return x


@arguments_of(thomas, thomas_loops)
def _(rng, scale):
    a, b, c, d = (rng.random((size(scale, 6, 6000), size(scale, 5, 137))) for _ in range(4))
    return call(-a, b + 2.5, -c, d)


def garch_likelihood(returns, omega, alpha, beta):
    n = len(returns)
    variance = np.empty(n)
    variance[0] = returns.var()
    for t in range(1, n):
        variance[t] = omega + alpha * returns[t - 1] ** 2 + beta * variance[t - 1]
    loglik = -0.5 * np.sum(math.log(2 * math.pi) + np.log(variance) + returns**2 / variance)
    return loglik, variance


def garch_likelihood_loops(returns, omega, alpha, beta):
    n = len(returns)
    variance = np.empty(n)
    current = returns.var()
    for t in range(n):
        variance[t] = current
        current = omega + alpha * returns[t] ** 2 + beta * current
    total = 0.0
    for t in prange(n):
        total += math.log(variance[t]) + returns[t] ** 2 / variance[t]
    return -0.5 * (total + n * math.log(2 * math.pi)), variance


@arguments_of(garch_likelihood, garch_likelihood_loops)
def _(rng, scale):
    return call(rng.normal(0, 0.01, size(scale, 11, 400_000)), omega=2e-6, alpha=0.08, beta=0.9)


def legendre_series(x, coefficients):
    """Sum a series by Bonnet's recursion."""
    p_prev, p = np.ones_like(x), x.copy()
    total = coefficients[0] * p_prev + coefficients[1] * p
    for n in range(2, len(coefficients)):
        p_prev, p = p, ((2 * n - 1) * x * p - (n - 1) * p_prev) / n
        total += coefficients[n] * p
    return total


def legendre_series_loops(x, coefficients):
    total = np.empty_like(x)
    for block in prange((len(x) + 511) // 512):
        xs, out = x[block * 512 : block * 512 + 512], total[block * 512 : block * 512 + 512]
        p_prev, p = np.empty(len(xs)), np.empty(len(xs))
        for i in range(len(xs)):
            p_prev[i], p[i] = 1.0, xs[i]
            out[i] = coefficients[0] + coefficients[1] * xs[i]
        for n in range(2, len(coefficients)):
            a, b, c = (2 * n - 1) / n, (n - 1) / n, coefficients[n]
            for i in range(len(xs)):
                value = a * xs[i] * p[i] - b * p_prev[i]
                p_prev[i], p[i] = p[i], value
                out[i] += c * value
    return total


@arguments_of(legendre_series, legendre_series_loops)
def _(rng, scale):
    return call(rng.uniform(-1, 1, size(scale, 9, 250_001)), rng.normal(size=size(scale, 5, 64)))
