"""Factor one pass's Gram matrix, and estimate how many digits that lost. Nothing here branches on values.

Cholesky's rounding does not depend on the columns' units (van der Sluis, 1969), so G is not scaled first.
"""

from typing import NamedTuple

from anyols._backend import Array, Backend, DType, Operand
from anyols._data.block import Frame
from anyols._data.moments import Moments
from anyols._data.records import Record, axes
from anyols._data.source import Source
from anyols._solve import bounds


class Factor(Record):
    """All NaN for a member whose G is not positive definite."""

    R: Array = axes("m", "m")  # with an intercept, R[1:, 0] = 0 and R[1:, 1:] is M
    W: Array = axes("m", "m")
    norms: Array = axes(1, "m")  # of A's columns. Where one is 0, R and W hold a 1 in its place
    variances: Array = axes(1, "m")  # the diagonal of G⁻¹
    loss: Array = axes(1, 1)  # how much inverting the measured matrix magnified its rounding
    error: Array = axes(1, 1)  # the relative error of W·Wᵀ: rounding · loss


class Factored(NamedTuple):
    """A pass and its factor."""

    source: Source
    frame: Frame
    moments: Moments
    factor: Factor
    basis: Factor | None = None  # if given, the pass measured A·basis.W

    def noise(self) -> Array:
        norms = self.factor.norms[..., self.source.lead :]
        return bounds.storage_noise(self.source, self.frame.x_shift, self.moments.weight, norms)


def factor_pass(source: Source, frame: Frame, basis: Factor | None = None) -> Factored:
    backend = source.backend
    moments = source.moments(frame, gram=True, basis=basis.W if basis else None)
    if basis is not None:
        # m more rows, eps · diag(norms), are under the data's rounding, and give dependent columns a factor.
        rows = basis.W * (basis.norms.mT * backend.eps[backend.wide])
        moments.gram = moments.gram + rows.mT @ rows
    if source.batch:
        moments.gram, moments.cross = backend.as_stack(moments.gram), backend.as_stack(moments.cross)
    return Factored(
        source, frame, moments, cholesky(backend, moments.gram, frame.dtype, basis, source.n), basis
    )


def cholesky(
    backend: Backend, G: Array, dtype: DType, basis: Factor | None = None, terms: int = 0, lift: Operand = 0.0
) -> Factor:
    """Factor a matrix that sums `terms` products in `dtype`, and whose diagonal was raised by `lift`."""
    xp, squares = backend.xp, backend.diagonal(G)
    R = backend.cholesky(G)
    W = backend.invert_upper(R)
    variances = backend.squares(W.mT)
    loss = bounds.loss(backend, R, W, squares + bounds.underflow(backend, terms, dtype), variances, dtype)
    error = (bounds.rounding(backend, dtype) + lift) * loss
    if basis is None:
        return Factor(R, W, xp.sqrt(squares), variances, loss, error)
    R, W = backend.times(R, basis.R), backend.times(basis.W, W)
    return Factor(R, W, xp.sqrt(backend.squares(R)), backend.squares(W.mT), loss, error)


def lifted_cholesky(
    backend: Backend, G: Array, dtype: DType, basis: Factor | None = None, lift: Operand = 0.0
) -> Factor:
    """The same for a G that may have columns of zeros, each of which then keeps an axis to itself.

    So does one whose squares vanish in any units, because it varies only in rows of next to no weight.
    The diagonal is raised by the share `lift`.
    """
    xp, squares = backend.xp, backend.diagonal(G)
    empty = backend.widened(squares < bounds.underflow(backend, 1, backend.wide))
    factor = cholesky(backend, G + backend.eye(G.shape[-1]) * (lift * squares + empty), dtype, basis, 0, lift)
    if basis is not None:
        empty = empty @ xp.abs(basis.R)
    return factor.replace(norms=xp.where(empty > 0, 0.0, factor.norms))
