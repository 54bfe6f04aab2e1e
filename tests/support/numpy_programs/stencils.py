"""Finite differences with time loops."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def jacobi_poisson(rho, h, tol=1e-6, max_iter=1000):
    """Relax Poisson's equation until it converges or runs out of iterations."""
    phi = np.zeros_like(rho)
    change = np.inf
    it = 0
    while change > tol and it < max_iter:
        old = phi.copy()
        phi[1:-1, 1:-1] = 0.25 * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] + h**2 * rho[1:-1, 1:-1]
        )
        change = np.sqrt(np.sum((phi - old) ** 2))
        it += 1
    return phi, change, it


def jacobi_sweep(new, old, rho, h):
    total = 0.0
    for i in prange(1, rho.shape[0] - 1):
        for j in range(1, rho.shape[1] - 1):
            around = old[i + 1, j] + old[i - 1, j] + old[i, j + 1] + old[i, j - 1]
            value = 0.25 * (around + h * h * rho[i, j])
            total += (value - old[i, j]) ** 2
            new[i, j] = value
    return np.sqrt(total)


def jacobi_poisson_loops(rho, h, tol, max_iter):
    phi, old = np.zeros_like(rho), np.zeros_like(rho)
    change, it = np.inf, 0
    while change > tol and it < max_iter:
        phi, old = old, phi
        change = jacobi_sweep(phi, old, rho, h)
        it += 1
    return phi, change, it


@arguments_of(jacobi_poisson, jacobi_poisson_loops)
def _(rng, scale):
    rho = rng.normal(size=(size(scale, 7, 301), size(scale, 9, 351)))
    return call(rho, 0.01, tol=1e-9, max_iter=size(scale, 4, 150))


def heat_3d(T, alpha, steps):
    for _ in range(steps):
        centre = T[1:-1, 1:-1, 1:-1]
        d2x = T[2:, 1:-1, 1:-1] - 2 * centre + T[:-2, 1:-1, 1:-1]
        d2y = T[1:-1, 2:, 1:-1] - 2 * centre + T[1:-1, :-2, 1:-1]
        d2z = T[1:-1, 1:-1, 2:] - 2 * centre + T[1:-1, 1:-1, :-2]
        T[1:-1, 1:-1, 1:-1] += alpha * (d2x + d2y + d2z)


def heat_step(new, T, alpha):
    for i in prange(1, T.shape[0] - 1):
        for j in range(1, T.shape[1] - 1):
            for k in range(1, T.shape[2] - 1):
                around = T[i + 1, j, k] + T[i - 1, j, k] + T[i, j + 1, k] + T[i, j - 1, k]
                around += T[i, j, k + 1] + T[i, j, k - 1]
                new[i, j, k] = T[i, j, k] + alpha * (around - 6 * T[i, j, k])


def heat_3d_loops(T, alpha, steps):
    old, new = T, T.copy()
    for _ in range(steps):
        heat_step(new, old, alpha)
        old, new = new, old
    if steps % 2:
        T[:] = old


@arguments_of(heat_3d, heat_3d_loops)
def _(rng, scale):
    T = rng.uniform(250, 350, (size(scale, 5, 60), size(scale, 6, 70), size(scale, 7, 90)))
    return call(T, 0.1, size(scale, 3, 30))


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def acoustic_wave(velocity, wavelet, source, dt=1e-3, dx=10.0):
    """Fire a source into a velocity model, and record the field along the surface."""
    courant2 = (velocity[1:-1, 1:-1] * dt / dx) ** 2
    prev = np.zeros_like(velocity)
    cur = np.zeros_like(velocity)
    nxt = np.zeros_like(velocity)
    traces = np.empty((len(wavelet), velocity.shape[1]), dtype=velocity.dtype)
    iz, ix = source
    for t in range(len(wavelet)):
        nxt[1:-1, 1:-1] = 2 * cur[1:-1, 1:-1] - prev[1:-1, 1:-1] + courant2 * laplacian(cur)
        nxt[iz, ix] += wavelet[t]
        traces[t] = nxt[1]
        prev, cur, nxt = cur, nxt, prev
    return cur, traces


def wave_step(prev, cur, courant2):
    two, four = np.float32(2), np.float32(4)
    for i in prange(1, cur.shape[0] - 1):
        for j in range(1, cur.shape[1] - 1):
            lap = cur[i + 1, j] + cur[i - 1, j] + cur[i, j + 1] + cur[i, j - 1] - four * cur[i, j]
            prev[i, j] = two * cur[i, j] - prev[i, j] + courant2[i, j] * lap


def acoustic_wave_loops(velocity, wavelet, source, dt, dx):
    courant2 = (velocity * np.float32(dt / dx)) ** 2
    prev, cur = np.zeros_like(velocity), np.zeros_like(velocity)
    traces = np.empty((len(wavelet), velocity.shape[1]), dtype=velocity.dtype)
    for t in range(len(wavelet)):
        wave_step(prev, cur, courant2)
        prev, cur = cur, prev
        cur[source[0], source[1]] += wavelet[t]
        for j in range(cur.shape[1]):
            traces[t, j] = cur[1, j]
    return cur, traces


@arguments_of(acoustic_wave, acoustic_wave_loops, tolerance=1e-3)
def _(rng, scale):
    shape = size(scale, 8, 320), size(scale, 11, 500)
    velocity = rng.uniform(2500, 3500, shape).astype(np.float32)
    phase = np.linspace(-2.5, 8, size(scale, 5, 250)) ** 2
    ricker = ((1 - 2 * phase) * np.exp(-phase)).astype(np.float32)
    return call(velocity, ricker, (3, shape[1] // 2), dt=1.5e-3, dx=10.0)


def successive_over_relaxation(u, fixed, sweeps, omega=1.5):
    ny, nx = u.shape
    for _ in range(sweeps):
        largest = 0.0
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                if fixed[i, j]:
                    continue
                residual = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j]
                u[i, j] += omega * residual
                largest = max(largest, abs(residual))
    return largest


# It is plain loops already, and each cell waits for the last.
@arguments_of(successive_over_relaxation, successive_over_relaxation)
def _(rng, scale):
    shape = size(scale, 7, 129), size(scale, 8, 161)
    return call(rng.random(shape), rng.random(shape) < 0.03, size(scale, 2, 20), omega=1.7)
