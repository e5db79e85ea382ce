"""cov="known", against SciPy's curve_fit and R's chi-squared distribution."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import anyols
from designs import X, y
from from_r import R

DOSE, SIGNAL = np.arange(0, 12.0, 2), np.array([0.009, 0.158, 0.301, 0.472, 0.577, 0.739])
ERRORS = np.array([0.001, 0.004, 0.010, 0.013, 0.017, 0.022])


def by_scipy(rows=slice(None)):
    design = np.vander(DOSE[rows], 2, increasing=True)
    return optimize.curve_fit(
        lambda _, *b: design @ b, DOSE[rows], SIGNAL[rows], [0, 0], ERRORS[rows], True, jac=lambda *_: design
    )


def known(xp, dose=DOSE, signal=SIGNAL, errors=ERRORS, **options):
    return anyols.fit(xp.array(dose), xp.array(signal), weights=xp.array(errors**-2), cov="known", **options)


def close(xp, found, expected):
    xp.close(found, expected, 1e-8 if xp.has_float64 else 2e-3, floor=np.finfo(xp.widest).tiny)


def test_against_curve_fit(xp):
    summary, (estimate, cov) = known(xp).summary(), by_scipy()
    stderr, line = np.sqrt(np.diag(cov)), estimate[0] + estimate[1] * DOSE
    close(xp, summary.cov, cov)
    close(xp, summary.stderr, stderr)
    close(xp, summary.pvalue, 2 * stats.norm.sf(estimate / stderr))
    close(xp, summary.log_pvalue, np.log(2) + stats.norm.logsf(estimate / stderr))
    close(xp, summary.df, np.inf)
    close(xp, summary.sigma, np.sqrt(np.sum(((SIGNAL - line) / ERRORS) ** 2) / 4))
    close(xp, summary.loglik, loglik := stats.norm.logpdf(SIGNAL, line, ERRORS).sum())
    close(xp, summary.aic, 4 - 2 * loglik)
    close(xp, summary.bic, 2 * np.log(6) - 2 * loglik)
    close(xp, summary.conf_int(0.9)[1], stats.norm.ppf(0.95, estimate, stderr))
    close(xp, summary["x0"].conf_int(0.9)[0], stats.norm.ppf(0.05, estimate[1], stderr[1]))
    gap = estimate - [0.01, 0.07]
    test, chi_squared = summary.test(np.eye(2), [0.01, 0.07]), gap @ np.linalg.solve(cov, gap)
    close(xp, test.f, chi_squared / 2)
    close(xp, test.pvalue, stats.chi2.sf(chi_squared, 2))
    assert f"χ²(2) = {chi_squared:.3f}" in str(test)
    upper = summary.predict_interval(xp.array([5.0]), "observation", weights=0.012**-2)[1]
    close(xp, upper, [stats.norm.ppf(0.975, estimate @ [1, 5], np.sqrt([1, 5] @ cov @ [1, 5] + 0.012**2))])


def test_the_table():
    lines = str(anyols.fit(X, y, cov="known").summary()).splitlines()
    assert lines[0] == "Least squares with known-variance standard errors"
    assert lines[2].split()[3] == "z"
    assert "χ²(2) = 240.00" in lines[-2]  # the sum of squares that X explains


def test_an_exact_fit_has_errors(xp):
    summary = known(xp, DOSE[:2], SIGNAL[:2], ERRORS[:2]).summary()
    close(xp, summary.stderr, [0.001, np.hypot(0.001, 0.004) / 2])
    assert "rounding" not in str(summary)


def test_a_wide_fit_never_claims_an_error_of_zero(xp):
    design = np.random.default_rng(0).normal(size=(3, 40))
    with pytest.warns(anyols.RankWarning):
        summary = known(xp, design, SIGNAL[:3], ERRORS[:3]).summary()
    close(xp, summary.stderr, [np.nan] * 41)
    first = xp.host(summary.contrast([1, *design[0]]).stderr)
    assert np.isnan(first) or first == pytest.approx(ERRORS[0], 1e-3)


def test_groups_batches_and_gaps(xp):
    first, last = (np.sqrt(np.diag(by_scipy(rows)[1])) for rows in (slice(2), slice(2, 6)))
    grouped = anyols.fit_groups(
        xp.array(DOSE), xp.array(SIGNAL), list("aabbbb"), weights=ERRORS**-2, cov="known"
    )
    close(xp, grouped.summary().stderr, [first, last])
    signals = np.where([DOSE < 3, DOSE > 3, DOSE < 0], SIGNAL, np.nan)
    expected = np.array([first, last, [np.nan] * 2])
    close(xp, known(xp, DOSE[:, None], signals.T, missing="drop").summary().stderr, expected.T)
    close(
        xp, known(xp, np.tile(DOSE[:, None], (3, 1, 1)), signals, missing="drop").summary().stderr, expected
    )
    close(xp, known(xp, counts=[4] * 6).summary().cov, by_scipy()[1] / 4)


def test_files_and_pickles(xp, tmp_path):
    for rows in (slice(None), slice(2)):
        known(xp, DOSE[rows], SIGNAL[rows], ERRORS[rows]).save(tmp_path / "fit")
        loaded = anyols.load(tmp_path / "fit", xp.array([0.0]))
        close(xp, loaded.summary().cov, by_scipy(rows)[1])
    copy = pickle.loads(pickle.dumps(anyols.fit(DOSE, SIGNAL, weights=ERRORS**-2, cov="known")))
    assert copy.summary().cov == pytest.approx(by_scipy()[1], 1e-8)


def test_dask(xp, once):
    import dask.array as da

    for rows in (slice(None), slice(2)):
        fit = anyols.fit(da.from_array(DOSE[rows], 2), SIGNAL[rows], weights=ERRORS[rows] ** -2, cov="known")
        close(xp, fit.summary().cov, by_scipy(rows)[1])


@pytest.mark.parametrize("count", [2, 6])
def test_gradients(xp, count):
    """The slope's variance is 1 / S, with S = Σ w·(x − mean)², so dS/dw = (x − mean)²."""
    dose, weights = DOSE[:count], ERRORS[:count] ** -2 / 1e4

    def variance(weights):
        fit = anyols.fit(xp.array(dose), xp.array(SIGNAL[:count]), weights=weights, cov="known")
        return fit.summary()["x0"].stderr ** 2

    if xp.name.startswith("jax"):
        import jax

        found = jax.jit(jax.grad(variance))(xp.array(weights))
    elif xp.name.startswith("torch"):
        variance(given := xp.array(weights).requires_grad_()).backward()
        found = given.grad
    else:
        pytest.skip("for libraries with gradients")
    squares = (dose - np.average(dose, weights=weights)) ** 2
    close(xp, found, -squares / (weights @ squares) ** 2)


def test_far_tails_against_r():
    summary = anyols.fit(np.eye(3), np.zeros(3), intercept=False, cov="known").summary()
    for statistic, df, expected in zip(*R["tails"].values(), strict=True):
        found = summary.test(np.eye(3)[:df], np.sqrt(statistic / df))
        assert found.log_pvalue == pytest.approx(expected, rel=1e-12, abs=0)
