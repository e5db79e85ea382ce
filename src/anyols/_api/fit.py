"""The entry point for one regression, or a batch."""

from __future__ import annotations  # else a small fit would spend microseconds on those of inner functions

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from numpy import ndarray

from anyols._api.absorb import fit_absorbed
from anyols._api.dropped import with_dropped
from anyols._api.pipeline import PLAIN, Options, estimate, present, run
from anyols._api.sparse import check_live_y, fit_with_live_y
from anyols._backend import NUMPY, Array, backend_of, is_dask, is_host_data, on_its_gpu
from anyols._inputs.arrays import read_flag, read_ridge, unwrapped
from anyols._inputs.compute_on import read_compute_on
from anyols._inputs.cov import HAC, Cluster, labels_of, read_cov
from anyols._inputs.factors import for_messages, named_factors
from anyols._inputs.layout import CONSTRAINED
from anyols._inputs.packing import packing_for
from anyols._inputs.problem import Problem, read_problem
from anyols._results.fit import Fit


@on_its_gpu
def fit(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    absorb: Any = None,
    ridge: Any = 0.0,
    nonnegative: bool = False,
    cov: str | Cluster | HAC = "classical",
    missing: Literal["raise", "drop"] = "raise",
    compute_on: str | None = None,
    progress: bool = False,
) -> Fit:
    """Fit y on X by least squares.

    Do not add a constant column, and do not centre or scale: the fit sees to all three. It takes NumPy, CuPy,
    PyTorch and JAX arrays and dataframes, runs where X lives, and has gradients. Dask input is reduced on the
    active scheduler, and gives NumPy results.

    Parameters
    ----------
    X : array or dataframe, (..., n, p), or (n,) for one column
        One row for each observation. Any leading axes are a batch: each position along them is a separate
        regression. They broadcast with those of y, weights and counts; the axis of rows never does.
        A single matrix may be sparse; beyond 5,000 columns it then has no rank or summary.
    y : array or dataframe, (..., n) or (..., n, k)
        What to predict. It is one target (response) if it has one axis, or one fewer than X. It is k targets,
        each fitted on the same X, if it has as many axes as X.
    intercept : bool
        Whether to fit a constant term.
    weights : array, (..., n), optional
        Precision weights, as in R's `lm`. Booleans are a mask. A row of weight 0 is removed before any
        check, so it may hold anything.
    counts : array, (..., n), optional
        Whole numbers. The results are those of the data with each row repeated so often. A count of 0 removes
        the row, like a weight of 0.
    absorb : array, (n,), or a list, dataframe or dict of them, optional
        Fixed effects: for each factor, a label of any type for each row. The slopes are those of the fit with
        a dummy for every level, but no dummy is built. See `Fit.effects`.
    ridge : float or array, (...) or (..., k)
        Adds `ridge * sum(coef**2)` to the sum of squares. The intercept has no penalty. An array must
        broadcast to the batch's shape without enlarging it. With one more axis than the batch, it gives each
        target its own penalty.
    nonnegative : bool
        Whether to hold the slopes to at least 0. The intercept is free, and there is no `summary()`.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "known"}, Cluster or HAC
        The covariance behind the standard errors of `Fit.summary`. With "known", the weights are 1/σ².
    missing : {"raise", "drop"}
        With "raise", a NaN, None or masked entry is an error. With "drop", each regression and each target
        leaves out its own incomplete rows. Infinity is an error under both.
    compute_on : {None, "auto", "cuda", "cuda:1", ...}
        Sends data from main memory through a GPU; "auto" does so if there is one and the work outweighs the
        transfer. The results come back like X.
    progress : bool
        Whether to show a bar over the rows.

    Returns
    -------
    Fit
        With `coef`, `intercept`, `r2`, `predict(X)`, `summary()` and more, in X's library and on its device.
        In a batch, a regression with no rows left gives NaN.

    Raises
    ------
    ValueError
        For a missing or infinite value, a bad shape, arrays on two devices, or a single regression with no
        rows left. The message names the argument, the sizes or the place, and the fix. If the p × p matrices
        of the solve cannot fit in the device's memory, the error is also a `MemoryError`. It then comes
        before any work, and gives the size needed.
    TypeError
        For text, dates or complex numbers; `anyols.formula.fit` encodes the first two. Also for a sparse
        array other than X, and for an argument that has derivatives but is not of X's library.

    Warns
    -----
    RankWarning
        If columns are dependent and there is no ridge. `coef` then has the least norm.
    RuntimeWarning
        If X is so ill-conditioned that the solve cannot vouch for its accuracy.

    Notes
    -----
    **Libraries and devices.** Lists, NumPy arrays and other data in main memory move to X's device. An
    xarray `DataArray` is read as its array. Inputs are never written to. As with NumPy's own reductions, a
    NumPy result without axes is a NumPy scalar.

    **Types.** Results have the wider floating type of X and y, and at least float32. Integer or boolean X
    counts as float64, where the device has it. A y that is a list, or holds integers, takes X's type. If
    there is an intercept, long integers such as nanosecond timestamps are centred before they are rounded.
    Counts may add up to 2⁶².

    **Devices without 64-bit types.** Floats are rounded to float32 as they move there. Integers that the
    device cannot hold are fitted on the CPU instead; under a transform such as `vmap` that is an error,
    unless rounding them is harmless. Where integers have 32 bits, a larger `nobs` is a float32, and under
    `jax.jit` such a fit is NaN.

    **Compilers.** Under `torch.compile`, `vmap` and `jax.jit`, values cannot raise or warn. A regression with
    a bad value gives NaN instead.

    Examples
    --------
    >>> X = [[0, 1], [1, -1], [2, -1], [3, 1], [4, 1], [5, -1], [6, -1], [7, 1]]
    >>> fit = anyols.fit(X, [5, -1, 1, 11, 11, 9, 11, 17])
    >>> fit
    Fit(intercept=1, coef=[2, 3], r2=0.967742, nobs=8, rank=3)
    >>> fit.summary().stderr.round(3)
    array([0.816, 0.195, 0.447])
    >>> fit.predict([[10, 1]]).round(6)
    array([24.])
    """
    if not (type(X) is type(y) is ndarray) and is_dask(X := unwrapped(X)) | is_dask(y := unwrapped(y)):
        from anyols._api.dask import fit_dask

        if absorb is not None:
            raise TypeError("absorb needs all the rows in memory, so it takes no Dask input. Use .compute().")
        return fit_dask(
            X, y, intercept, weights, counts, ridge, nonnegative, cov, missing, compute_on, progress
        )
    factors = {} if absorb is None else named_factors(absorb)
    named = labels_of(cov) | for_messages(factors) if factors else labels_of(cov)
    problem = given = read_problem(X, y, intercept, weights, counts, missing, None, named)
    labels: Sequence[Array]
    penalty, options, labels = (
        read_ridge(problem.source.backend, ridge, problem.source.batch, problem.layout.targets),
        PLAIN,
        [],
    )
    if not (isinstance(cov, str) and cov == "classical") or compute_on is not None or progress is not False:
        kind, labels, source = read_cov(cov, problem.source)
        options = Options(kind, read_compute_on(compute_on, source), read_flag(progress, "progress"))
        problem = problem._replace(source=source, layout=problem.layout._replace(cov=kind))
    if nonnegative is not False and read_flag(nonnegative, "nonnegative"):
        options = options._replace(nonnegative=True)
        problem = problem._replace(layout=problem.layout._replace(no_inference=CONSTRAINED))
    if factors:
        result = fit_absorbed(problem, factors, penalty, labels, options)
    else:
        result = fit_problem(problem, penalty, labels, options, (X, y, weights, counts, ridge))
    return with_dropped(result, given.source) if given.source.drop else result


def fit_problem(
    problem: Problem, ridge: Array | None, labels: Sequence[Array], options: Options, given: Sequence[Any]
) -> Fit:
    """`given` holds the user's own X, y, weights, counts and ridge."""
    source, backend = problem.source, problem.source.backend
    state = backend if backend is NUMPY else backend.for_inputs([*source.arrays, ridge])
    if state.tracked and state.readable:
        # Autodiff cannot tell when host data changes before the backward pass, so it gets a copy.
        *arrays, ridge = (
            backend.copy(array, array.dtype) if array is not None and is_host_data(value) else array
            for array, value in zip([*source.arrays, ridge], given, strict=True)
        )
        problem = problem._replace(source=source.on(backend, arrays))
    elif source.drop and not state.traced:
        options = options._replace(packing=run(problem, packing_for))
        problem = problem._replace(layout=problem.layout._replace(packing=options.packing))
    y = given[1]
    if live := source.sparse and backend_of(y).for_inputs([y]).tracked:
        check_live_y(problem, ridge, options, y)
    found, later = run(problem, partial(estimate, options), ridge, labels, quiet=options.quiet)
    result = present(problem, found, ridge, later)
    return fit_with_live_y(problem, ridge, y, result) if live else result
