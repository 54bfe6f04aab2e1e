"""Counting into bins."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def radial_profile(image, cx, cy, n_bins):
    """Average an image over rings around a centre."""
    y, x = np.indices(image.shape)
    r = np.sqrt((x - cx) ** 2 + (y - cy) ** 2)
    limits = (0, max(image.shape) / 2)
    counts, _ = np.histogram(r, bins=n_bins, range=limits)
    totals, _ = np.histogram(r, bins=n_bins, range=limits, weights=image)
    return totals / np.maximum(counts, 1), counts


def radial_profile_loops(image, cx, cy, n_bins):
    ny, nx = image.shape
    per_pixel = n_bins / (max(ny, nx) / 2)
    counts, totals = np.zeros((2, n_bins), dtype=np.int64), np.zeros((2, n_bins))
    for part in prange(2):
        for i in range(part * ny // 2, (part + 1) * ny // 2):
            for j in range(nx):
                ring = int(np.sqrt((j - cx) ** 2 + (i - cy) ** 2) * per_pixel)
                if ring < n_bins:
                    counts[part, ring] += 1
                    totals[part, ring] += image[i, j]
    count, profile = np.empty(n_bins, dtype=np.int64), np.empty(n_bins)
    for ring in range(n_bins):
        count[ring] = counts[0, ring] + counts[1, ring]
        profile[ring] = (totals[0, ring] + totals[1, ring]) / max(count[ring], 1)
    return profile, count


@arguments_of(radial_profile, radial_profile_loops)
def _(rng, scale):
    ny, nx = size(scale, 8, 1043), size(scale, 9, 981)
    cx, cy = rng.uniform(0.45, 0.55, 2) * (nx, ny)
    return call(rng.exponential(size=(ny, nx)), float(cx), float(cy), size(scale, 4, 300))


def equalize(image):
    hist = np.bincount(image.ravel(), minlength=256)
    cdf = np.cumsum(hist)
    table = (255 * cdf // cdf[-1]).astype(np.uint8)
    return table[image]


def equalize_loops(image):
    ny, nx = image.shape
    hist = np.zeros((2, 256), dtype=np.int64)
    for part in prange(2):
        for i in range(part * ny // 2, (part + 1) * ny // 2):
            for j in range(nx):
                hist[part, image[i, j]] += 1
    table = np.empty(256, dtype=np.uint8)
    below = 0
    for level in range(256):
        below += hist[0, level] + hist[1, level]
        table[level] = 255 * below // image.size
    out = np.empty_like(image)
    for i in prange(ny):
        for j in range(nx):
            out[i, j] = table[image[i, j]]
    return out


@arguments_of(equalize, equalize_loops)
def _(rng, scale):
    shape = size(scale, 6, 2160), size(scale, 9, 3840)
    return call(rng.integers(40, 120, shape, np.uint8) + rng.integers(0, 80, shape, np.uint8))


def cloud_in_cell(density, x, y, mass):
    """Share each particle's mass among the four nearest cells of a periodic grid."""
    ny, nx = density.shape
    i, j = np.floor(y).astype(int), np.floor(x).astype(int)
    fy, fx = y - i, x - j
    for di, wy in ((0, 1 - fy), (1, fy)):
        for dj, wx in ((0, 1 - fx), (1, fx)):
            np.add.at(density, ((i + di) % ny, (j + dj) % nx), mass * wy * wx)


def cloud_in_cell_loops(density, x, y, mass):
    ny, nx = density.shape
    parts = np.zeros((2, ny, nx))
    for part in prange(2):
        for p in range(part * len(x) // 2, (part + 1) * len(x) // 2):
            i, j = int(np.floor(y[p])), int(np.floor(x[p]))
            fy, fx = y[p] - i, x[p] - j
            i0, i1, j0, j1 = i % ny, (i + 1) % ny, j % nx, (j + 1) % nx
            parts[part, i0, j0] += mass[p] * (1 - fy) * (1 - fx)
            parts[part, i0, j1] += mass[p] * (1 - fy) * fx
            parts[part, i1, j0] += mass[p] * fy * (1 - fx)
            parts[part, i1, j1] += mass[p] * fy * fx
    for row in range(ny):
        for column in range(nx):
            density[row, column] += parts[0, row, column] + parts[1, row, column]


@arguments_of(cloud_in_cell, cloud_in_cell_loops)
def _(rng, scale):
    side, n = size(scale, 5, 256), size(scale, 13, 600_000)
    x, y = rng.uniform(0, side, n), rng.uniform(0, side, n)
    return call(np.zeros((side, side)), x, y, rng.uniform(0.5, 2, n))
