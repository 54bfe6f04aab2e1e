"""Escape times. The iterations are few enough that rounding moves no pixel."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def mandelbrot(xmin, xmax, ymin, ymax, width, height, max_iter=50):
    x = np.linspace(xmin, xmax, width)
    y = np.linspace(ymin, ymax, height)
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int32)
    for _ in range(max_iter):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    return counts


def mandelbrot_loops(xmin, xmax, ymin, ymax, width, height, max_iter):
    dx, dy = (xmax - xmin) / (width - 1), (ymax - ymin) / (height - 1)
    counts = np.empty((height, width), dtype=np.int32)
    for i in prange(height):
        for j in range(width):
            cr, ci = xmin + j * dx, ymin + i * dy
            zr = zi = 0.0
            n = 0
            while n < max_iter and zr * zr + zi * zi <= 4:
                zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
                n += 1
            counts[i, j] = n
    return counts


@arguments_of(mandelbrot, mandelbrot_loops)
def _(rng, scale):
    width, height = size(scale, 9, 640), size(scale, 6, 480)
    return call(-2.13, 0.77, -1.21, 1.17, width, height, max_iter=size(scale, 8, 60))


def escape_time(z, c, max_iter):
    for n in range(max_iter):
        if abs(z) > 2:
            return n
        z = z * z + c
    return max_iter


def julia(c, n, extent=1.5, max_iter=80):
    image = np.zeros((n, n), dtype=np.int64)
    step = 2 * extent / n
    for i in range(n):
        for j in range(n):
            image[i, j] = escape_time(complex(j * step - extent, i * step - extent), c, max_iter)
    return image


def julia_loops(c, n, extent=1.5, max_iter=80):
    image = np.empty((n, n), dtype=np.int64)
    step = 2 * extent / n
    for i in prange(n):
        for j in range(n):
            zr, zi = j * step - extent, i * step - extent
            count = 0
            while count < max_iter and zr * zr + zi * zi <= 4:
                zr, zi = zr * zr - zi * zi + c.real, 2 * zr * zi + c.imag
                count += 1
            image[i, j] = count
    return image


@arguments_of(julia, julia_loops)
def _(rng, scale):
    return call(-0.8 + 0.156j, size(scale, 7, 401), extent=1.57)
