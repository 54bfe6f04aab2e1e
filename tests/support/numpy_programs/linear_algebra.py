"""Dense and triangular linear algebra."""

import numpy as np
from numba import prange

from .registry import arguments_of, call, size


def cholesky(A):
    n = A.shape[0]
    L = np.zeros_like(A)
    for i in range(n):
        for j in range(i):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
        L[i, i] = np.sqrt(A[i, i] - np.sum(L[i, :i] ** 2))
    return L


def inner(a, b):
    """Keep four sums, since without `fastmath` each addition waits for the last."""
    s0 = s1 = s2 = s3 = 0.0
    for i in range(len(a) // 4):
        s0 += a[4 * i] * b[4 * i]
        s1 += a[4 * i + 1] * b[4 * i + 1]
        s2 += a[4 * i + 2] * b[4 * i + 2]
        s3 += a[4 * i + 3] * b[4 * i + 3]
    for i in range(len(a) // 4 * 4, len(a)):
        s0 += a[i] * b[i]
    return (s0 + s1) + (s2 + s3)


def cholesky_loops(A):
    n = A.shape[0]
    L = np.zeros((n, n))
    for j in range(n):
        L[j, j] = np.sqrt(A[j, j] - inner(L[j, :j], L[j, :j]))
        for i in prange(j + 1, n):
            L[i, j] = (A[i, j] - inner(L[i, :j], L[j, :j])) / L[j, j]
    return L


@arguments_of(cholesky, cholesky_loops)
def _(rng, scale):
    n = size(scale, 6, 420)
    B = rng.normal(size=(n, n))
    return call(B + B.T + 2 * n * np.eye(n))


def lu_factor(A):
    """Factor in place with partial pivoting, and give the order of the rows."""
    n = len(A)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if p != k:
            A[[k, p]] = A[[p, k]]
            order[k], order[p] = order[p], order[k]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return order


def eliminate(A, k):
    pivot_row = A[k, k + 1 :]
    for i in prange(k + 1, len(A)):
        factor = A[i, k] / A[k, k]
        A[i, k] = factor
        row = A[i, k + 1 :]
        for j in range(len(row)):
            row[j] -= factor * pivot_row[j]


def lu_factor_loops(A):
    n = len(A)
    order = np.arange(n)
    for k in range(n - 1):
        p = k
        for i in range(k + 1, n):
            if abs(A[i, k]) > abs(A[p, k]):
                p = i
        for j in range(n):
            A[k, j], A[p, j] = A[p, j], A[k, j]
        order[k], order[p] = order[p], order[k]
        eliminate(A, k)
    return order


@arguments_of(lu_factor, lu_factor_loops)
def _(rng, scale):
    n = size(scale, 6, 500)
    return call(rng.normal(size=(n, n)))


def back_substitution(U, B):
    """Solve an upper triangular system for many right-hand sides."""
    X = np.empty_like(B)
    for i in range(U.shape[0] - 1, -1, -1):
        X[i] = (B[i] - U[i, i + 1 :] @ X[i + 1 :]) / U[i, i]
    return X


def back_substitution_loops(U, B):
    n, m = B.shape
    X = B.copy()
    for half in prange(2):
        first, last = half * m // 2, (half + 1) * m // 2
        for i in range(n - 1, -1, -1):
            row = X[i, first:last]
            for k in range(i + 1, n):
                factor, known = U[i, k], X[k, first:last]
                for j in range(len(row)):
                    row[j] -= factor * known[j]
            for j in range(len(row)):
                row[j] /= U[i, i]
    return X


@arguments_of(back_substitution, back_substitution_loops)
def _(rng, scale):
    n = size(scale, 6, 1100)
    U = np.triu(rng.uniform(-1, 1, (n, n))) + n * np.eye(n)
    return call(U, rng.normal(size=(n, size(scale, 3, 300))))


def gram_schmidt(A):
    m, n = A.shape
    Q = A.copy()
    R = np.zeros((n, n))
    for k in range(n):
        R[k, k] = np.linalg.norm(Q[:, k])
        Q[:, k] /= R[k, k]
        for j in range(k + 1, n):
            R[k, j] = Q[:, k] @ Q[:, j]
            Q[:, j] -= R[k, j] * Q[:, k]
    return Q, R


def gram_schmidt_loops(A):
    m, n = A.shape
    V = A.T.copy()
    R = np.zeros((n, n))
    for k in range(n):
        norm = np.sqrt(inner(V[k], V[k]))
        R[k, k] = norm
        for i in range(m):
            V[k, i] /= norm
        for j in prange(k + 1, n):
            overlap = inner(V[k], V[j])
            R[k, j] = overlap
            for i in range(m):
                V[j, i] -= overlap * V[k, i]
    return V.T, R


@arguments_of(gram_schmidt, gram_schmidt_loops)
def _(rng, scale):
    return call(rng.normal(size=(size(scale, 9, 610), size(scale, 4, 190))))


def conjugate_gradient(A, b, tol=1e-10, max_iter=200):
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rs = r @ r
    for _ in range(max_iter):
        Ap = A @ p
        alpha = rs / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = r @ r
        if np.sqrt(rs_new) < tol:
            break
        p = r + (rs_new / rs) * p
        rs = rs_new
    return x


def multiply_vector(out, A, x):
    for i in prange(len(A)):
        out[i] = inner(A[i], x)


def conjugate_gradient_loops(A, b, tol, max_iter=200):
    x, r, p, Ap = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
    rs = inner(r, r)
    for _ in range(max_iter):
        multiply_vector(Ap, A, p)
        alpha = rs / inner(p, Ap)
        for i in range(len(b)):
            x[i] += alpha * p[i]
            r[i] -= alpha * Ap[i]
        rs_new = inner(r, r)
        if np.sqrt(rs_new) < tol:
            break
        for i in range(len(b)):
            p[i] = r[i] + rs_new / rs * p[i]
        rs = rs_new
    return x


@arguments_of(conjugate_gradient, conjugate_gradient_loops, tolerance=1e-8)
def _(rng, scale):
    n = size(scale, 7, 1200)
    B = rng.normal(size=(n, n)) / np.sqrt(2 * n)
    return call(B + B.T + 2.05 * np.eye(n), rng.normal(size=n), tol=1e-10)


def ridge_regression(X, y, penalty=1.0):
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    target = y - y.mean()
    coef = np.linalg.solve(Z.T @ Z + penalty * np.eye(Z.shape[1]), Z.T @ target)
    r2 = 1 - np.sum((target - Z @ coef) ** 2) / np.sum(target**2)
    return coef, r2


def standardized(X):
    n, d = X.shape
    mean, spread = np.zeros(d), np.zeros(d)
    for i in range(n):
        for j in range(d):
            mean[j] += X[i, j]
    for j in range(d):
        mean[j] /= n
    for i in range(n):
        for j in range(d):
            spread[j] += (X[i, j] - mean[j]) ** 2
    for j in range(d):
        spread[j] = np.sqrt(n / spread[j])
    Z = np.empty((n, d))
    for i in prange(n):
        for j in range(d):
            Z[i, j] = (X[i, j] - mean[j]) * spread[j]
    return Z


def gram_matrix(Z):
    n, d = Z.shape
    parts = np.zeros((2, d, d))
    for part in prange(2):
        for i in range(part * n // 2, (part + 1) * n // 2):
            for j in range(d):
                z = Z[i, j]
                for k in range(j + 1):
                    parts[part, j, k] += z * Z[i, k]
    G = np.empty((d, d))
    for j in range(d):
        for k in range(j + 1):
            G[j, k] = G[k, j] = parts[0, j, k] + parts[1, j, k]
    return G


def correlate_columns(Z, target):
    out = np.zeros(Z.shape[1])
    for i in range(Z.shape[0]):
        for j in range(Z.shape[1]):
            out[j] += Z[i, j] * target[i]
    return out


def explained_share(Z, coef, target):
    missed = 0.0
    for i in prange(len(Z)):
        missed += (target[i] - inner(Z[i], coef)) ** 2
    return 1 - missed / inner(target, target)


def ridge_regression_loops(X, y, penalty):
    Z, target = standardized(X), y - y.mean()
    system = gram_matrix(Z) + penalty * np.eye(Z.shape[1])
    coef = np.linalg.solve(system, correlate_columns(Z, target))
    return coef, explained_share(Z, coef, target)


@arguments_of(ridge_regression, ridge_regression_loops, hands_back=True, loops_call_numpy=True)
def _(rng, scale):
    X = rng.normal(3, 2, (size(scale, 12, 40_000), size(scale, 3, 75)))
    return call(X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=len(X)), penalty=0.5)
