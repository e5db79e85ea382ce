"""What each route asks of a GPU, as the stand-ins count it: launches, waits, and bytes in sizes of X."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest

import anyols
from anyols._backend import backend_of
from designs import X, x, y
from standins.count import counted


@pytest.fixture
def device(xp):
    if not (xp.is_stand_in and xp.has_float64):
        pytest.skip("for the stand-ins with float64")
    return xp


@functools.lru_cache(1)
def problem(shape, correlation=0.0, singular=False):
    """Float32 columns with offsets. The first slope is 1."""
    rng = np.random.default_rng(0)
    design = rng.standard_normal(shape, "float32")
    if correlation:
        design *= (1 - correlation) ** 0.5
        design += rng.standard_normal((*shape[:-1], 1), "float32") * correlation**0.5
    design += 3
    if singular:
        design[7, :, 2] = design[7, :, 1]
    return design, design[..., 0] + rng.standard_normal(shape[:-1], "float32")


def check(xp, call, design, launches, waits, traffic):
    """`traffic` is PyTorch's and CuPy's, whose batched product copies its transposed operand."""
    with counted() as seen, warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
        result = call()
    found = seen.launches, seen.waits, round(seen.bytes / design.nbytes, 2), seen.looped
    if xp.name == "cupy":  # each of its factorisations counts as several launches
        launches = 1.2 * launches
    allowed = launches, waits, traffic[xp.name == "cupy"], 0
    assert all(a <= b for a, b in zip(found, allowed, strict=True)), f"{found} is over {allowed}"
    return xp.host(result)


@pytest.mark.parametrize(
    ("data", "launches", "waits", "traffic"),
    [
        (((1000, 10),), 100, 2, (10, 14)),
        (((700, 16),), 100, 2, (10, 14)),
        (((2_000_000, 100),), 350, 3, (4.5, 6.7)),
        (((1_000_000, 150),), 350, 3, (4.5, 6.7)),
        (((600_000, 64),), 350, 3, (4.5, 6.7)),
        (((2_000_000, 100), 0.5), 500, 5, (8, 12)),
        (((20_000_000, 10),), 350, 3, (7, 8)),
        (((5_000_000, 6),), 350, 3, (7, 8)),
        (((100_000, 100, 8),), 350, 3, (12, 20.5)),
        (((10_000, 200, 12),), 350, 3, (12, 20.5)),
        (((100_000, 100, 8), 0.0, True), 1000, 40, (14, 21)),
    ],
    ids=str,
)
def test_fit(device, data, launches, waits, traffic):
    design, target = problem(*data)
    arrays = device.array(design), device.array(target)
    coef = check(device, lambda: anyols.fit(*arrays).coef, design, launches, waits, traffic)
    assert coef[..., 0].mean() == pytest.approx(1, abs=0.1)


def streamed(X, y, chunks):
    acc, rows = anyols.Accumulator(batch_shape=tuple(X.shape[:-2])), X.shape[-2] // chunks
    for start in range(0, X.shape[-2], rows):
        acc.update(X[..., start : start + rows, :], y[..., start : start + rows])
    return acc.fit()


TALL, NARROW, BATCH = (300_000, 32), (100_000, 5), (10_000, 200, 8)
# Each takes X, y, weights and labels, and gives a fit.
ROUTES = {
    "weights": (TALL, lambda X, y, w, g: anyols.fit(X, y, weights=w), 270, 2, (10.5, 13)),
    "ridge": (TALL, lambda X, y, w, g: anyols.fit(X, y, ridge=1.0), 250, 2, (4.6, 6.8)),
    "HC3": (TALL, lambda X, y, w, g: anyols.fit(X, y, cov="HC3"), 320, 3, (27, 48)),
    "clusters": (TALL, lambda X, y, w, g: anyols.fit(X, y, cov=anyols.Cluster(g)), 350, 6, (28, 34)),
    "stream": (TALL, lambda X, y, w, g: streamed(X, y, 10), 620, 13, (8, 12.5)),
    "groups": (TALL, lambda X, y, w, g: anyols.fit_groups(X, y, g), 370, 5, (23, 27)),
    "windows": (NARROW, lambda X, y, w, g: anyols.fit_rolling(X, y, 250), 410, 7, (700, 860)),
    "long windows": (NARROW, lambda X, y, w, g: anyols.fit_rolling(X, y, 20_000), 3500, 27, (760, 1000)),
    "batched stream": (BATCH, lambda X, y, w, g: streamed(X, y, 10), 900, 14, (128, 190)),
}


@pytest.mark.parametrize("name", ROUTES)
def test_route(device, name):
    shape, route, *budget = ROUTES[name]
    (design, target), rng = problem(shape), np.random.default_rng(1)
    given = design, target, 0.5 + rng.random(shape[-2], "float32"), rng.integers(500, size=shape[-2])
    arrays = list(map(device.array, given))
    coef = check(device, lambda: route(*arrays).coef, design, *budget)
    assert np.nanmean(coef[..., 0]) == pytest.approx(1, abs=0.05)


def test_forward_and_backward(device, torch):
    design, target = problem(TALL)
    live, values = device.array(design).requires_grad_(), device.array(target)

    def gradient():
        return torch.autograd.grad(anyols.fit(live, values).coef[0], live)[0]

    # Scaling a column divides its slope, so Σ x·∂b/∂x = −b.
    found = check(device, gradient, design, 320, 5, (9, None))
    assert found[:, 0].astype(float) @ design[:, 0] == pytest.approx(-1, abs=0.02)


def test_no_batch_is_factored_one_by_one(device):
    design = np.random.default_rng(0).standard_normal((20, 90, 40))
    dependent = np.concatenate([design, 1e3 * design[..., :1]], axis=-1)
    arrays, target = map(device.array, (design, dependent)), device.array(design[..., 0] + design[::-1, :, 1])
    with counted() as seen:
        fit = anyols.fit(regular := next(arrays), target, cov="HC1")
        tests, numbers = fit.summary().test(np.eye(2, 41, 1)), fit.condition_number
        chosen = anyols.ridge_cv(regular, target, [0.1, 1e9]).ridge
        with pytest.warns(anyols.RankWarning):
            ranks = anyols.fit(next(arrays), target).rank
    assert seen.looped <= 1  # one matrix that all share
    centred = design - design.mean(axis=1, keepdims=True)
    device.close(numbers, np.linalg.cond(centred / np.linalg.norm(centred, axis=1, keepdims=True)), 1e-9)
    device.close(ranks, [41] * 20)
    assert (device.host(tests.f) > 3).all()
    assert set(device.host(chosen)) <= {0.1, 1e9}


@pytest.mark.parametrize("kind", ["read-only", "dataframe"])
def test_compute_on_copies_only_blocks_on_the_host(device, kind, monkeypatch):
    design, target = problem(TALL)
    given = (
        design.view() if kind == "read-only" else pd.DataFrame(dict(enumerate(design.T.copy())), copy=False)
    )
    if kind == "read-only":
        given.flags.writeable = False
    backend, sent = type(backend_of(device.array([0.0]))), []
    monkeypatch.setattr("anyols._backend.gpu_array", lambda index: device.array([0.0]))
    monkeypatch.setattr(
        backend, "from_host", lambda self, a, send=backend.from_host: sent.append(a.nbytes) or send(self, a)
    )
    found = anyols.fit(given, target, compute_on="cuda")
    assert max(sent) < design.nbytes / 4
    np.testing.assert_allclose(found.coef, anyols.fit(design, target).coef, atol=1e-5)


def test_compute_on_rounds_no_integers(device, monkeypatch):
    monkeypatch.setattr("anyols._backend.gpu_array", lambda index: device.array([0.0]))
    frame = pd.DataFrame({"t": x.astype(int) + 1_700_000_000_000_000_001, "z": X[:, 1]})
    monkeypatch.setattr("anyols._tuning.LARGE_FRAME", 0)
    assert anyols.fit(frame, y, compute_on="cuda").coef == pytest.approx([2, 3])
