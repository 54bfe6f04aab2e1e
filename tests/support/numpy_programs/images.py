"""Image filters."""

import math

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def sobel_edges(rgb, threshold=0.25):
    image = rgb.astype(np.float32) / 255
    g = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    gx = (g[:-2, 2:] + 2 * g[1:-1, 2:] + g[2:, 2:]) - (g[:-2, :-2] + 2 * g[1:-1, :-2] + g[2:, :-2])
    gy = (g[2:, :-2] + 2 * g[2:, 1:-1] + g[2:, 2:]) - (g[:-2, :-2] + 2 * g[:-2, 1:-1] + g[:-2, 2:])
    return np.clip(np.sqrt(gx**2 + gy**2) - threshold, 0, 1)


def sobel_edges_loops(rgb, threshold=0.25):
    ny, nx, _ = rgb.shape
    red, green, blue = np.float32(0.299 / 255), np.float32(0.587 / 255), np.float32(0.114 / 255)
    g = np.empty((ny, nx), dtype=np.float32)
    for i in prange(ny):
        for j in range(nx):
            g[i, j] = red * rgb[i, j, 0] + green * rgb[i, j, 1] + blue * rgb[i, j, 2]
    zero, one, two, floor = np.float32(0), np.float32(1), np.float32(2), np.float32(threshold)
    out = np.empty((ny - 2, nx - 2), dtype=np.float32)
    for i in prange(ny - 2):
        for j in range(nx - 2):
            falling, rising = g[i + 2, j + 2] - g[i, j], g[i, j + 2] - g[i + 2, j]
            gx = falling + rising + two * (g[i + 1, j + 2] - g[i + 1, j])
            gy = falling - rising + two * (g[i + 2, j + 1] - g[i, j + 1])
            out[i, j] = min(max(np.sqrt(gx * gx + gy * gy) - floor, zero), one)
    return out


@arguments_of(sobel_edges, sobel_edges_loops, tolerance=1e-5)
def _(rng, scale):
    return call(rng.integers(0, 256, (size(scale, 6, 1200), size(scale, 9, 1920), 3), np.uint8))


def gaussian_kernel(sigma):
    radius = int(3 * sigma + 0.5)
    x = np.arange(-radius, radius + 1)
    kernel = np.exp(-(x**2) / (2 * sigma**2))
    return kernel / kernel.sum()


def unsharp_mask(image, sigma=2.0, amount=1.5):
    kernel = gaussian_kernel(sigma)
    ny, nx = image.shape
    padded = np.pad(image, len(kernel) // 2, mode="edge")
    rows = np.zeros((padded.shape[0], nx))
    for k, weight in enumerate(kernel):
        rows += weight * padded[:, k : k + nx]
    blurred = np.zeros((ny, nx))
    for k, weight in enumerate(kernel):
        blurred += weight * rows[k : k + ny, :]
    return image + amount * (image - blurred)


def unsharp_mask_loops(image, sigma, amount=1.5):
    kernel = gaussian_kernel(sigma)
    radius = len(kernel) // 2
    ny, nx = image.shape
    out = np.empty((ny, nx))
    for i in prange(ny):
        line, blurred = np.zeros(nx + 2 * radius), np.zeros(nx)
        middle = line[radius : radius + nx]
        for k in range(len(kernel)):
            weight, row = kernel[k], image[min(max(i + k - radius, 0), ny - 1)]
            for j in range(nx):
                middle[j] += weight * row[j]
        for j in range(radius):
            line[j], line[radius + nx + j] = middle[0], middle[-1]
        for k in range(len(kernel)):
            weight = kernel[k]
            for j in range(nx):
                blurred[j] += weight * line[j + k]
        for j in range(nx):
            out[i, j] = image[i, j] + amount * (image[i, j] - blurred[j])
    return out


@arguments_of(unsharp_mask, unsharp_mask_loops)
def _(rng, scale):
    return call(rng.random((size(scale, 7, 900), size(scale, 10, 1350))), sigma=1 + float(scale))


def bilateral_filter(image, radius=2, sigma_space=2.0, sigma_range=0.1):
    ny, nx = image.shape
    offsets = np.arange(-radius, radius + 1)
    spatial = np.exp(-(offsets[:, None] ** 2 + offsets[None, :] ** 2) / (2 * sigma_space**2))
    out = image.copy()
    for i in range(radius, ny - radius):
        for j in range(radius, nx - radius):
            patch = image[i - radius : i + radius + 1, j - radius : j + radius + 1]
            weights = spatial * np.exp(-((patch - image[i, j]) ** 2) / (2 * sigma_range**2))
            out[i, j] = np.sum(weights * patch) / np.sum(weights)
    return out


def bilateral_filter_loops(image, radius, sigma_space=2.0, sigma_range=0.1):
    ny, nx = image.shape
    by_space, by_range = -0.5 / sigma_space**2, -0.5 / sigma_range**2
    out = image.copy()
    for i in prange(radius, ny - radius):
        for j in range(radius, nx - radius):
            total = norm = 0.0
            for di in range(-radius, radius + 1):
                for dj in range(-radius, radius + 1):
                    value = image[i + di, j + dj]
                    exponent = (
                        by_space * (di * di + dj * dj) + by_range * (value - image[i, j]) ** 2
                    )
                    weight = math.exp(exponent)
                    total += weight * value
                    norm += weight
            out[i, j] = total / norm
    return out


@arguments_of(bilateral_filter, bilateral_filter_loops)
def _(rng, scale):
    image = rng.normal(0.5, 0.1, (size(scale, 6, 150), size(scale, 7, 203)))
    return call(image, radius=size(scale, 1, 3))
