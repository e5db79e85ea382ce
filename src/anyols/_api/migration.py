"""Open the pickles of anyols 0.2, which name its private modules and hold their classes' fields in order.

This module answers to those modules' names. It defines what pickles ask of them, and turns that into the
objects of today.
"""

import sys
from typing import Any, Self

from anyols._api import accumulator
from anyols._api.fit import fit
from anyols._api.groups import fit_groups
from anyols._api.influence import Influence, influence
from anyols._api.load import load
from anyols._api.ridge_cv import RidgeCV, ridge_cv
from anyols._api.rolling import fit_rolling
from anyols._api.state import State
from anyols._data import block, moments
from anyols._inference.covariances import named
from anyols._inputs import layout
from anyols._inputs.cov import HAC, Cluster
from anyols._inputs.layout import Members
from anyols._inputs.packing import Packing
from anyols._merge import digest, gram_sum, stream
from anyols._results import fit as fits
from anyols._results import storage, summary
from anyols._results.fit import Evaluation
from anyols._results.summary import Contrast, WaldTest
from anyols._solve import cholesky

# These have not changed.
__all__ = ["HAC", "Cluster", "Contrast", "Evaluation", "Influence", "Members", "RidgeCV", "WaldTest"]
__all__ += ["fit", "fit_groups", "fit_rolling", "influence", "load", "ridge_cv"]

_MODULES = """_accumulator _cov _fit _groups _influence _layout _load _result _ridge_cv _rolling _summary
_kernel _kernel.cholesky _kernel.digest _kernel.gram_sum _kernel.moments _kernel.solution _kernel.stream
_statistics _statistics.covariance"""
_SOLUTION = "coef y_shift rss r2 x_shift weight nobs rank estimable root span log_weight"
_SANDWICH = "meat variances lone clusters"

sys.modules.update({f"anyols.{name}": sys.modules[__name__] for name in _MODULES.split()})


class _Fields(tuple[Any, ...]):
    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


Digest = Factor = Frame = GramSum = Kind = Layout = Moments = Sandwich = Solution = Stream = _Seen = _Fields


class Fit:
    _becomes: type[Any] = fits.Fit

    def __setstate__(self, state: dict[str, Any]) -> None:
        names, arrays = f"{_SOLUTION} {_SANDWICH}".split(), [*state["_solution"], *state["_sandwich"]]
        found = storage.solution_from(dict(zip(names, arrays, strict=False)))
        vars(self).update(_solution=found, _layout=_layout(*state["_layout"]))
        self.__class__ = self._becomes


class Summary(Fit):
    _becomes = summary.Summary


class Accumulator:
    def __setstate__(self, state: dict[str, Any]) -> None:
        batch, lead, digests, sums, merges, wait = state["_stream"]
        new = accumulator.Accumulator(bool(lead), state["_batch"])
        new._like = like = state["_like"]
        if state["_seen"] is not None:
            own, eps, integers = state["_seen"]
            parts, coarse = tuple(digest.Digest(*fields) for fields in digests), eps > 1e-10
            rows = stream.Stream(batch, lead, parts, sums and _gram_sum(*sums), merges, wait, coarse)
            packing = None if batch == state["_batch"] else Packing.singly(batch[-1])
            new._state = State(rows, like, _layout(*own)._replace(packing=packing), eps, integers)
        vars(self).update(vars(new))
        self.__class__ = accumulator.Accumulator  # type: ignore[assignment]


def _layout(
    targets: Any, lead: int, double: bool, separate: bool, kind: Any, no_inference: str, *rest: Any
) -> layout.Layout:
    features, target_names, members, design = rest
    return layout.Layout(
        targets, lead, double, features, target_names, separate, named(*kind), no_inference, members, design
    )


def _gram_sum(frame: Any, sums: Any, limits: Any, basis: Any) -> gram_sum.GramSum:
    return gram_sum.GramSum(
        block.Frame(*frame), moments.Moments(*sums), limits, basis and cholesky.Factor(*basis[:2])
    )
