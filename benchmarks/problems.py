"""What the suites share: data, reference answers, hardware floors and scikit-learn's models."""

import importlib.util
from functools import cache

import numpy as np
import scipy.linalg

from harness import best_time

SKLEARN, INTELEX, GELS = "scikit-learn", "scikit-learn-intelex", "torch gels"
HAS_INTELEX = importlib.util.find_spec("sklearnex") is not None  # it is built for x86-64 only


def linear_models():
    """The `linear_model` module of each peer that has one."""
    packages = {SKLEARN: "sklearn"} | ({INTELEX: "sklearnex"} if HAS_INTELEX else {})
    return {name: importlib.import_module(f"{package}.linear_model") for name, package in packages.items()}


def problem(n, p, *, dtype="float64", batch=(), k=None, kappa=None, r2=0.9, seed=0):
    """Gaussian X, with condition number `kappa` if given, and a y that it explains to about `r2`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((*batch, n, p))
    if kappa:
        left, right = (np.linalg.qr(rng.standard_normal((p, p)))[0] for _ in range(2))
        X = X @ (left * np.geomspace(1, 1 / kappa, p) @ right)
    y = X @ rng.standard_normal((*batch, p, k or 1))
    y += rng.standard_normal(y.shape) * (y.std() * np.sqrt(1 / r2 - 1)) + 1
    return X.astype(dtype, copy=False), (y if k else y[..., 0]).astype(dtype)


def with_ones(X):
    """Peers that fit no intercept get this last column for free."""
    return np.concatenate([X, np.ones_like(X[..., :1])], axis=-1)


def exact_slopes(X, y):
    """The slopes and the norms of the centred columns, by QR refined with residuals in extended precision."""
    x_mean, y_mean = X.mean(axis=0, dtype=np.longdouble), y.mean(dtype=np.longdouble)
    blocks = [slice(start, start + 10_000) for start in range(0, len(X), 10_000)]
    upper, slopes = np.empty((0, X.shape[1])), np.zeros(X.shape[1], np.longdouble)
    for rows in blocks:
        upper = scipy.linalg.qr(np.vstack([upper, (X[rows] - x_mean).astype(float)]), mode="raw")[1]
    for _ in range(3):
        gradient = 0
        for rows in blocks:
            A = X[rows] - x_mean
            gradient += np.einsum("n,np->p", y[rows] - y_mean - np.dot(A, slopes), A)
        slopes += scipy.linalg.cho_solve((upper, False), gradient.astype(float))
    return slopes, np.linalg.norm(upper, axis=0)


def slope_error(X, y):
    """A function for the relative error of the first member and target, on columns of unit variance."""
    first = (0,) * (X.ndim - 2)
    reference = cache(lambda: exact_slopes(X[first], y[first].reshape(X.shape[-2], -1)[:, 0]))

    def error(coef):
        exact, scale = reference()
        slopes = np.asarray(coef)[first].reshape(len(scale), -1)[:, 0]
        return float(np.linalg.norm((slopes - exact) * scale) / np.linalg.norm(exact * scale))

    return error


@cache
def bandwidth():
    """Bytes read per second, by a matrix-vector product."""
    A, v = np.ones((500_000, 100)), np.ones(100)
    return A.nbytes / best_time(lambda: A @ v)[0]


@cache
def matmul_rate(dtype):
    """Floating-point operations per second in a large matrix product."""
    A, B = np.ones((2, 3000, 3000), dtype)
    return 2 * 3000**3 / best_time(lambda: A @ B)[0]


def fit_floors(X, y):
    """The times to read the data once, and to form XᵀX and Xᵀy. No fit can beat the longer."""
    flops, rate = (X.size + 2 * y.size) * X.shape[-1], matmul_rate(X.dtype)
    return {
        f"floor, at {bandwidth() / 1e9:.0f} GB/s": (X.nbytes + y.nbytes) / bandwidth(),
        f"floor, at {rate / 1e9:.0f} GFLOP/s": flops / rate,
    }
