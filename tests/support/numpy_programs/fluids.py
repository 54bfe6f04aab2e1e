"""Fluid solvers."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def ddx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def driven_cavity(psi, w, h, dt, steps, nu=0.05, lid=1.0, sweeps=10):
    """Advance the stream function and the vorticity in place, and give the velocity."""
    for _ in range(steps):
        for _ in range(sweeps):
            psi[1:-1, 1:-1] = 0.25 * (neighbours(psi) + h * h * w[1:-1, 1:-1])
        w[0, :] = -2 * psi[1, :] / h**2
        w[-1, :] = -2 * psi[-2, :] / h**2 - 2 * lid / h
        w[:, 0] = -2 * psi[:, 1] / h**2
        w[:, -1] = -2 * psi[:, -2] / h**2
        u, v = ddy(psi, h), -ddx(psi, h)
        diffusion = nu * (neighbours(w) - 4 * w[1:-1, 1:-1]) / h**2
        w[1:-1, 1:-1] += dt * (diffusion - u * ddx(w, h) - v * ddy(w, h))
    return u, v


def relax_stream(new, psi, w, h):
    for i in prange(1, psi.shape[0] - 1):
        for j in range(1, psi.shape[1] - 1):
            around = psi[i, j + 1] + psi[i, j - 1] + psi[i + 1, j] + psi[i - 1, j]
            new[i, j] = 0.25 * (around + h * h * w[i, j])


def transport_vorticity(w, psi, u, v, h, dt, nu):
    old = w.copy()
    half, viscous = 0.5 / h, nu / h**2
    for i in prange(1, w.shape[0] - 1):
        for j in range(1, w.shape[1] - 1):
            a = (psi[i + 1, j] - psi[i - 1, j]) * half
            b = (psi[i, j - 1] - psi[i, j + 1]) * half
            around = old[i, j + 1] + old[i, j - 1] + old[i + 1, j] + old[i - 1, j]
            carried = a * (old[i, j + 1] - old[i, j - 1]) + b * (old[i + 1, j] - old[i - 1, j])
            w[i, j] = old[i, j] + dt * (viscous * (around - 4 * old[i, j]) - half * carried)
            u[i - 1, j - 1], v[i - 1, j - 1] = a, b


def driven_cavity_loops(psi, w, h, dt, steps, nu, lid=1.0, sweeps=10):
    ny, nx = psi.shape
    u, v = np.empty((ny - 2, nx - 2)), np.empty((ny - 2, nx - 2))
    cur, spare = psi.copy(), psi.copy()
    for _ in range(steps):
        for _ in range(sweeps):
            relax_stream(spare, cur, w, h)
            cur, spare = spare, cur
        for j in range(nx):
            w[0, j] = -2 * cur[1, j] / h**2
            w[-1, j] = -2 * cur[-2, j] / h**2 - 2 * lid / h
        for i in range(ny):
            w[i, 0] = -2 * cur[i, 1] / h**2
            w[i, -1] = -2 * cur[i, -2] / h**2
        transport_vorticity(w, cur, u, v, h, dt, nu)
    for i in range(ny):
        for j in range(nx):
            psi[i, j] = cur[i, j]
    return u, v


@arguments_of(driven_cavity, driven_cavity_loops)
def _(rng, scale):
    n = size(scale, 9, 129)
    h = 1 / (n - 1)
    w = rng.normal(0, 0.1, (n, n))
    return call(np.zeros((n, n)), w, h, h * h, size(scale, 3, 120), nu=0.1)


GRAVITY = 9.81


def shallow_water(eta, depth, dx, dt, steps, drag=1e-4):
    """Step the linear equations forward and backward on a periodic staggered grid."""
    u = np.zeros_like(eta)
    v = np.zeros_like(eta)
    for _ in range(steps):
        u -= dt * (GRAVITY * (np.roll(eta, -1, axis=1) - eta) / dx + drag * u)
        v -= dt * (GRAVITY * (np.roll(eta, -1, axis=0) - eta) / dx + drag * v)
        fx, fy = depth * u, depth * v
        eta = eta - dt * (fx - np.roll(fx, 1, axis=1) + fy - np.roll(fy, 1, axis=0)) / dx
    energy = 0.5 * np.sum(GRAVITY * eta**2 + depth * (u**2 + v**2))
    return eta, energy


def shallow_water_loops(eta, depth, dx, dt, steps, drag=1e-4):
    ny, nx = eta.shape
    e, u, v = eta.copy(), np.zeros_like(eta), np.zeros_like(eta)
    push, keep, flow = dt * GRAVITY / dx, 1 - dt * drag, dt / dx
    for _ in range(steps):
        for i in prange(ny):
            up = (i + 1) % ny
            for j in range(nx - 1):
                u[i, j] = keep * u[i, j] - push * (e[i, j + 1] - e[i, j])
            u[i, -1] = keep * u[i, -1] - push * (e[i, 0] - e[i, -1])
            for j in range(nx):
                v[i, j] = keep * v[i, j] - push * (e[up, j] - e[i, j])
        for i in prange(ny):
            down = (i + ny - 1) % ny
            for j in range(nx):
                out = depth[i, j] * (u[i, j] + v[i, j])
                inflow = depth[i, j - 1] * u[i, j - 1] + depth[down, j] * v[down, j]
                e[i, j] -= flow * (out - inflow)
    energy = 0.0
    for i in range(ny):
        for j in range(nx):
            energy += GRAVITY * e[i, j] ** 2 + depth[i, j] * (u[i, j] ** 2 + v[i, j] ** 2)
    return e, 0.5 * energy


@arguments_of(shallow_water, shallow_water_loops)
def _(rng, scale):
    shape = size(scale, 6, 180), size(scale, 9, 360)
    eta, depth = rng.normal(0, 0.1, shape), rng.uniform(80, 100, shape)
    return call(eta, depth, 1000.0, 10.0, size(scale, 3, 140))


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def equilibrium(rho, ux, uy):
    cu = 3 * (CX[:, None, None] * ux + CY[:, None, None] * uy)
    return WEIGHTS[:, None, None] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))


def lattice_boltzmann(f, steps, tau=0.8):
    """Collide and stream D2Q9 populations in a periodic box."""
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = np.tensordot(CX, f, axes=1) / rho
        uy = np.tensordot(CY, f, axes=1) / rho
        f += (equilibrium(rho, ux, uy) - f) / tau
        for q in range(9):
            f[q] = np.roll(f[q], (CY[q], CX[q]), axis=(0, 1))
    return rho, np.hypot(ux, uy)


def collide_and_stream(new, f, rho, speed2, tau):
    _, ny, nx = f.shape
    rate = 1 / tau
    for i in prange(ny):
        ux, uy, row = np.empty(nx), np.empty(nx), np.empty(nx)
        for j in range(nx):
            mass = px = py = 0.0
            for q in range(9):
                mass += f[q, i, j]
                px += CX[q] * f[q, i, j]
                py += CY[q] * f[q, i, j]
            rho[i, j], ux[j], uy[j] = mass, px / mass, py / mass
            speed2[i, j] = ux[j] ** 2 + uy[j] ** 2
        for q in range(9):
            cx, cy, weight = CX[q], CY[q], WEIGHTS[q]
            for j in range(nx):
                cu = 3 * (cx * ux[j] + cy * uy[j])
                feq = weight * rho[i, j] * (1 + cu + 0.5 * cu * cu - 1.5 * speed2[i, j])
                row[j] = f[q, i, j] + rate * (feq - f[q, i, j])
            to = (i + ny + cy) % ny
            for j in range(nx - 1):
                new[q, to, j + cx] = row[j]
            new[q, to, (nx - 1 + cx) % nx] = row[nx - 1]


def lattice_boltzmann_loops(f, steps, tau):
    rho, speed2 = np.empty(f.shape[1:]), np.empty(f.shape[1:])
    cur, spare = f, np.empty_like(f)
    for _ in range(steps):
        collide_and_stream(spare, cur, rho, speed2, tau)
        cur, spare = spare, cur
    if steps % 2:
        f[:] = cur
    return rho, np.sqrt(speed2)


@arguments_of(lattice_boltzmann, lattice_boltzmann_loops)
def _(rng, scale):
    shape = size(scale, 5, 100), size(scale, 7, 250)
    f = equilibrium(np.ones(shape), *rng.normal(0, 0.03, (2, *shape)))
    return call(f, size(scale, 3, 40), tau=0.7)


def spectral_burgers(u, nu, dt, steps):
    """Solve the viscous Burgers equation for each row, with an integrating factor."""
    n = u.shape[-1]
    k = np.arange(n // 2 + 1)
    decay = np.exp(-nu * k**2 * dt)
    dealias = k < n / 3
    u_hat = np.fft.rfft(u)
    for _ in range(steps):
        flux_hat = np.fft.rfft(0.5 * u**2)
        u_hat = decay * (u_hat - dt * 1j * k * dealias * flux_hat)
        u = np.fft.irfft(u_hat, n)
    return u


def burgers_flux(flux, u):
    for i in prange(u.shape[0]):
        for j in range(u.shape[1]):
            flux[i, j] = 0.5 * u[i, j] ** 2


def advance_modes(u_hat, flux_hat, decay, factor):
    for i in prange(u_hat.shape[0]):
        for k in range(u_hat.shape[1]):
            u_hat[i, k] = decay[k] * (u_hat[i, k] - factor[k] * flux_hat[i, k])


def spectral_burgers_loops(u, nu, dt, steps):
    n = u.shape[-1]
    k = np.arange(n // 2 + 1)
    decay, factor = np.exp(-nu * k**2 * dt), dt * 1j * k * (k < n / 3)
    u_hat, flux = np.fft.rfft(u), np.empty_like(u)
    for _ in range(steps):
        burgers_flux(flux, u)
        advance_modes(u_hat, np.fft.rfft(flux), decay, factor)
        u = np.fft.irfft(u_hat, n)
    return u


@arguments_of(spectral_burgers, spectral_burgers_loops, hands_back=True, loops_call_numpy=True)
def _(rng, scale):
    x = np.linspace(0, 2 * np.pi, size(scale, 12, 1024), endpoint=False)
    u = np.sin(x + rng.uniform(0, 6, (size(scale, 2, 24), 1))) + 0.3 * np.cos(3 * x)
    return call(u, 0.05, 1e-3, size(scale, 3, 250))
