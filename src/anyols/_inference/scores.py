"""A row's score, z · w·r/σ, and the meat that scores add up to."""

from anyols._backend import Array, Backend
from anyols._data.block import Block
from anyols._data.records import Record, axes, nested
from anyols._data.source import Source
from anyols._inference.safe import directions
from anyols._inference.whitened import COST, Basis, Whitened, parameter_rows, whitened


class Meat(Record):
    """Its first two arrays have the targets as a last batch axis."""

    square: Array = axes("r", "r")
    variances: Array | None = axes(1, "m")  # measured along each parameter's own direction
    lone: Array | None = axes("r", "r")  # the projector onto the rows of leverage 1
    high: Array | None = axes(1, 1, "integer")  # how many rows have high leverage
    clusters: Array | None = axes(1, 1)


class Scorer(Record):
    basis: Basis = nested(Basis)
    sigma: Array = axes(1, "k")  # only a unit, so it is never 0 and has no derivatives
    nobs: Array = axes(1, 1)
    df: Array = axes(1, 1)
    probes: Array | None = axes("m", "r")  # directions along which to measure variances directly
    is_within: bool = False  # whether factors were absorbed

    def directions(self, backend: Backend) -> Array:
        """Each parameter's, in the whitened basis."""
        return directions(backend, parameter_rows(backend, self.basis.polished_W, self.basis.x_shift))[0]

    def errors(self, rows: Whitened) -> Array:
        return rows.residuals * (rows.weights * rows.counts / self.sigma)

    def scores(self, block: Block) -> Array:
        """(k, n, r)."""
        rows = whitened(block.with_idle_rows(), self.basis)
        return row_scores(rows.z, self.errors(rows))

    def meat(self, backend: Backend, u: Array) -> Meat:
        along = None if self.probes is None else backend.squares(u @ self.probes.mT[..., None, :, :])
        return Meat(backend.cross(u, u), along)


def row_scores(z: Array, errors: Array) -> Array:
    return z[..., None, :, :] * errors.mT[..., None]


def pass_cost(source: Source, per_row: int) -> int:
    """Bytes for each entry, with `per_row` more numbers in each row."""
    return COST + 8 * per_row // max(1, source.m + source.k)
