"""Small neural networks."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def train_classifier(X, labels, W1, b1, W2, b2, epochs, rate=0.1):
    """Train two layers in place by gradient descent, and give the loss at each epoch."""
    n = len(X)
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        hidden = np.tanh(X @ W1 + b1)
        p = softmax(hidden @ W2 + b2)
        losses[epoch] = -np.mean(np.log(p[np.arange(n), labels]))
        p[np.arange(n), labels] -= 1
        d_out = p / n
        d_hidden = (d_out @ W2.T) * (1 - hidden**2)
        W2 -= rate * hidden.T @ d_out
        b2 -= rate * d_out.sum(axis=0)
        W1 -= rate * X.T @ d_hidden
        b1 -= rate * d_hidden.sum(axis=0)
    return losses


def product(A, B):
    out = np.zeros((A.shape[0], B.shape[1]), dtype=A.dtype)
    for i in prange(A.shape[0]):
        for k in range(A.shape[1]):
            a = A[i, k]
            for j in range(B.shape[1]):
                out[i, j] += a * B[k, j]
    return out


def activate(hidden, bias):
    for i in prange(hidden.shape[0]):
        for j in range(hidden.shape[1]):
            hidden[i, j] = np.tanh(hidden[i, j] + bias[j])


def softmax_in_place(row):
    top = row[0]
    for value in row:
        top = max(top, value)
    total = 0.0
    for j in range(len(row)):
        row[j] = np.exp(row[j] - top)
        total += row[j]
    inverse = 1 / total
    for j in range(len(row)):
        row[j] *= inverse


def descend(W, b, inputs, gradient, rate):
    for i in range(len(inputs)):
        for k in range(W.shape[0]):
            step = rate * inputs[i, k]
            for j in range(W.shape[1]):
                W[k, j] -= step * gradient[i, j]
        for j in range(len(b)):
            b[j] -= rate * gradient[i, j]


def train_classifier_loops(X, labels, W1, b1, W2, b2, epochs, rate):
    n = len(X)
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        hidden = product(X, W1)
        activate(hidden, b1)
        p = product(hidden, W2)
        for i in range(n):
            for j in range(len(b2)):
                p[i, j] += b2[j]
            softmax_in_place(p[i])
            losses[epoch] -= np.log(p[i, labels[i]]) / n
            p[i, labels[i]] -= 1
        d_hidden = product(p, W2.T.copy())
        for i in range(n):
            for j in range(len(b1)):
                d_hidden[i, j] *= 1 - hidden[i, j] ** 2
        descend(W2, b2, hidden, p, rate / n)
        descend(W1, b1, X, d_hidden, rate / n)
    return losses


@arguments_of(train_classifier, train_classifier_loops)
def _(rng, scale):
    n, d, h, classes = size(scale, 9, 1797), size(scale, 4, 64), size(scale, 5, 50), 10
    X, labels = rng.normal(size=(n, d)), rng.integers(0, classes, n)
    W1, W2 = rng.normal(0, d**-0.5, (d, h)), rng.normal(0, h**-0.5, (h, classes))
    return call(X, labels, W1, np.zeros(h), W2, np.zeros(classes), size(scale, 2, 30), rate=0.2)


def layer_norm(x, eps=1e-5):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + eps)


def causal_attention(x, W_qkv, W_out, heads=4):
    n, d = x.shape
    q, k, v = np.split(layer_norm(x) @ W_qkv, 3, axis=-1)
    q, k, v = (t.reshape(n, heads, -1).transpose(1, 0, 2) for t in (q, k, v))
    scores = q @ k.transpose(0, 2, 1) / (d // heads) ** 0.5
    scores = np.where(np.tril(np.ones((n, n), dtype=bool)), scores, -np.inf)
    mixed = (softmax(scores) @ v).transpose(1, 0, 2).reshape(n, d)
    return x + mixed @ W_out


def attend(qkv, heads):
    n, d = len(qkv), qkv.shape[1] // 3
    width = d // heads
    factor = np.float32(width**-0.5)
    keys = qkv[:, d : 2 * d].T.copy()
    mixed = np.zeros((n, d), dtype=np.float32)
    for head in prange(heads):
        first = head * width
        for i in range(n):
            scores = np.zeros(i + 1, dtype=np.float32)
            for c in range(first, first + width):
                q = qkv[i, c] * factor
                for j in range(i + 1):
                    scores[j] += q * keys[c, j]
            softmax_in_place(scores)
            out = mixed[i, first : first + width]
            for j in range(i + 1):
                weight, value = scores[j], qkv[j, 2 * d + first :]
                for c in range(width):
                    out[c] += weight * value[c]
    return mixed


def causal_attention_loops(x, W_qkv, W_out, heads):
    normal = np.empty_like(x)
    for i in range(len(x)):
        mean, inverse = x[i].mean(), 1 / np.sqrt(x[i].var() + 1e-5)
        for j in range(x.shape[1]):
            normal[i, j] = (x[i, j] - mean) * inverse
    return x + product(attend(product(normal, W_qkv), heads), W_out)


@arguments_of(causal_attention, causal_attention_loops, tolerance=1e-4)
def _(rng, scale):
    heads = size(scale, 2, 6)
    n, d = size(scale, 5, 777), heads * size(scale, 3, 48)
    x, W_qkv, W_out = (rng.standard_normal(s, np.float32) for s in ((n, d), (d, 3 * d), (d, d)))
    return call(x, W_qkv * d**-0.5, W_out * d**-0.5, heads=heads)


def convolve_layer(x, kernels, bias):
    batch, height, width, _ = x.shape
    kh, kw, _, filters = kernels.shape
    oh, ow = height - kh + 1, width - kw + 1
    out = np.zeros((batch, oh, ow, filters), dtype=x.dtype)
    for i in range(kh):
        for j in range(kw):
            out += x[:, i : i + oh, j : j + ow, :] @ kernels[i, j]
    return np.maximum(out + bias, 0)


def max_pool(x):
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def convolutional_network(images, K1, b1, K2, b2, W):
    x = max_pool(convolve_layer(images, K1, b1))
    x = max_pool(convolve_layer(x, K2, b2))
    return x.reshape(len(x), -1) @ W


def convolve_and_pool(x, kernels, bias):
    batch, height, width, channels = x.shape
    kh, kw, _, filters = kernels.shape
    oh, ow = height - kh + 1, width - kw + 1
    out = np.zeros((batch, oh // 2, ow // 2, filters), dtype=np.float32)
    for n in prange(batch):
        total = np.empty(filters, dtype=np.float32)
        for row in range(oh):
            for column in range(ow):
                for f in range(filters):
                    total[f] = bias[f]
                for i in range(kh):
                    for j in range(kw):
                        for c in range(channels):
                            value = x[n, row + i, column + j, c]
                            for f in range(filters):
                                total[f] += value * kernels[i, j, c, f]
                pooled = out[n, row // 2, column // 2]
                for f in range(filters):
                    pooled[f] = max(pooled[f], total[f])
    return out


def convolutional_network_loops(images, K1, b1, K2, b2, W):
    x = convolve_and_pool(convolve_and_pool(images, K1, b1), K2, b2)
    return product(x.reshape(len(x), -1), W)


@arguments_of(convolutional_network, convolutional_network_loops, tolerance=1e-4)
def _(rng, scale):
    batch, last = size(scale, 2, 300), size(scale, 1, 6)
    side, c1, c2 = 4 * last + 6, size(scale, 2, 16), size(scale, 3, 32)
    shapes = (batch, side, side, 3), (3, 3, 3, c1), c1, (3, 3, c1, c2), c2, (last * last * c2, 10)
    return call(*(0.3 * rng.standard_normal(shape, np.float32) for shape in shapes))
