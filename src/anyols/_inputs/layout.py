"""How a solution's arrays, all (..., rows, targets), map to the shapes that users see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from anyols._backend import Array, Backend, DType, Native, Shape
from anyols._inference.covariances import CLASSICAL, Covariance
from anyols._inputs.packing import Packing

PENALISED = "ridge biases the slopes, and the usual formulas do not hold for them. Fit with ridge=0."
ITERATIVE = "its sparse X has too many columns for a factor, and was solved by iteration."
CONSTRAINED = "its slopes are held to at least 0, and the usual formulas do not hold for them."


class Level(NamedTuple):
    """One level of the index that names each window in a dataframe of results. It is on the host."""

    name: str
    labels: Native
    codes: Native = None  # each window's place among the labels, or −1. Without them, each has its own label
    zone: str | None = None  # if the labels are times in UTC that had one


@dataclass(frozen=True, eq=False)
class Members:
    """Says that the last batch axis holds groups or windows, so that a new row must name its own."""

    labels: Native = None  # of the groups, sorted; None for windows
    index: tuple[Level, ...] = ()  # for windows


WINDOWS = Members()


@dataclass(frozen=True, eq=False)
class Factor:
    """One that was absorbed."""

    name: str
    levels: Native  # its sorted labels, on the host


class Design(Protocol):
    """A formula, which makes a fit's arguments from a dataframe."""

    def predictors(self, data: Any, weights: Any) -> tuple[Any, Any]:
        """X and the weights, for a prediction."""

    def factors(self, data: Any) -> tuple[Any, Any]:
        """The labels of the absorbed factors, and the rows whose levels the fit may not have seen."""

    def rows(self, data: Any, y: Any, weights: Any, counts: Any, missing: Any) -> tuple[Any, Any, Any, Any]:
        """X, y, the weights and the counts, for a comparison with y. That may be None."""


class Layout(NamedTuple):
    targets: int | None  # the length of y's target axis, if it has one
    lead: int  # 1 with an intercept
    double: bool  # whether results are float64
    features: tuple[str, ...] | None = None  # the names of a dataframe's columns
    target_names: tuple[str, ...] | None = None  # the same for y
    separate: bool = False  # whether the targets lost different rows, and so lie along a last batch axis
    cov: Covariance = CLASSICAL
    no_inference: str = ""  # why there is none, if so
    members: Members | None = None
    design: Design | None = None
    packing: Packing | None = None  # if the targets are separate, which of them share a member
    factors: tuple[Factor, ...] = ()

    @property
    def has_constant(self) -> bool:
        """Whether an intercept or absorbed factors give the model one."""
        return bool(self.lead or self.factors)

    def dtype(self, backend: Backend) -> DType:
        return backend.wide if self.double else backend.single

    def batch(self, array: Array) -> Shape:
        """The user's batch shape, from one of a solution's arrays."""
        return tuple(array.shape[: -3 if self.separate else -2])

    def names(self, p: int) -> tuple[str, ...]:
        return tuple(map(self.name, range(p)))

    def name(self, column: int) -> str:
        return self.features[column] if self.features else f"x{column}"

    def check_inference(self, what: str) -> None:
        if self.no_inference:
            raise ValueError(f"This fit has no {what}, because {self.no_inference}")

    def check_ungrouped(self, what: str, fix: str) -> None:
        if self.members:
            raise ValueError(f"{what} is not available for a grouped or rolling fit. {fix}")

    def check_unabsorbed(self, what: str) -> None:
        if self.factors:
            raise ValueError(f"{what} is not available with absorbed effects. Fit dummies for them instead.")

    def floats(self, backend: Backend, array: Array, per_row: bool = False) -> Native:
        """A result in its dtype and shape. It is a copy, so that changing it cannot change the fit."""
        return self.shape(
            backend, backend.copy(array, backend.wide if self.double else backend.single), per_row
        )

    def shape(self, backend: Backend, array: Array, per_row: bool = False) -> Native:
        """(..., rows, [k]) if `per_row`, else (..., [k])."""
        if self.separate:
            array = array[..., 0].mT if self.packing is None else self.packing.unpacked(backend, array)
        if self.targets is None:
            return array[..., 0] if per_row else backend.present(array[..., 0, 0])
        if array.shape[-1] != self.targets:
            array = backend.xp.broadcast_to(array, (*array.shape[:-1], self.targets))
        return array if per_row else array[..., 0, :]


def listed(names: Sequence[str], total: int = 0) -> str:
    """Up to ten names, of `total` if there are more than are given."""
    more = max(total, len(names)) - 10
    return ", ".join(names[:10]) + (f" and {more:,} more" if more > 0 else "")
