"""Every route gives the answer of plain `fit`, to the documented accuracy, whatever the tuning sizes are."""

import functools
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import anyols
import exact
from anyols import _tuning

# At these values, small data takes the ways that are meant for large data.
TINY = {
    "SMALL": 0,
    "LEAST_BLOCK": 2**12,
    "MOST_BLOCK": 2**13,
    "MOST_PIECE": 1,
    "PLAIN_BLOCK": 2**13,
    "LEAST_DEVICE_BLOCK": 2**13,
    "MOST_DEVICE_BLOCK": 2**13,
    "LEAST_ROWS": 1,
    "WIDE_ROW": 1,
    "PILOT_ENTRIES": 0,
    "PILOT_ROWS": 1,
    "PILOT_PARTS": 1,
    "SMALL_PRODUCT": 0,
    "SMALL_DEVICE_PRODUCT": 0,
    "SMALL_BACKWARD": 0,
    "THIN": 0,
    "RANK_LATER": 0,
    "DEFLATE": 0,
    "SPARSE_FACTOR": 0,
    "SPARSE_DUMMIES": 0,
    "SPARSE_LEVELS": 0,
    "FEW_FAILED": 0,
    "LARGE_GROUP": 0,
    "SMALL_CHUNK": 0,
    "LARGE_FRAME": 0,
    "STRIDE_RUNS": 1,
    "LONG_WINDOW": 2,
    "CELL_ROWS": 6,
    "MANY_FAILED": 0,
    "TRIAL_STEPS": 0,
    "LEVELS_FACTOR": 0,
    "FEW_LINKS": 2,
    "DENSE_TABLE": 0,
    "DEMEANED_COLUMNS": 1,
    "NARROW": 0,
    "NARROW_IF_SHORT": 0,
    "MANY_MATRICES": 1,
    "TINY_MATRIX": 1,
}
BLOCKS = ["SMALL", "LEAST_BLOCK", "MOST_BLOCK", "PLAIN_BLOCK", "LEAST_DEVICE_BLOCK", "MOST_DEVICE_BLOCK"]
PILOT = ["PILOT_ENTRIES", "PILOT_ROWS", "PILOT_PARTS"]
SETTINGS = {
    "usual": [],
    "together": list(TINY),
    "all but the narrow ones": [name for name in TINY if "NARROW" not in name and name != "TINY_MATRIX"],
    "blocks": BLOCKS,
    "pilot": PILOT,
    "windows": ["STRIDE_RUNS", "LONG_WINDOW"],
    **{name: [name] for name in TINY},
}
PARTS, ROWS = 3, 90


class Case(NamedTuple):
    """Three parts of equal length, one after the other. Each is well-conditioned, or has twin columns."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    clusters: np.ndarray
    intercept: bool
    ridge: float

    def options(self, rows, cov=None):
        options = dict(weights=None if self.weights is None else self.weights[rows], missing="drop")
        if cov is not None:
            options["cov"] = anyols.Cluster(self.clusters[rows]) if cov == "cluster" else cov
        return options


@functools.cache
def case(seed, dtype):
    rng, n = np.random.default_rng(seed), PARTS * ROWS
    p, k, intercept = rng.choice([1, 3]), rng.choice([1, 2, 40]), seed % 5 > 0
    design = rng.standard_normal((n, p)) * np.repeat([1, 3, 1], ROWS)[:, None]
    slopes = rng.uniform(1, 2, (PARTS, p, k)).repeat(ROWS, axis=0)
    targets = np.einsum("np,npk->nk", design, slopes) + rng.standard_normal((n, k))
    design += intercept * rng.choice([0, 1000], p)
    if p == 3 and seed % 3 == 0:  # the last part has dependent columns
        design[-ROWS:, 2] = design[-ROWS:, 1]
    weights = rng.choice([0, 0.5, 1, 3], n) if rng.random() < 0.6 else None
    if rng.random() < 0.7:
        design[rng.integers(n, size=6), 0] = np.nan
        targets[rng.integers(n, size=9), rng.integers(min(k, 3), size=9)] = np.nan
    design *= 2.0 ** rng.integers(-9, 9, p)
    ridge = 2.0 if seed % 4 == 3 else 0.0
    return Case(
        design.astype(dtype), targets.astype(dtype), weights, rng.integers(12, size=n), intercept, ridge
    )


def outcome(fit, host, *member):
    """The slopes, rss, the counts and the standard errors of one member, with the targets last."""
    values = [fit.coef, fit.rss, fit.nobs, fit.rank]
    values += [] if fit._layout.no_inference else [fit.summary().stderr]
    return [host(a)[member] for a in values]


@functools.cache
def expected(seed, dtype, part, cov):
    """Each target on its own, in float64, from rows that hold nothing to leave out."""
    data, results = case(seed, dtype), []
    rows = np.arange(PARTS * ROWS) if part is None else np.arange(ROWS) + part * ROWS
    for target in data.y.T:
        kept = ~np.isnan(data.X[rows]).any(axis=1) & ~np.isnan(target[rows])
        kept = rows[kept if data.weights is None else kept & (data.weights[rows] > 0)]
        arrays = data.X[kept].astype(float), target[kept].astype(float)
        fit = anyols.fit(*arrays, intercept=data.intercept, ridge=data.ridge, **data.options(kept, cov))
        results.append(outcome(fit, np.asarray))
    return [np.stack(values, axis=-1) for values in zip(*results, strict=True)], np.nanstd(
        data.X[rows], axis=0
    )


def routes(xp, data, cov):
    """Each route's name, its fit, and for each part, or None for all rows, where its result stands."""
    X, y, every = xp.array(data.X, data.X.dtype), xp.array(data.y, data.y.dtype), slice(None)
    model = dict(intercept=data.intercept, ridge=data.ridge)
    rows, parts = np.arange(PARTS * ROWS).reshape(PARTS, ROWS), {part: (part,) for part in range(PARTS)}
    batch = xp.array(data.X[rows], data.X.dtype), xp.array(data.y[rows], data.y.dtype)
    yield "plain", anyols.fit(X, y, **model, **data.options(every, cov)), {None: ()}
    yield "batch", anyols.fit(*batch, **model, **data.options(rows, cov)), parts

    order = rows.T.ravel()  # the groups are interleaved
    shuffled = xp.array(data.X[order], data.X.dtype), xp.array(data.y[order], data.y.dtype)
    yield "groups", anyols.fit_groups(*shuffled, order // ROWS, **model, **data.options(order, cov)), parts
    if xp.name == "numpy":
        import dask.array as da

        frames = pd.DataFrame({str(j): a for j, a in enumerate(data.X.T)}), pd.DataFrame(data.y)
        yield "frames", anyols.fit(*frames, **model, **data.options(every, cov)), {None: ()}
        lazy = da.from_array(data.X, chunks=(100, 2)), da.from_array(data.y, chunks=(150, -1))
        yield "dask", anyols.fit(*lazy, **model, **data.options(every, cov)), {None: ()}
    if cov != "classical":
        return

    ends = {part: (ROWS * (part + 1) - 1,) for part in range(PARTS)}
    yield "windows", anyols.fit_rolling(X, y, ROWS, **model, **data.options(every)), ends
    yield "expanding", anyols.fit_rolling(X, y, None, **model, **data.options(every)), {None: (-1,)}

    stream, merged = anyols.Accumulator(data.intercept), anyols.Accumulator(data.intercept)
    for chunk in (slice(0, 1), slice(1, 100), slice(100, 107), slice(107, 200), slice(200, PARTS * ROWS)):
        given = X[chunk, :], y[chunk, :]
        stream.update(*given, **data.options(chunk))
        other = anyols.Accumulator(data.intercept).update(*given, **data.options(chunk))
        merged = (
            pickle.loads(pickle.dumps(other)).merge(merged) if xp.name == "numpy" else other.merge(merged)
        )
    yield "stream", stream.fit(data.ridge), {None: ()}
    yield "merges", merged.fit(data.ridge), {None: ()}
    batched = anyols.Accumulator(data.intercept, PARTS)
    for chunk in (slice(0, 50), slice(50, ROWS)):
        batched.update(*(a[:, chunk, :] for a in batch), **data.options(rows[:, chunk]))
    yield "batched stream", batched.fit(data.ridge), parts


def test_every_size_is_made_tiny():
    assert set(TINY) == {name for name in vars(_tuning) if name.isupper()}


@pytest.mark.parametrize(
    ("setting", "seed"),
    [
        (setting, 100 * i + j)
        for i, setting in enumerate(SETTINGS)
        for j in range(8 if i < 3 else 4 if i < 6 else 1)
    ],
)
def test_every_route_gives_fits_answer(xp, setting, seed, monkeypatch):
    if xp.name.startswith("jax") or (xp.name != "numpy" and seed not in (1, 100, 103, 201)):
        pytest.skip("the sweep is for NumPy, and JAX compiles each shape")
    if "card" in xp.name and seed == 103:
        pytest.skip("tiny blocks are slow on this stand-in, and CuPy's takes the same device code")
    seed += seed // 100
    dtype = "float32" if seed % 7 < 3 or not xp.has_float64 else "float64"
    cov = ["classical", "HC3", "classical", "cluster"][seed // 2 % 4]
    with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
        references = {part: expected(seed, dtype, part, cov) for part in (None, *range(PARTS))}
        for name in SETTINGS[setting]:
            monkeypatch.setattr(_tuning, name, TINY[name])
        for route, fit, places in routes(xp, case(seed, dtype), cov):
            for part, place in places.items():
                (coef, *rest), scale = references[part]
                found, *others = outcome(fit, xp.host, *place)
                error, size = (np.linalg.norm(a * scale[:, None], axis=0) for a in (found - coef, coef))
                assert (error <= exact.COEF_FLOOR[dtype] * size).all(), route
                for values, reference in zip(others, rest, strict=True):
                    np.testing.assert_allclose(values, reference, exact.RSS_FLOOR[dtype], err_msg=route)
