"""New rows that are sparse. Their product with the slopes stands in for X, and is dense and small."""

from functools import partial
from typing import Any

import numpy as np

from anyols._backend import NUMPY, Array, Backend, Native, SparseRows, backend_of
from anyols._inputs.layout import Layout
from anyols._solve.solution import Solution


def multiplied_out(
    X: SparseRows, found: Solution, layout: Layout, home: Backend
) -> tuple[Array, Solution, Layout]:
    """A column for each target, and a fit in which each target has a slope of 1 on its own. On `home`."""
    xp, lead, own = home.xp, layout.lead, backend_of(found.coef)
    shifts, batch = own.to_host(found.x_shift), tuple(found.coef.shape[:-2])
    coef, y_shift = (home.widened(home.adopt(a, "The fit")) for a in (found.coef, found.y_shift))
    parts = [
        shifted_product(home, X, shifts[i], coef[(*i, slice(lead, None), slice(None))])
        for i in np.ndindex(batch)
    ]
    values = xp.reshape(xp.stack(parts), (*batch, X.shape[0], coef.shape[-1]))
    level = coef[..., :lead, :]
    if layout.separate:
        values, level, y_shift = (layout.shape(home, a, per_row=True) for a in (values, level, y_shift))
    # A target without a fit has NaN in its column, which would count as a gap in X.
    failed = xp.all(xp.isnan(values), axis=-2, keepdims=True) & (not np.isnan(X.faults()).all())
    k = values.shape[-1]
    coef = xp.where(failed, np.nan, home.join(level, home.full((1, k), 1.0), axis=-2))
    double = layout.double or X.dtype == np.float64
    found = Solution(coef, home.full((1, k), 0.0), y_shift)
    layout = layout._replace(separate=False, packing=None, features=None, double=double)
    return home.cast(xp.where(failed, 0.0, values), layout.dtype(home)), found, layout


def shifted_product(home: Backend, X: SparseRows, shift: Native, a: Array, transposed: bool = False) -> Array:
    """(X − shift)·a or its transpose's, with derivatives in a. Sparse columns lose their shift last."""
    first, nothing = np.where(X.is_full(), shift, 0), np.empty((X.shape[0], 0))
    panel: Any = NUMPY.guarded(NUMPY.panel, 0, (X, first), (nothing, nothing[:1]), NUMPY.wide, None, None)
    rest = NUMPY.widened(shift - first)

    def adjoint(values: Native) -> Native:
        known = np.isfinite(X.faults())  # a row with NaN passes no gradient on
        rows: Any = NUMPY.guarded(
            NUMPY.panel, 0, (X, first), (nothing, nothing[:1]), NUMPY.wide, known, known
        )
        return rows.transposed(values := np.where(known, values, 0)) - rest.T * values.sum(axis=0)

    maps = [partial(NUMPY.guarded, each) for each in (lambda b: panel.times(b) - rest @ b, adjoint)]
    return home.linear(maps[transposed], maps[not transposed], a)
