"""Each kind of covariance, with all that is particular to it. A new kind is one class here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from anyols._backend import Array, Backend, Operand
from anyols._data.source import Source
from anyols._inference.clusters import clustered, intersections, multiway
from anyols._inference.meats import autocorrelated, independent
from anyols._inference.scores import Meat, Scorer
from anyols._solve.solution import Sandwich


@dataclass(frozen=True)
class Covariance:
    """The classical one, which needs no pass. `name` and `order` are what a file keeps of it."""

    name: str = "classical"
    order: int = 0

    is_robust = False
    knows_scale = False  # whether σ is 1, and so is not estimated
    sums_rows = False  # whether each target's scores are summed over rows, and so take room of their own

    @property
    def title(self) -> str:
        return f"{self.name} standard errors"

    @property
    def doubt(self) -> str:
        """Why an estimable combination can be without a variance, if it can."""
        return ""

    @property
    def may_be_negative(self) -> bool:
        return False

    def meat(self, source: Source, scorer: Scorer, labels: Sequence[Array]) -> Meat:
        raise NotImplementedError

    def factor(self, nobs: Array, df_resid: Array) -> Operand:
        """R's correction for small samples."""
        return 1.0

    def df(self, backend: Backend, df_resid: Array, sandwich: Sandwich | None) -> Array:
        """Those of t."""
        return df_resid

    def check(self, backend: Backend, sandwich: Sandwich) -> None:
        """Raise if a single regression has none."""

    def notes(self, df: float) -> list[str]:
        """For the table."""
        return []


@dataclass(frozen=True)
class Known(Covariance):
    """The weights are 1/σ². With infinite degrees of freedom t is normal, and q·F is chi-squared."""

    knows_scale = True

    @property
    def title(self) -> str:
        return "known-variance standard errors"

    def df(self, backend: Backend, df_resid: Array, sandwich: Sandwich | None) -> Array:
        return backend.xp.full_like(df_resid, math.inf)

    def notes(self, df: float) -> list[str]:
        return ["The weights are taken as 1/σ², so tests use the normal distribution"]


@dataclass(frozen=True)
class Heteroskedastic(Covariance):
    """HC0 to HC3."""

    is_robust = True

    @property
    def doubt(self) -> str:
        cause = f"a row of leverage 1 decides it, and {self.name} cannot estimate such a row's error."
        return cause if self._power else ""

    def meat(self, source: Source, scorer: Scorer, labels: Sequence[Array]) -> Meat:
        return independent(source, scorer, self._power)

    def factor(self, nobs: Array, df_resid: Array) -> Operand:
        return nobs / df_resid if self.name == "HC1" else 1.0

    @property
    def _power(self) -> int:
        return {"HC2": 1, "HC3": 2}.get(self.name, 0)


@dataclass(frozen=True)
class NeweyWest(Covariance):
    """`order` is the number of lags."""

    is_robust = sums_rows = True

    @property
    def title(self) -> str:
        return f"HAC standard errors (Newey-West, {counted(self.order, 'lag')})"

    def meat(self, source: Source, scorer: Scorer, labels: Sequence[Array]) -> Meat:
        return autocorrelated(source, scorer, self.order)


@dataclass(frozen=True)
class Clustered(Covariance):
    """`order` is the number of ways."""

    is_robust = sums_rows = True

    @property
    def title(self) -> str:
        return f"{self.order}-way " * (self.order > 1) + "clustered standard errors"

    @property
    def doubt(self) -> str:
        cause = "the multiway estimate is not positive, as happens with few clusters. Cluster in one way."
        return cause if self.may_be_negative else ""

    @property
    def may_be_negative(self) -> bool:
        return self.order > 1

    def meat(self, source: Source, scorer: Scorer, labels: Sequence[Array]) -> Meat:
        backend = source.backend
        parts = [
            (len(ways), clustered(source, scorer, backend.codes(*ways) if len(ways) > 1 else ways[0]))
            for ways in intersections(labels)
        ]
        return multiway(backend, parts, by_fewest=scorer.is_within)

    def factor(self, nobs: Array, df_resid: Array) -> Operand:
        return (nobs - 1) / df_resid

    def df(self, backend: Backend, df_resid: Array, sandwich: Sandwich | None) -> Array:
        return (
            df_resid
            if sandwich is None or sandwich.clusters is None
            else backend.clip(sandwich.clusters - 1, 0)
        )

    def check(self, backend: Backend, sandwich: Sandwich) -> None:
        if sandwich.clusters is not None and backend.all(sandwich.clusters < 2):
            raise ValueError(
                "Cluster needs at least 2 clusters in each way, but the rows in use have only one. "
                'Use finer labels, or cov="HC1".'
            )

    def notes(self, df: float) -> list[str]:
        fewest = " in the coarsest way" * (self.order > 1)
        return [f"{df + 1:,.0f} clusters{fewest}, so t has {counted(int(df), 'degree')} of freedom"]


CLASSICAL = Covariance()
KINDS: dict[str, type[Covariance]] = {
    "classical": Covariance,
    "known": Known,
    **{f"HC{level}": Heteroskedastic for level in range(4)},
    "HAC": NeweyWest,
    "cluster": Clustered,
}


def named(name: str, order: int = 0) -> Covariance:
    return KINDS[name](name, order)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
