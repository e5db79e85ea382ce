"""Ordinary least squares for any array: as fast as the normal equations, as right as QR. Start with `fit`."""

import importlib as _importlib
from typing import Any as _Any

from anyols._api import migration as _migration  # noqa: F401  (old pickles need it)
from anyols._api.accumulator import Accumulator
from anyols._api.fit import fit
from anyols._api.groups import fit_groups
from anyols._api.influence import Influence, influence
from anyols._api.load import load
from anyols._api.residual_tests import Diagnostic, ResidualTests, residual_tests
from anyols._api.ridge_cv import RidgeCV, ridge_cv
from anyols._api.rolling import fit_rolling
from anyols._errors import InferenceWarning, RankWarning
from anyols._inputs.cov import HAC, Cluster
from anyols._results.compare import Comparison, compare
from anyols._results.fit import Effects, Evaluation, Fit
from anyols._results.outcomes import Contrast, WaldTest
from anyols._results.summary import Summary

__all__ = [
    "HAC",
    "Accumulator",
    "Cluster",
    "Comparison",
    "Contrast",
    "Diagnostic",
    "Effects",
    "Evaluation",
    "Fit",
    "InferenceWarning",
    "Influence",
    "RankWarning",
    "ResidualTests",
    "RidgeCV",
    "Summary",
    "WaldTest",
    "compare",
    "fit",
    "fit_groups",
    "fit_rolling",
    "influence",
    "load",
    "residual_tests",
    "ridge_cv",
]
__version__ = "0.4.0"

for _name in __all__:  # so that help and pickles name no private module
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> _Any:
    """Each integration needs a large library, so it loads on first use."""
    if name in ("formula", "plot", "sklearn", "torch"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
