"""The variance of combinations of the parameters.

A combination c of the coefficients of [1 | X − x_shift] has the variance σ²·z·meat·zᵀ, with z = c·W. The
classical meat is the identity. Sizes and directions stay apart until the end, so that nothing overflows.
"""

import math
from typing import NamedTuple

from anyols._backend import Array, Backend
from anyols._inference.covariances import Covariance
from anyols._inference.safe import directions, masked, safe_sqrt
from anyols._inference.whitened import W_of, lone_tolerance, parameter_rows
from anyols._solve import bounds
from anyols._solve.solution import Solution


class Spread(NamedTuple):
    """Standard errors that are finite, so that they spoil no gradient, and where they hold."""

    stderr: Array
    known: Array
    doubtful: Array  # whether one is unknown for a reason that deserves a warning


class Variances:
    def __init__(self, backend: Backend, found: Solution, cov: Covariance) -> None:
        self.backend, self.found, self.cov, self.sandwich, self.lead = (
            backend,
            found,
            cov,
            found.sandwich,
            found.lead,
        )
        self.W, self.x_shift = W_of(backend, found), backend.widened(found.x_shift)
        self.residual_sd, self.df_resid = residual_scale(backend, found)
        self.df, self.nobs = cov.df(backend, self.df_resid, self.sandwich), backend.widened(found.nobs)
        self.sigma, self.defined = self.residual_sd, (self.df_resid > 0) & (self.df > 0)
        if cov.knows_scale:  # then even an exact fit has variances, unless it is too wide to keep W
            self.sigma = backend.xp.ones_like(self.residual_sd)
            self.defined = (found.nobs > 0) & backend.xp.any(self.W != 0, axis=(-2, -1), keepdims=True)

    def shifted(self, c: Array) -> Array:
        """Combinations (q, m) of the intercept and the slopes, as those of the coefficients."""
        if not self.lead:
            return c
        return self.backend.join(c[..., :1], c[..., 1:] - c[..., :1] * self.x_shift, axis=-1)

    def value(self, c: Array) -> Array:
        """(q, k), for shifted combinations. It is finite for a member without a fit."""
        found = self.found
        value = c @ self.finite(found.coef)
        return value + c[..., :1] * self.backend.cast(found.y_shift, value.dtype) if self.lead else value

    def estimates(self) -> Array:
        """The same for the parameters, (m, k)."""
        backend, found = self.backend, self.found
        coef = self.finite(found.coef)
        if not self.lead:
            return coef
        at_zero = coef[..., :1, :] + (found.y_shift - self.x_shift @ coef[..., 1:, :])
        return backend.join(at_zero, coef[..., 1:, :], axis=-2)

    def ratio(self, values: Array, spread: Spread) -> Array:
        """t statistics, NaN where they are unknown."""
        stderr = masked(self.backend, spread.stderr, spread.known, 1.0)
        return masked(self.backend, values / stderr, spread.known)

    def log_likelihood(self) -> Array:
        xp, n, log_weight = self.backend.xp, self.nobs, self.found.log_weight
        if self.cov.knows_scale:
            value = -n * math.log(2 * math.pi) - self.found.rss
            return xp.where(n > 0, (value if log_weight is None else value + log_weight) / 2, math.nan)
        inexact = self.sigma > 0
        sigma, share = (
            xp.where(inexact, self.sigma, 1.0),
            xp.where(inexact, self.df_resid / self.backend.clip(n, 1), 1.0),
        )
        value = -n * (2 * xp.log(sigma) + xp.log(2 * math.pi * share) + 1)
        value = (value if log_weight is None else value + log_weight) / 2
        return xp.where(n > 0, xp.where(inexact, value, math.inf), math.nan)

    def estimated(self) -> Array:
        """How many parameters the likelihood has. As in R, an unknown σ is one."""
        return self.nobs - self.df_resid + int(not self.cov.knows_scale)

    def is_weighted(self) -> Array:
        """Whether the weights were more than a mask. Only ones have both means equal to 1."""
        backend, xp, found = self.backend, self.backend.xp, self.found
        gap = xp.abs(found.weight - self.nobs) + (
            0.0 if found.log_weight is None else xp.abs(found.log_weight)
        )
        return gap > 16 * bounds.rounding(backend, backend.wide) * self.nobs

    def is_rounding(self) -> Array:
        """Which parameters' standard errors are no more than the rounding of the residuals, (m, k)."""
        backend, xp = self.backend, self.backend.xp
        fitted = backend.norms(self.factor() @ self.finite(self.found.coef)) / xp.sqrt(self.nobs)
        share = 1.0 if self.sandwich is None else xp.sqrt(xp.abs(self.sandwich.variances))
        small = self.sigma * share <= 16 * bounds.rounding(backend, backend.wide) * (self.sigma + fitted)
        return small & self.of_parameters().known

    def estimable_parameters(self) -> Array:
        backend, slopes = self.backend, self.found.estimable
        if not self.lead:
            return slopes
        if self.found.span is None:
            return backend.join(self.found.rank == slopes.shape[-2], slopes, axis=-2)
        at_zero = backend.join(backend.full((1, 1), 1.0), -self.x_shift, axis=-1)
        return backend.join(self.estimable(at_zero, at_zero @ self.W), slopes, axis=-2)

    def of_parameters(self) -> Spread:
        z = parameter_rows(self.backend, self.W, self.x_shift)
        return self._spread(
            z, self.estimable_parameters(), self.sandwich.variances if self.sandwich else None
        )

    def of(self, c: Array) -> Spread:
        z = c @ self.W
        return self._spread(z, self.estimable(c, z), None)

    def matrix(self) -> Array:
        """The parameters' covariance, (k, m, m)."""
        backend, xp = self.backend, self.backend.xp
        z = parameter_rows(backend, self.W, self.x_shift)[..., None, :, :] * self.scale.mT[..., None]
        matrix = (z @ self.meat if self.sandwich else z) @ z.mT
        known = self.of_parameters().known.mT[..., None]
        return xp.where(known & known.mT, (matrix + matrix.mT) / 2, math.nan)

    def estimable(self, c: Array, z: Array) -> Array:
        """Whether c = G·W·Wᵀc, up to a change in A that is within its columns' uncertainty."""
        backend, xp, found = self.backend, self.backend.xp, self.found
        full_rank = found.rank == found.p
        if found.span is None:
            return xp.broadcast_to(full_rank, (*full_rank.shape[:-2], z.shape[-2], 1))
        c, z, slack, GW = backend.detach(c), backend.detach(z), found.span[..., :1].mT, found.span[..., 1:]
        rounding = bounds.rounding(backend, backend.wide) * (xp.abs(c) + xp.abs(z) @ xp.abs(GW).mT)
        inside = xp.abs(c - z @ GW.mT) <= slack * directions(backend, z)[1] + rounding
        # Beside very weak directions that test is lax. But nothing can make up for one lone lost slope.
        unknown = backend.join(backend.full((1, self.lead), True, xp.bool), ~found.estimable.mT, axis=-1)
        lost = unknown & (c != 0)
        lone = (backend.count(lost.mT).mT == 1) & xp.any(lost[..., self.lead :], axis=-1, keepdims=True)
        return full_rank | (xp.all(inside, axis=-1, keepdims=True) & ~lone)

    def factor(self) -> Array:
        """R = (G·W)ᵀ, whose lower right block is a factor of the centred columns."""
        backend, xp, found, (m, r) = self.backend, self.backend.xp, self.found, self.W.shape[-2:]
        deficient = xp.zeros_like(self.W.mT) if found.span is None else found.span[..., 1:].mT
        if m != r:
            return deficient
        full_rank = (found.rank == found.p) & (found.nobs > 0)
        unit, sizes = directions(backend, xp.where(full_rank, self.W, backend.eye(m)))
        return xp.where(full_rank, xp.linalg.inv(unit) / sizes.mT, deficient)

    def _spread(self, z: Array, estimable: Array, variances: Array | None) -> Spread:
        backend = self.backend
        (unit, sizes), known = directions(backend, z), estimable & self.defined
        if not self.sandwich:
            stderr = sizes * self.sigma
            return Spread(stderr, known, known & False)
        variances = quadratic(backend, unit, self.meat) if variances is None else variances
        doubtful = (variances < 0) & self.cov.may_be_negative  # otherwise that is only rounding
        if self.sandwich.lone is not None:
            share = quadratic(backend, unit, self.sandwich.lone[..., None, :, :])
            doubtful = doubtful | (share > lone_tolerance(backend))
        stderr = sizes * self.scale * safe_sqrt(backend, variances)
        return Spread(stderr, known & ~doubtful, known & doubtful)

    def finite(self, coef: Array) -> Array:
        return masked(self.backend, coef, self.found.nobs > 0, 0.0)

    @property
    def scale(self) -> Array:
        """In a sandwich σ is only a unit, which the meat was divided by."""
        return self.backend.detach(self.sigma) if self.sandwich else self.sigma

    @property
    def meat(self) -> Array:
        assert self.sandwich
        meat, r = self.sandwich.meat.mT, self.W.shape[-1]
        return self.backend.xp.reshape(meat, (*meat.shape[:-1], r, r))


def condition_number(backend: Backend, found: Solution) -> Array:
    xp, p = backend.xp, found.x_shift.shape[-1]
    full_rank = xp.all(found.estimable, axis=-2, keepdims=True)
    ratio = backend.full((1, 1), 1.0)
    if found.W is not None and 0 < p <= found.W.shape[-1]:
        # W is the inverse of a factor of the centred columns, whose column norms are theirs too.
        unit, _ = directions(backend, backend.detach(found.W[..., -p:, -p:]))
        factor = xp.linalg.inv(xp.where(full_rank & (found.nobs > 0), unit, backend.eye(p)))
        singular = backend.decomposed("svdvals", factor / xp.sqrt(backend.squares(factor)))[..., None]
        ratio = singular[..., :1, :] / singular[..., -1:, :]
    return xp.where(found.nobs > 0, xp.where(full_rank, ratio, math.inf), math.nan)


def residual_scale(backend: Backend, found: Solution) -> tuple[Array, Array]:
    """σ, or 0 where it is unknown, and the residual degrees of freedom in the wide type."""
    xp, df = backend.xp, backend.clip(backend.widened(found.nobs - found.whole_rank), 0)
    rss, divisor = xp.where(df > 0, found.rss, 0.0), backend.clip(df, 1)
    if found.misfit is None:
        return safe_sqrt(backend, rss / divisor), df
    # rss has the derivatives, so it serves wherever its type holds it.
    top = 2.0 ** backend.max_exponent[rss.dtype]
    by_misfit = (
        ((rss < divisor / (top * backend.eps[rss.dtype])) | (rss > top)) & (found.misfit > 0) & (df > 0)
    )
    sigma = safe_sqrt(backend, xp.where(by_misfit, 1.0, rss) / divisor)
    return xp.where(by_misfit, found.misfit / xp.sqrt(divisor), sigma), df


def quadratic(backend: Backend, z: Array, matrices: Array) -> Array:
    """z·M·zᵀ for each row of z (q, r) and each of the matrices (k, r, r), as (q, k)."""
    z = z[..., None, :, :]
    return backend.xp.sum((z @ matrices) * z, axis=-1).mT
