"""Least squares as a part of PyTorch models."""

import math
from typing import Any

import torch

import anyols

__all__ = ["RidgeHead", "to_linear"]


class RidgeHead(torch.nn.Module):  # type: ignore[misc]
    """Fits ridge regression on support rows and predicts query rows, with gradients through both.

    Args:
        ridge: The penalty, as in `anyols.fit`.
        learn_ridge: Whether to train the penalty. The parameter is its logarithm, `log_ridge`.
        intercept: Whether to fit a constant term.
    """

    def __init__(self, ridge: float = 1.0, *, learn_ridge: bool = False, intercept: bool = True) -> None:
        super().__init__()
        if not 0 <= ridge < math.inf or (learn_ridge and ridge == 0):
            bound = "positive, so that its logarithm can be learned" if learn_ridge else "not negative"
            raise ValueError(f"ridge must be finite and {bound}, but it is {ridge}.")
        self.intercept = intercept
        self._fixed_ridge = float(ridge)  # not a buffer, which `.half()` would round
        self.log_ridge = torch.nn.Parameter(torch.tensor(math.log(ridge))) if learn_ridge else None

    @property
    def ridge(self) -> Any:
        """The penalty now: a tensor if it is learned, else a number."""
        if self.log_ridge is None:
            return self._fixed_ridge
        return self.log_ridge.to(torch.promote_types(self.log_ridge.dtype, torch.float32)).exp()

    def forward(self, X: Any, y: Any, X_query: Any) -> Any:
        """Fit y on X, which have the shapes that `anyols.fit` takes, and predict X_query."""
        return anyols.fit(X, y, intercept=self.intercept, ridge=self.ridge).predict(X_query)

    def get_extra_state(self) -> Any:
        return torch.tensor(self._fixed_ridge, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Any) -> None:
        self._fixed_ridge = float(state)

    def extra_repr(self) -> str:
        with torch.no_grad():
            ridge = float(self.ridge)
        return f"ridge={ridge:.4g}, learn_ridge={self.log_ridge is not None}, intercept={self.intercept}"


def to_linear(fit: anyols.Fit) -> Any:
    """A new `torch.nn.Linear` with an unbatched fit's coefficients, and one output for each target.

    It computes X @ coef + intercept, so unlike `fit.predict` it loses digits on columns with large offsets.
    """
    if not isinstance(fit, anyols.Fit):
        raise TypeError(f"fit must be the result of anyols.fit, but it is a {type(fit).__name__}.")
    if fit._batch:
        raise ValueError(
            f"fit is a batch of shape {fit._batch}, but a layer holds one regression. Fit one member."
        )
    coef, intercept = (torch.as_tensor(a).detach() for a in (fit.coef, fit.intercept))
    weight = coef[None] if coef.ndim == 1 else coef.mT
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")  # draws no random numbers
    layer.weight, layer.bias = (torch.nn.Parameter(a.contiguous()) for a in (weight, intercept.reshape(-1)))
    return layer
