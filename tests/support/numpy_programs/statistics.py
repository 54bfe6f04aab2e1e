"""Statistics."""

import math

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def k_means(points, centres, iterations=10):
    centres = centres.copy()
    for _ in range(iterations):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = np.argmin(distances, axis=1)
        for k in range(len(centres)):
            members = labels == k
            if members.any():
                centres[k] = points[members].mean(axis=0)
    return centres, labels


def assign(labels, points, centres):
    for i in prange(len(points)):
        best, nearest = np.inf, 0
        for k in range(len(centres)):
            distance = 0.0
            for j in range(points.shape[1]):
                distance += (points[i, j] - centres[k, j]) ** 2
            if distance < best:
                best, nearest = distance, k
        labels[i] = nearest


def k_means_loops(points, centres, iterations):
    centres = centres.copy()
    labels = np.empty(len(points), dtype=np.int64)
    for _ in range(iterations):
        assign(labels, points, centres)
        totals, counts = np.zeros_like(centres), np.zeros(len(centres))
        for i in range(len(points)):
            counts[labels[i]] += 1
            for j in range(points.shape[1]):
                totals[labels[i], j] += points[i, j]
        for k in range(len(centres)):
            if counts[k]:
                for j in range(points.shape[1]):
                    centres[k, j] = totals[k, j] / counts[k]
    return centres, labels


@arguments_of(k_means, k_means_loops)
def _(rng, scale):
    n, k = size(scale, 14, 20_000), size(scale, 3, 12)
    true_centres = rng.normal(0, 3, (k, size(scale, 2, 7)))
    points = rng.normal(true_centres[rng.integers(0, k, n)])
    return call(points, points[:k].copy(), iterations=size(scale, 2, 10))


def rolling_outliers(series, window=30, threshold=3.0):
    """Score each reading against the window before it. Gaps in the record are NaN."""
    windows = np.lib.stride_tricks.sliding_window_view(series[:-1], window)
    mean = np.nanmean(windows, axis=1)
    std = np.nanstd(windows, axis=1, ddof=1)
    z = (series[window:] - mean) / std
    z[np.isnan(z)] = 0.0
    return z, np.sum(np.abs(z) > threshold)


def rolling_outliers_loops(series, window, threshold=3.0):
    z = np.empty(len(series) - window)
    outliers = 0
    for i in prange(len(z)):
        total, squares, count = 0.0, 0.0, 0
        for k in range(window):
            if not math.isnan(series[i + k]):
                total += series[i + k]
                count += 1
        mean = total / count
        for k in range(window):
            if not math.isnan(series[i + k]):
                squares += (series[i + k] - mean) ** 2
        score = (series[i + window] - mean) / math.sqrt(squares / (count - 1))
        z[i] = 0.0 if math.isnan(score) else score
        if abs(score) > threshold:
            outliers += 1
    return z, outliers


@arguments_of(rolling_outliers, rolling_outliers_loops)
def _(rng, scale):
    series = rng.normal(15, 4, size(scale, 20, 175_320))
    series[rng.integers(0, len(series), len(series) // 50 + 1)] = np.nan
    return call(series, window=size(scale, 5, 48))


def kernel_density(samples, grid):
    bandwidth = 1.06 * samples.std(ddof=1) * len(samples) ** -0.2
    u = (grid.reshape(-1, 1) - samples) / bandwidth
    return np.exp(-0.5 * u**2).sum(axis=1) / (len(samples) * bandwidth * np.sqrt(2 * np.pi))


def kernel_density_loops(samples, grid):
    n = len(samples)
    bandwidth = 1.06 * samples.std() * math.sqrt(n / (n - 1)) * n**-0.2
    rate = -0.5 / bandwidth**2
    density = np.empty(len(grid))
    for i in prange(len(grid)):
        total = 0.0
        for j in range(n):
            total += math.exp(rate * (grid[i] - samples[j]) ** 2)
        density[i] = total / (n * bandwidth * math.sqrt(2 * math.pi))
    return density


@arguments_of(kernel_density, kernel_density_loops)
def _(rng, scale):
    return call(rng.normal(size=size(scale, 11, 12_345)), np.linspace(-3, 3, size(scale, 6, 512)))


def principal_components(data, n_components=3):
    """Give the leading components' shares of the variance, and each sample's Hotelling T²."""
    centred = data - data.mean(axis=0)
    values, vectors = np.linalg.eigh(np.cov(centred, rowvar=False))
    leading = np.argsort(values)[::-1][:n_components]
    scores = centred @ vectors[:, leading]
    return values[leading] / values.sum(), np.sum(scores**2 / values[leading], axis=1)


def mean_and_covariance(data):
    n, d = data.shape
    mean = np.zeros(d)
    for i in range(n):
        for j in range(d):
            mean[j] += data[i, j]
    for j in range(d):
        mean[j] /= n
    parts = np.zeros((2, d, d))
    for part in prange(2):
        row = np.empty(d)
        for i in range(part * n // 2, (part + 1) * n // 2):
            for j in range(d):
                row[j] = value = data[i, j] - mean[j]
                for k in range(j + 1):
                    parts[part, j, k] += value * row[k]
    # `eigh` reads only the lower triangle.
    return mean, (parts[0] + parts[1]) / (n - 1)


def hotelling(data, mean, axes, variances):
    out = np.empty(len(data))
    for i in prange(len(data)):
        total = 0.0
        for k in range(len(axes)):
            score = 0.0
            for j in range(len(mean)):
                score += (data[i, j] - mean[j]) * axes[k, j]
            total += score * score / variances[k]
        out[i] = total
    return out


def principal_components_loops(data, n_components):
    mean, covariance = mean_and_covariance(data)
    values, vectors = np.linalg.eigh(covariance)
    leading = np.argsort(values)[::-1][:n_components]
    t2 = hotelling(data, mean, vectors.T[leading].copy(), values[leading])
    return values[leading] / values.sum(), t2


@arguments_of(
    principal_components, principal_components_loops, hands_back=True, loops_call_numpy=True
)
def _(rng, scale):
    n, d = size(scale, 15, 60_000), size(scale, 4, 52)
    data = rng.normal(size=(n, d)) @ rng.normal(size=(d, d)) + 5
    return call(data, n_components=size(scale, 2, 5))
