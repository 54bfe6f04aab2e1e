"""Forces between all pairs of particles."""

import math

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def accelerations(pos, mass, softening):
    delta = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    inv_r3 = (np.sum(delta**2, axis=-1) + softening**2) ** -1.5
    return np.einsum("ij,ijk->ik", inv_r3 * mass, delta)


def leapfrog(pos, vel, mass, dt, steps, softening=0.1):
    acc = accelerations(pos, mass, softening)
    for _ in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = accelerations(pos, mass, softening)
        vel += 0.5 * dt * acc
    return 0.5 * np.sum(mass * np.sum(vel**2, axis=1))


def accelerate(acc, pos, mass, softening):
    for i in prange(len(pos)):
        ax = ay = az = 0.0
        for j in range(len(pos)):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + softening * softening
            pull = mass[j] / (r2 * math.sqrt(r2))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        acc[i, 0], acc[i, 1], acc[i, 2] = ax, ay, az


def leapfrog_loops(pos, vel, mass, dt, steps, softening=0.1):
    acc = np.empty_like(pos)
    accelerate(acc, pos, mass, softening)
    for _ in range(steps):
        for i in range(len(pos)):
            for k in range(3):
                vel[i, k] += 0.5 * dt * acc[i, k]
                pos[i, k] += dt * vel[i, k]
        accelerate(acc, pos, mass, softening)
        for i in range(len(pos)):
            for k in range(3):
                vel[i, k] += 0.5 * dt * acc[i, k]
    energy = 0.0
    for i in range(len(pos)):
        energy += mass[i] * (vel[i, 0] ** 2 + vel[i, 1] ** 2 + vel[i, 2] ** 2)
    return 0.5 * energy


@arguments_of(leapfrog, leapfrog_loops)
def _(rng, scale):
    n = size(scale, 5, 500)
    pos, vel = rng.normal(size=(n, 3)), rng.normal(0, 0.3, (n, 3))
    return call(pos, vel, rng.uniform(0.5, 1.5, n) / n, dt=0.01, steps=size(scale, 2, 10))


def lennard_jones(pos, box, cutoff=2.5):
    """Give the forces and the energy in a periodic box, visiting each pair once."""
    forces = np.zeros_like(pos)
    energy = 0.0
    for i in range(len(pos) - 1):
        d = pos[i] - pos[i + 1 :]
        d -= box * np.round(d / box)
        r2 = (d * d).sum(axis=1)
        inv6 = np.where(r2 < cutoff**2, 1 / r2**3, 0.0)
        energy += np.sum(4 * inv6 * (inv6 - 1))
        f = (24 * inv6 * (2 * inv6 - 1) / r2)[:, None] * d
        forces[i] += f.sum(axis=0)
        forces[i + 1 :] -= f
    return forces, energy


def lennard_jones_loops(pos, box, cutoff=2.5):
    n = len(pos)
    parts = np.zeros((2, n, 3))
    energy, inverse = 0.0, 1 / box
    for part in prange(2):
        for i in range(part, n - 1, 2):
            for j in range(i + 1, n):
                dx, dy, dz = pos[i, 0] - pos[j, 0], pos[i, 1] - pos[j, 1], pos[i, 2] - pos[j, 2]
                dx -= box * np.rint(dx * inverse)
                dy -= box * np.rint(dy * inverse)
                dz -= box * np.rint(dz * inverse)
                r2 = dx * dx + dy * dy + dz * dz
                if r2 < cutoff * cutoff:
                    inv6 = 1 / (r2 * r2 * r2)
                    energy += 4 * inv6 * (inv6 - 1)
                    f = 24 * inv6 * (2 * inv6 - 1) / r2
                    for k, d in enumerate((dx, dy, dz)):
                        parts[part, i, k] += f * d
                        parts[part, j, k] -= f * d
    return parts[0] + parts[1], energy


@arguments_of(lennard_jones, lennard_jones_loops)
def _(rng, scale):
    side = size(scale, 2, 12)
    lattice = np.indices((side,) * 3).reshape(3, -1).T.copy()
    return call(1.1 * lattice + rng.normal(0, 0.04, lattice.shape), 1.1 * side)


def screened_potential(xs, ys, atoms, charges, debye_length=8.0):
    """Map the potential of point charges over the plane z = 0."""
    X, Y = np.meshgrid(xs, ys)
    potential = np.zeros(X.shape)
    for a in range(len(charges)):
        x, y, z = atoms[a]
        r = np.sqrt((X - x) ** 2 + (Y - y) ** 2 + z**2)
        potential += charges[a] * np.exp(-r / debye_length) / r
    return potential


def screened_potential_loops(xs, ys, atoms, charges, debye_length=8.0):
    potential = np.zeros((len(ys), len(xs)))
    rate = -1 / debye_length
    for i in prange(len(ys)):
        for a in range(len(charges)):
            rest = (ys[i] - atoms[a, 1]) ** 2 + atoms[a, 2] ** 2
            for j in range(len(xs)):
                r = math.sqrt((xs[j] - atoms[a, 0]) ** 2 + rest)
                potential[i, j] += charges[a] * math.exp(r * rate) / r
    return potential


@arguments_of(screened_potential, screened_potential_loops)
def _(rng, scale):
    n = size(scale, 4, 327)
    xs, ys = np.linspace(-20, 20, size(scale, 6, 200)), np.linspace(-15, 15, size(scale, 5, 150))
    return call(xs, ys, rng.uniform((-15, -10, 1), (15, 10, 9), (n, 3)), rng.normal(size=n))
