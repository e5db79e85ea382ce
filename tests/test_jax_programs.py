"""What JAX compiles for a fit, and when that calls back to the host."""

import numpy as np
import pytest

import anyols
from anyols._api import pipeline
from designs import X, columns, x, y, z


@pytest.fixture
def callbacks(monkeypatch):
    calls, work = [], pipeline._SOLVE.work
    monkeypatch.setattr(pipeline._SOLVE, "work", lambda *given: calls.append(1) or work(*given))
    return calls


def test_only_hard_data_calls_back(xp, jax, callbacks):
    slopes = jax.jit(jax.vmap(lambda X: anyols.fit(X, xp.array(y)).coef))
    xp.close(slopes(xp.array([X, 2 * X + 5])), [[2, 3], [1, 1.5]])
    assert not callbacks
    xp.close(slopes(xp.array([X, columns(x, x)])), [[2, 3], [1, 1]])
    xp.close(slopes(xp.array([X, columns(x, z * np.nan)])), [[2, 3], [np.nan, np.nan]])
    assert len(callbacks) == 2


def test_a_gradient_with_options_does_not_call_back(xp, jax, callbacks):
    def slope(y, weights, ridge):
        return anyols.fit(xp.array(X), y, weights=weights, ridge=ridge, missing="drop").coef[1, 0]

    gradient = jax.jit(jax.grad(slope))(xp.array(columns(y, x)), xp.array(np.full(8, 2.0)), xp.array(4.0))
    xp.close(gradient, columns(z / 10, 0 * z))  # 2z / (2 · 8 + 4)
    assert not callbacks


def test_a_first_fit_on_a_device_compiles_few_programs(xp, jax, monkeypatch):
    monkeypatch.setattr("anyols._backend.jax._numpy_can_view", lambda array: False)
    design = np.random.default_rng(0).standard_normal((317, 13))
    arrays, events = (xp.array(design), xp.array(design[:, 0] + design[::-1, 0] ** 2)), []

    def listen(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        coef = anyols.fit(*arrays).coef
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 1 <= sum("backend_compile" in event for event in events) <= 5
    expected = np.linalg.lstsq(columns(*design.T, np.ones(317)), xp.host(arrays[1]))[0][:-1]
    xp.close(coef, expected, floor=xp.tolerance)
