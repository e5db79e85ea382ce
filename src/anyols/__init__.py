"""Ordinary least squares for any array: as fast as the normal equations, as right as QR. Start with `fit`."""

from anyols._api import migration as _migration  # noqa: F401  (old pickles need it)
from anyols._api.accumulator import Accumulator
from anyols._api.fit import fit
from anyols._api.groups import fit_groups
from anyols._api.influence import Influence, influence
from anyols._api.load import load
from anyols._api.ridge_cv import RidgeCV, ridge_cv
from anyols._api.rolling import fit_rolling
from anyols._errors import InferenceWarning, RankWarning
from anyols._inputs.cov import HAC, Cluster
from anyols._results.fit import Evaluation, Fit
from anyols._results.summary import Contrast, Summary, WaldTest

__all__ = [
    "HAC",
    "Accumulator",
    "Cluster",
    "Contrast",
    "Evaluation",
    "Fit",
    "InferenceWarning",
    "Influence",
    "RankWarning",
    "RidgeCV",
    "Summary",
    "WaldTest",
    "fit",
    "fit_groups",
    "fit_rolling",
    "influence",
    "load",
    "ridge_cv",
]
__version__ = "0.3.0"

for _name in __all__:  # so that help and pickles name no private module
    globals()[_name].__module__ = __name__
