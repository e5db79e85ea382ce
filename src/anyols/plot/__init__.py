"""Pictures of a fit, drawn with Matplotlib. Nothing here shows or saves a figure."""

from anyols.plot._coefficients import coefficients
from anyols.plot._diagnostics import diagnostics
from anyols.plot._regression import regression

__all__ = ["coefficients", "diagnostics", "regression"]
