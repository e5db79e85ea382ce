"""Type II tests: of a term, given that the interactions which contain it are zero."""

import math
from collections.abc import Sequence

from anyols._backend import Array, DType, Operand
from anyols._inference.variances import Spread, Variances
from anyols._inference.wald import distance, supported, wald
from anyols._solve import bounds


def type_two(
    model: Variances, own: Sequence[int], above: Sequence[int], dtype: DType
) -> tuple[Spread, Array]:
    """√F and its degrees of freedom, given the places of the term's slopes and of those interactions'.

    `dtype` is that of the fit.
    """
    backend, xp = model.backend, model.backend.xp
    rows = backend.widened(_places(model, [*above, *own])[:, None] == backend.arange(model.W.shape[-2]))
    estimable = xp.all(model.estimable(rows, rows @ model.W), axis=-2, keepdims=True)
    usual = wald(model, rows, backend.full((1, 1), 0.0), given=len(above))
    count = backend.full((1, 1), float(len(own)))
    if backend.all(estimable):
        return usual, count
    other, rank = _by_spans(model, own, above, dtype)
    merged = Spread(*(xp.where(estimable, a, b) for a, b in zip(usual, other, strict=True)))
    return merged, xp.where(estimable, count, rank)


def _by_spans(
    model: Variances, own: Sequence[int], above: Sequence[int], dtype: DType
) -> tuple[Spread, Array]:
    """For dependent columns: test the directions that the term adds to the span of the other terms.

    In the whitened basis the columns are those of R, and the fitted values are R·coef.
    """
    backend, xp, R = model.backend, model.backend.xp, model.factor()
    found, m = model.found, R.shape[-1]
    # In units of their noise, the columns have the rank that the solve found. The cut lies in that gap.
    shifts = backend.join(backend.full((1, model.lead), 0.0), model.x_shift, axis=-1)
    noise = bounds.column_noise(backend.eps[dtype], shifts, found.weight, backend.norms(R), m)
    columns = R / xp.where(noise > 0, noise, math.inf)
    if found.absorbed:  # what the factors leave of these is only rounding
        columns = xp.where(found.absorbed.explained.mT, 0.0, columns)
    singular = backend.svd(columns)[1][..., None, :]
    kept = xp.where(backend.arange(singular.shape[-1]) < found.rank + model.lead, singular, math.inf)
    cut = xp.sqrt(backend.clip(xp.min(kept, axis=-1, keepdims=True), high=1e10))

    def span(matrix: Array, least: Operand) -> Array:
        """Columns that are orthonormal or zero."""
        U, singular, _ = backend.svd(matrix)
        return U * backend.widened(singular[..., None, :] > least)

    def projector(without: Sequence[int]) -> Array:
        left_out = xp.any(_places(model, without)[:, None] == backend.arange(m), axis=0)
        basis = span(xp.where(left_out, 0.0, columns), xp.minimum(cut, cut * cut / 2))
        return basis @ basis.mT

    whole, with_term, without_term = projector([]), projector(above), projector([*above, *own])
    given, added = span(whole - with_term, 0.5), span(with_term - without_term, 0.5)
    basis, rank = backend.join(given, added, axis=-1), xp.round(backend.row_sums(backend.squares(added)))
    gap = basis.mT @ (R @ model.finite(model.found.coef))
    return distance(model, gap, basis, rank, supported(model, basis) & (rank > 0), given.shape[-1]), rank


def _places(model: Variances, places: Sequence[int]) -> Array:
    backend = model.backend
    return backend.xp.asarray(places, dtype=backend.integer, device=backend.device)
