"""The entry point for tests of a fit's residuals."""

from typing import Any, Literal, NamedTuple

from anyols._api.influence import influence
from anyols._backend import Array, Native, on_its_gpu
from anyols._data.records import with_batch
from anyols._inference.residual_tests import tests
from anyols._inputs.new_rows import read_new_rows
from anyols._results.fit import Fit, check_fit


class Diagnostic(NamedTuple):
    """One of the tests in `ResidualTests`.

    Attributes
    ----------
    statistic, pvalue : array, (..., [k])
        A small p-value speaks against the assumption that was tested.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4, 5], [0, 2, 3, 9, 17, 25]
    >>> statistic, pvalue = anyols.residual_tests(anyols.fit(x, y), x, y).reset
    >>> print(f"{statistic:.2f} {pvalue:.3f}")
    14.96 0.063
    """

    statistic: Native
    pvalue: Native


class ResidualTests(NamedTuple):
    """Tests of a regression's assumptions. `anyols.residual_tests` returns it.

    Attributes
    ----------
    breusch_pagan : Diagnostic
        That the errors' variance does not depend on X, as R's `lmtest::bptest`.
    reset : Diagnostic
        That the square and cube of the fitted values add nothing, as `lmtest::resettest`.
    jarque_bera : Diagnostic
        That the errors have a normal distribution's skewness and kurtosis, as `tseries::jarque.bera.test`.
    durbin_watson : array, (..., [k])
        Near 2 if neighbouring rows' errors are uncorrelated, and less if they are alike, as `lmtest::dwtest`.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4, 5], [0, 2, 3, 9, 17, 25]
    >>> print(anyols.residual_tests(anyols.fit(x, y), x, y).durbin_watson.round(3))
    1.028
    """

    breusch_pagan: Diagnostic
    reset: Diagnostic
    jarque_bera: Diagnostic
    durbin_watson: Native


@on_its_gpu
def residual_tests(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> ResidualTests:
    """Test the residuals for unequal variance, curvature, non-normality and autocorrelation.

    Parameters
    ----------
    fit : Fit
        One without ridge, non-negative slopes, groups, windows or absorbed effects. Its `cov` makes no
        difference.
    X, y, weights, counts, missing
        Those that the fit was given. A formula's fit needs no y. With weights, the tests are of the residuals
        times √weight.

    Returns
    -------
    ResidualTests
        They are NaN for an exact fit, and where a test has no degrees of freedom.

    Raises
    ------
    ValueError
        If these are not the rows that were fitted, or the fit is of another kind.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4, 5], [0, 2, 3, 9, 17, 25]
    >>> print(anyols.residual_tests(anyols.fit(x, y), x, y).breusch_pagan.pvalue.round(3))
    0.806
    """
    check_fit(fit)
    layout = fit._layout
    layout.check_inference("residual_tests")
    layout.check_ungrouped("residual_tests", "Use anyols.fit on the rows of one group or window.")
    layout.check_unabsorbed("residual_tests")
    influence(fit, X, y, weights=weights, counts=counts, missing=missing)  # which refuses other rows
    found = fit._solution.replace(sandwich=None, span=None)
    new = read_new_rows(
        found, layout, X, y, weights=weights, counts=counts, missing=missing, only_values=False
    )
    source, backend = new.laid_out, new.source.backend

    def shaped(array: Array) -> Native:
        return new.result(backend.cast(array, source.dtype), per_row=False)

    with backend.guard():
        dtype = backend.wide if layout.double and fit._backend.has_float64 else backend.single
        *pairs, durbin_watson = tests(source, with_batch(backend, new.found, source.batch), dtype)
        spread, curve, shape = (Diagnostic(*map(shaped, pair)) for pair in pairs)
        return ResidualTests(spread, curve, shape, shaped(durbin_watson))
