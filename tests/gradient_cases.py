"""Functions of a few arrays that go through a fit, for checking derivatives in any library."""

import numpy as np

import anyols


def results(X, y, **options):
    fit = anyols.fit(X, y, **options)
    return fit.coef, fit.intercept, fit.rss, fit.mse, fit.r2, fit.predict(X), fit.residuals(X, y)


def statistics(X, y, **options):
    """For data with gaps, whose predictions hold NaN."""
    fit = anyols.fit(X, y, **options)
    return fit.coef, fit.intercept, fit.rss, fit.mse, fit.r2


def full(X, y, weights, **options):
    return results(X, y, weights=weights, **options)


def penalised(X, y, weights, ridge, **options):
    return results(X, y, weights=weights, ridge=ridge, **options)


def low_rank(left, right, y, weights, **options):
    """Changing the factors keeps the rank, as the derivatives assume."""
    return results(left @ right, y, weights=weights, **options)


def cases(array):
    """Each case is a function and its arguments. `array` makes a constant in the library under test."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape)

    def positive(*shape):
        return rng.random(shape) + 0.5

    mask = np.array([1.0, 1, 0, 1, 1, 0, 1, 1])
    junk = np.where(mask, 0, np.nan)
    gaps = np.where(np.eye(8, 2), np.nan, 0)
    orthogonal, plain = np.linalg.qr(normal(6, 3))[0], normal(7, 3)

    def masked(X, y, weights, **options):
        return statistics(X + array(junk[:, None]), y + array(junk), weights=weights * array(mask), **options)

    def masked_ridge(X, y, weights, ridge, **options):
        return masked(X, y, weights, ridge=ridge, **options)

    def dropped(X, y, weights, ridge, **options):
        X, y = X + array(junk[:, None]), y + array(gaps)
        return statistics(X, y, weights=weights, ridge=ridge, missing="drop", **options)

    def counted(X, y, weights, **options):
        return results(
            X, y, weights=weights, counts=[[1, 2, 0, 3, 1, 1, 2], [2, 1, 1, 1, 0, 1, 1]], **options
        )

    def one_singular(X, y, **options):
        return results(X @ array([np.eye(3), [[1, 0, 2], [0, 1, 0], [0, 0, 0]]]), y, **options)

    def target_from_X(X, **options):
        return results(X, X[:, 0] * X[:, 1], **options)

    return {
        "tall": (full, normal(7, 3), normal(7), positive(7)),
        "batch of many targets": (penalised, normal(2, 7, 3), normal(1, 7, 2), positive(7), positive(2)),
        "shared X": (counted, normal(7, 2), normal(7), positive(7)),
        "orthogonal": (results, orthogonal, normal(6)),
        "exact": (full, plain, plain @ [1.0, 2, 3], positive(7)),
        "offsets": (results, plain + 30, normal(7) + 30),
        "wide": (full, normal(3, 6), normal(3), positive(3)),
        "wide with ridge": (penalised, normal(2, 3, 6), normal(2, 3, 2), positive(3), np.array([0.01, 30])),
        "dependent": (low_rank, normal(7, 2), normal(2, 4) * [1, 30, 1, 0.1], normal(7), positive(7)),
        "wide and dependent": (low_rank, normal(5, 2), normal(2, 8), normal(5), positive(5)),
        "dependent with ridge": (penalised, normal(7, 2) @ normal(2, 4), normal(7), positive(7), positive()),
        "repeated rows with ridge": (penalised, normal(2, 6)[[0, 1, 1]], normal(3), positive(3), positive()),
        "one singular member": (one_singular, normal(7, 3), normal(7)),
        "masked": (masked, normal(8, 2), normal(8), positive(8)),
        "masked to fewer rows than columns": (masked_ridge, normal(8, 7), normal(8), positive(8), positive()),
        "dropped": (dropped, normal(8, 2), normal(8, 2), positive(8), positive()),
        "y made from X": (target_from_X, normal(7, 3)),
    }


NAMES = list(cases(np.asarray))
