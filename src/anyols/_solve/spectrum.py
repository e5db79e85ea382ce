"""For wide data, M·Mᵀ = U·diag(μ)·Uᵀ. Any penalty then only adds to μ.

Dependent rows, such as a repeated one, give a few μ of zero. Those combinations of the rows are set aside,
and y's part along them is residual.
"""

import math
from typing import NamedTuple

from anyols._backend import Array, Backend, DType, Panel
from anyols._solve import bounds
from anyols._solve.centring import Centring


class Spectrum(NamedTuple):
    U: Array  # as combinations of the rows before centring
    mu: Array  # (1, s), rising; and infinite for those that are set aside, which come first
    theta: Array  # Uᵀy
    aside: int  # the most that any member sets aside
    error: Array  # relative, in the least μ that is kept

    @staticmethod
    def of(centre: Centring, gram: Array, y: Array, dtype: DType) -> "Spectrum":
        backend, xp = centre.backend, centre.backend.xp
        finite = xp.isfinite(gram)
        mu, U = backend.decomposed("eigh", gram if backend.evidently(finite) else xp.where(finite, gram, 0.0))
        rounding = bounds.rounding(backend, dtype) * (mu := mu[..., None, :])[..., -1:]
        aside, mu = int(xp.max(backend.count((mu <= rounding).mT))), xp.where(mu > rounding, mu, math.inf)
        U = centre.up(U)
        return Spectrum(U, mu, U.mT @ y, aside, rounding / xp.min(mu, axis=-1, keepdims=True))

    def null(self, backend: Backend) -> Array:
        """The columns of U that are set aside, and perhaps some of zeros."""
        return backend.xp.where(self.mu[..., : self.aside] == math.inf, self.U[..., : self.aside], 0.0)

    def error_with(self, backend: Backend, ridge: Array) -> Array:
        """That of (M·Mᵀ + λI)⁻¹, entry by entry. There a small λ magnifies the null vectors."""
        least = backend.xp.min(self.mu, axis=-1, keepdims=True)
        return self.error * (1 + least / ridge) if self.aside else self.error

    def explicit(self, panel: Panel, centre: Centring, weight: Array, slack: Array) -> tuple[Array, Array]:
        """A Solution's `W` and `span`. For the slopes G·W = Mᵀ·U, and W is that over μ."""
        backend, xp, lead = centre.backend, centre.backend.xp, centre.v.shape[-1]
        rows = backend.join(centre.v, xp.where(self.mu < math.inf, self.U, 0.0), axis=-1)
        rows = backend.join(backend.full((rows.shape[-2], 1), 0.0), rows, axis=-1)  # room for the slack
        span = backend.widened(panel.X.mT @ backend.cast(rows, panel.X.dtype))
        top = xp.sqrt(weight) * backend.eye(span.shape[-1])[1 : 1 + lead, :]
        span = backend.assign(backend.join(top, span, axis=-2), (..., slice(1)), slack)
        W = span[..., 1:] * backend.join(backend.full((1, lead), 0.0), 1 / self.mu, axis=-1)
        if lead:  # as in `invert`
            level = backend.eye(W.shape[-1])[:1, :] - span[..., 1:2].mT @ W
            W = backend.assign(W, (..., slice(1), slice(None)), level / xp.sqrt(weight))
        return W, span
