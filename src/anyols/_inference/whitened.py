"""The rows in the basis where the weighted design is orthonormal, and their residuals."""

from __future__ import annotations

from typing import NamedTuple

from anyols._backend import Array, Backend, Operand
from anyols._data.block import Block, Frame
from anyols._data.records import Record, axes
from anyols._data.source import Source
from anyols._solve.solution import Solution

COST = 24  # bytes of working memory for each entry


class Basis(Record):
    """z = a·W·polish, and the residual is y − a·coef − z·step."""

    coef: Array | None = axes("m", "k")
    x_shift: Array = axes(1, "p")
    y_shift: Array = axes(1, "k")
    W: Array = axes("m", "r")
    valid: Array = axes(1, 1, "bool")  # whether the member has a fit
    polish: Array | None = axes("r", "r")
    step: Array | None = axes("r", "k")

    @property
    def polished_W(self) -> Array:
        return self.W if self.polish is None else self.W @ self.polish


class Whitened(NamedTuple):
    """Unweighted, and zero in the rows that are not used."""

    design: Array  # (n, m)
    z: Array  # (n, r)
    residuals: Array  # (n, k)
    used: Array | None  # (n, 1), or None if all are
    weights: Operand  # (n, 1), or 1
    counts: Operand

    def leverage(self, backend: Backend) -> Array:
        return backend.squares(self.z.mT).mT * self.weights


class Products(Record):
    gram: Array = axes("r", "r")  # Zᵀw·Z
    cross: Array = axes("r", "k")  # Zᵀw·r
    squares: Array = axes(1, "k")  # Σ w·r²


def basis_of(backend: Backend, found: Solution) -> Basis:
    valid = found.nobs > 0
    coef, x_shift, y_shift, W = (
        backend.widened(backend.detach(a))
        for a in (found.coef, found.x_shift, found.y_shift, W_of(backend, found))
    )
    return Basis(backend.xp.where(valid, coef, 0.0), x_shift, y_shift, W, valid)


def W_of(backend: Backend, found: Solution) -> Array:
    """W, or a column of zeros where it is absent."""
    return backend.xp.zeros_like(found.coef[..., :1]) if found.W is None else found.W


def parameter_rows(backend: Backend, W: Array, x_shift: Array) -> Array:
    """z for each parameter. The intercept is the fitted value at X = 0."""
    if W.shape[-2] == x_shift.shape[-1]:
        return W
    return backend.join(W[..., :1, :] - x_shift @ W[..., 1:, :], W[..., 1:, :], axis=-2)


def lone_tolerance(backend: Backend) -> float:
    """In a polished basis, a leverage this near 1 is 1."""
    return float(backend.eps[backend.wide] ** 0.75)


def whitened(block: Block, basis: Basis) -> Whitened:
    backend, xp, block = block.backend, block.backend.xp, of_valid_members(block, basis)
    panel = block.panel(Frame(basis.x_shift, basis.y_shift, backend.wide), None)
    z = backend.rows_times(design := panel.design(), basis.W)
    if basis.coef is not None:
        panel.subtract(basis.coef)
    if basis.polish is not None:  # as a product of its own, so that it sees the first one's rounding
        z = z @ basis.polish
    residuals = panel.y if basis.step is None else panel.y - z @ basis.step
    weights, counts = (
        1.0 if a is None else xp.where(block.used, backend.widened(a), 1.0)
        for a in (block.weights, block.counts)
    )
    return Whitened(design, z, residuals, block.used, weights, counts)


def of_valid_members(block: Block, basis: Basis) -> Block:
    """Where values cannot raise, a member without a fit may have NaN in rows that count."""
    backend = block.backend
    if backend.readable:
        return block
    used = backend.full((block.n, 1), True, backend.xp.bool) if block.used is None else block.used
    return block._replace(used=used & basis.valid)


def products(source: Source, basis: Basis) -> Products:
    def of_block(block: Block) -> Products:
        backend = block.backend
        _, z, residuals, used, weights, counts = whitened(block.with_idle_rows(), basis)
        w = weights * counts
        weighed = z if used is None else z * w
        squares = backend.xp.sum(residuals * residuals * w, axis=-2, keepdims=True)
        return Products(backend.cross(weighed, z), backend.cross(weighed, residuals), squares)

    return source.fold(of_block, Products.plus, COST)


def polished(backend: Backend, basis: Basis, sums: Products) -> Basis:
    """Make the basis orthonormal, and the residuals orthogonal to it, to the last digits.

    The polish is a series for the inverse Cholesky factor of ZᵀZ = I + E, so the intercept stays apart. On
    live rows E has derivatives, and two terms make the first and second ones exact, at a fixed rank.
    """
    xp, identity = backend.xp, backend.eye(sums.gram.shape[-1])
    half = xp.triu(xp.ones_like(identity)) - identity / 2
    first = ((backend.twice_differentiable(sums.gram) if backend.tracked else sums.gram) - identity) * half
    second = first - (first.mT @ first) * half
    polish = identity - second + first @ first
    return basis.replace(polish=polish, step=polish.mT @ sums.cross)


def folded(backend: Backend, basis: Basis, sums: Products) -> Basis:
    """A polished basis with one product for its two, if the first rounded too little to matter."""
    flaw = backend.xp.abs(sums.gram - backend.xp.round(sums.gram))
    if backend.readable and backend.all(flaw < lone_tolerance(backend) / 100):
        return basis.replace(W=basis.polished_W, polish=None)
    return basis
