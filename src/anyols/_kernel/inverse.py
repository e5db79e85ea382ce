"""From the factor to W, such that W·Wᵀ inverts AᵀA + λI on the space where the answer lies.

With full rank and no ridge the factor has W already. Otherwise the slopes are written as Q·z, where the
orthonormal columns of Q span the row space. The fit for z has full rank, and ‖Q·z‖ = ‖z‖.
"""

import math
from typing import NamedTuple

from anyols._backend import Array
from anyols._kernel.factor import GROWTH, Factored, noise, surely_full_rank, tolerance, whiten
from anyols._kernel.rank import RowSpace, row_space


class Inverse(NamedTuple):
    root: Array  # (m, r): W
    error: Array  # (1, 1): the relative error of W·Wᵀ
    kappa_squared: Array  # (1, 1): ‖W‖² for columns of unit norm
    direct: bool  # whether W comes straight from the Cholesky factor of AᵀA
    rank: Array  # (1, 1): of the centred columns
    estimable: Array  # (p, 1)


def invert(factored: Factored, damping: Array | None) -> Inverse:
    """`damping` is √λ, or None for no ridge."""
    rows, _, _, factor = factored
    backend, xp, lead, p = rows.backend, rows.backend.xp, rows.lead, rows.m - rows.lead
    clear = None if factor.root is None else surely_full_rank(factored)
    batch = factor.upper.shape[:-2]  # members that share X and its weights may share a factor
    rank, estimable = (
        backend.full((*batch, 1, 1), p, backend.integer),
        backend.full((*batch, p, 1), True, xp.bool),
    )
    all_clear = clear is not None and backend.all(clear)
    if all_clear and damping is None:
        if factor.direct:
            return Inverse(factor.root, factor.error, factor.loss, True, rank, estimable)
        return _assessed(factored, factor.root, 0.0, rank, estimable)

    basis, reduced = None, _user_units(factored, factor.upper[..., lead:, lead:])
    if clear is None:
        basis, reduced, rank, estimable = row_space(backend, reduced, _user_units(factored, noise(factored)))
    elif not all_clear:
        whole = RowSpace(
            backend.eye(p), xp.where(factor.norms[..., lead:] > 0, reduced, 0.0), rank, estimable
        )
        basis, reduced, rank, estimable = _narrowed(factored, whole, ~clear[..., 0, 0], damping)
    if damping is not None:
        reduced = backend.join(reduced, damping * backend.eye(reduced.shape[-1]), axis=-2)
    small = whiten(backend, reduced)

    root = backend.join(backend.full((small.root.shape[-2], lead), 0.0), small.root, axis=-1)
    root = _user_units(factored, (root if basis is None else basis @ root).mT).mT
    if lead:  # [[ρ, u], [0, M]]⁻¹ = [[1, −u·M⁻¹] / ρ, [0, M⁻¹]]
        rho, u = factor.upper[..., :1, :1], factor.upper[..., :1, 1:]
        top = (backend.eye(root.shape[-1])[:1, :] - u @ root) / xp.where(rho > 0, rho, 1.0)
        root = backend.join(top, root, axis=-2)
    return _assessed(factored, root, small.error, rank, estimable)


def _user_units(factored: Factored, by_column: Array) -> Array:
    """Least norm and ridge both mean the user's units. Dividing by ours takes M there, and Wᵀ back."""
    units = factored.rows.units
    return by_column if units is None else by_column / units.x


def _narrowed(factored: Factored, whole: RowSpace, doubtful: Array, damping: Array | None) -> RowSpace:
    """The row space of the doubtful members of a batch, and the `whole` space for the others."""
    rows, backend, xp = factored.rows, factored.rows.backend, factored.rows.backend.xp
    column_noise = _user_units(factored, noise(factored))
    if backend.all(doubtful):
        merged = row_space(backend, whole.reduced, column_noise)
    else:
        spread = (xp.broadcast_to(a, (*doubtful.shape, *a.shape[-2:])) for a in whole)
        merged = RowSpace(*(backend.copy(a, a.dtype) for a in spread))
        found = row_space(backend, whole.reduced[doubtful], column_noise[doubtful])
        for field, values in zip(merged, found, strict=True):
            field[doubtful] = values
    if damping is None:
        return merged
    # A ridge that outweighs the arithmetic's rounding settles the null directions by itself, and exactly.
    least = math.sqrt(backend.eps[backend.wide] / tolerance(backend, rows.dtype)[0])
    strong = xp.all(xp.sqrt(backend.squares(whole.reduced)) * least < damping, axis=-1, keepdims=True)
    basis, reduced = (xp.where(strong, a, b) for a, b in zip(whole[:2], merged[:2], strict=True))
    return merged._replace(basis=basis, reduced=reduced)


def _assessed(
    factored: Factored, root: Array, error: Array | float, rank: Array, estimable: Array
) -> Inverse:
    backend, xp, factor = factored.rows.backend, factored.rows.backend.xp, factored.factor
    kappa_squared = backend.squares(root.mT) @ (factor.norms * factor.norms).mT
    # The Gram matrix's error counts only in the directions that W keeps. A change of basis costs κ·eps.
    loss = xp.minimum(factor.loss, kappa_squared) if factor.direct else factor.loss
    error = error + factor.rounding * loss + GROWTH * backend.eps[backend.wide] * xp.sqrt(kappa_squared)
    return Inverse(root, error, kappa_squared, False, rank, estimable)
