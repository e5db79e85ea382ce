"""Test data, and a measure of memory."""

import tracemalloc

import numpy as np

# y = 1 + 2x + 3z + e, where e is orthogonal to 1, x and z, and has a sum of squares of 8.
x = np.arange(8.0)
z = np.array([1.0, -1, -1, 1, 1, -1, -1, 1])
y = np.array([5.0, -1, 1, 11, 11, 9, 11, 17])
X = np.column_stack([x, z])


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def columns(*values):
    return np.column_stack(values)


def conditioned(rng, n, p, kappa):
    """Columns of about unit variance, with singular values spread over a ratio of kappa."""
    left, right = (np.linalg.qr(rng.standard_normal((rows, p)))[0] for rows in (n, p))
    return left * np.geomspace(1, 1 / kappa, p) @ right * np.sqrt(n)


def awkward(rng, n, p, kappa, dtype):
    """A full-rank problem with random structure, noise, offsets, scales and row order."""
    eps, kind = np.finfo(dtype).eps, rng.integers(5)
    design = conditioned(rng, n, p, kappa)
    if kind == 1:  # the columns in an order where a weak direction comes early
        design = rng.standard_normal((n, p))
        design[:, 1] = design[:, 0] + design[:, -1] / kappa + rng.standard_normal(n) / kappa
    elif kind == 2:  # a dummy that is set in one row, and a trend
        design[:, 0], design[:, -1] = np.arange(n) == rng.integers(n), np.arange(n) / n
    elif kind == 3:  # few distinct values, whose rounding errors do not cancel
        design = np.where(rng.random((n, p)) < rng.uniform(0.3, 0.7, p), 0.1, 0.7)
        design[: p + 1] = np.eye(p + 1, p) * 0.6 + 0.1
    target = design @ rng.standard_normal(p)
    target += rng.standard_normal(n) * target.std() * rng.choice([0, 10 * eps, 1e-3, 0.1, 1, 100])

    # Offsets stop well short of rounding away the weakest direction.
    room = max(0, np.log10(1e-4 / (eps * kappa)))
    design = design + 10 ** rng.uniform(0, room, p) * rng.integers(-1, 2, p)
    target = target + 10 ** rng.uniform(0, room) * rng.integers(-1, 2)
    widest = rng.choice([0, 6, 100 if dtype == "float64" else 25])
    design = design * 10.0 ** rng.uniform(-widest, widest, p)
    target = target * 10.0 ** rng.uniform(-min(widest, 8), min(widest, 8))
    order = rng.choice([np.arange(n), np.argsort(design[:, 0]), np.argsort(target)])
    return design[order].astype(dtype), target[order].astype(dtype)
