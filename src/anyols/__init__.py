"""Ordinary least squares for any array: as fast as the normal equations, as right as QR."""

from anyols._errors import RankWarning
from anyols._fit import fit
from anyols._result import Evaluation, Fit

__all__ = ["Evaluation", "Fit", "RankWarning", "fit"]
__version__ = "0.1.0"
