"""Least squares as a part of PyTorch models."""

from __future__ import annotations

import io
import math
from typing import Any

import anyols
from anyols._api.fit import fit_problem
from anyols._api.pipeline import Options
from anyols._autodiff.episodes import quick_predictions
from anyols._errors import needs
from anyols._inputs.arrays import read_ridge
from anyols._inputs.problem import read_problem
from anyols._results.fit import check_fit

with needs("torch"):
    import torch

__all__ = ["RidgeHead", "all_merge", "to_linear"]


class RidgeHead(torch.nn.Module):  # type: ignore[misc]
    """Fits a ridge regression on some rows and predicts others, with gradients through both.

    Parameters
    ----------
    ridge : float
        The penalty, as in `anyols.fit`.
    learn_ridge : bool
        Whether to train the penalty. The parameter is its logarithm, `log_ridge`.
    intercept : bool
        Whether to fit a constant term.

    Raises
    ------
    ValueError
        If `ridge` is negative, or is 0 and to be learned.

    Examples
    --------
    >>> head = anyols.torch.RidgeHead(ridge=2.0)
    >>> head(torch.tensor([[0.0], [1], [2]]), torch.tensor([1.0, 3, 5]), torch.tensor([[3.0]]))
    tensor([5.])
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
        """The present penalty. It is a tensor if it is learned, and otherwise a number."""
        if self.log_ridge is None:
            return self._fixed_ridge
        return self.log_ridge.to(torch.promote_types(self.log_ridge.dtype, torch.float32)).exp()

    def forward(self, X: Any, y: Any, X_query: Any, weights: Any = None) -> Any:
        """Fit y on X, and predict X_query. Leading axes are a batch of separate regressions.

        Like any module, it passes bad values on: a regression with NaN or infinity gives NaN, and so do its
        gradients.

        Parameters
        ----------
        X, y, weights
            The rows to fit, as in `anyols.fit`. A mask as `weights` leaves out padding.
        X_query : tensor, (..., rows, p)
            The rows to predict.

        Returns
        -------
        tensor, (..., rows, [k])

        Raises
        ------
        ValueError
            For shapes that do not go together.

        Examples
        --------
        >>> X, y = torch.tensor([[0.0], [1], [2]]), torch.tensor([1.0, 3, 99])
        >>> anyols.torch.RidgeHead(0.5)(X, y, X[:1], weights=torch.tensor([True, True, False]))
        tensor([1.5000])
        """
        problem, ridge = read_problem(X, y, self.intercept, weights, None, "raise"), self.ridge
        penalty = read_ridge(problem.source.backend, ridge, problem.source.batch, quiet=True)
        if penalty is not None and _is_like(X, X_query) and problem.source.backend is problem.home:
            quick = quick_predictions(problem.source, penalty, X_query)
            if quick is not None:
                return problem.layout.shape(problem.home, quick, per_row=True)
        fit = fit_problem(problem, penalty, (), Options(quiet=True), (X, y, weights, None, ridge))
        predictions = fit.predict(X_query)
        state = problem.home.for_inputs([predictions])
        if not state.tracked or (state.readable and state.all(predictions.isfinite())):
            return predictions
        # A failed fit has no gradient of its own, so a gradient scaler would not learn of the overflow.
        source: Any = problem.source
        failed: Any = fit._solution.nobs == 0
        if weights is not None:
            failed = failed & (source.weights != 0).any(-2, keepdim=True)
        zeros = sum(a.nan_to_num(0, 0, 0).mul(0).sum((-2, -1), keepdim=True) for a in (source.X, source.y))
        spoiled = zeros * torch.where(failed, math.nan, 0.0)
        return predictions + (spoiled[..., 0] if fit._layout.targets is None else spoiled).to(
            predictions.dtype
        )

    def get_extra_state(self) -> Any:
        return torch.tensor(self._fixed_ridge, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Any) -> None:
        self._fixed_ridge = float(state)

    def extra_repr(self) -> str:
        with torch.no_grad():
            ridge = float(self.ridge)
        return f"ridge={ridge:.4g}, learn_ridge={self.log_ridge is not None}, intercept={self.intercept}"


def _is_like(X: Any, other: Any) -> bool:
    """Whether two tensors differ only in their number of rows."""
    if not (type(X) is type(other) is torch.Tensor and X.ndim == other.ndim > 1):
        return False
    first, second = ((a.shape[:-2], a.shape[-1], a.dtype, a.device, a.layout) for a in (X, other))
    return first == second


def to_linear(fit: anyols.Fit) -> Any:
    """A layer with a fit's coefficients.

    It computes `X @ coef + intercept`, so unlike `Fit.predict` it loses digits on columns with large offsets.

    Parameters
    ----------
    fit : Fit
        One without a batch or absorbed effects.

    Returns
    -------
    torch.nn.Linear
        With one output for each target.

    Raises
    ------
    ValueError
        If the fit is a batch, or has absorbed effects.

    Examples
    --------
    >>> anyols.torch.to_linear(anyols.fit([0, 1, 2], [1, 3, 5]))
    Linear(in_features=1, out_features=1, bias=True)
    """
    check_fit(fit)
    fit._layout.check_unabsorbed("to_linear")
    if fit._batch:
        raise ValueError(
            f"fit is a batch of shape {fit._batch}, but a layer holds one regression. Fit one on its own."
        )
    coef, intercept = (torch.as_tensor(a).detach() for a in (fit.coef, fit.intercept))
    weight = coef[None] if coef.ndim == 1 else coef.mT
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")  # draws no random numbers
    layer.weight, layer.bias = (torch.nn.Parameter(a.contiguous()) for a in (weight, intercept.reshape(-1)))
    return layer


def all_merge(acc: anyols.Accumulator, process_group: Any = None) -> anyols.Accumulator:
    """Merge the accumulators of all ranks. All must call this, also those without rows.

    The states merge as a tree, so no rank holds more than two.

    Parameters
    ----------
    acc : Accumulator
        This rank's. It stays as it is, so it can take more rows and be merged again.
    process_group : ProcessGroup, optional
        The default group if none is given.

    Returns
    -------
    Accumulator
        A new one with every rank's rows, and the same bits on each. Merging it again would count rows twice.
        It is in the library and on the device of `acc`; a rank without rows gets tensors.

    Raises
    ------
    ValueError
        On every rank, if the accumulators do not match; or if there is no process group.

    Examples
    --------
    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> print(anyols.torch.all_merge(anyols.Accumulator().update([0, 1, 2], [1, 3, 5])).fit().nobs)
    3
    >>> dist.destroy_process_group()
    """
    if not isinstance(acc, anyols.Accumulator):
        raise TypeError(f"acc must be an anyols.Accumulator, but it is a {type(acc).__name__}.")
    group, distributed = process_group, torch.distributed
    if not distributed.is_initialized():
        raise ValueError("all_merge needs a process group. Call torch.distributed.init_process_group first.")
    rank, size = distributed.get_rank(group), distributed.get_world_size(group)
    device = torch.device("cpu" if "gloo" in distributed.get_backend(group) else "cuda")
    like = torch.empty(0, device=device) if acc._resident is None else acc._resident

    def pass_on(state: Any, move: Any, **ranks: int) -> Any:
        """Send a state, or receive one for None. A refusal travels as its text, so that no rank waits."""
        content = [state._to_bytes() if isinstance(state, anyols.Accumulator) else state]
        move(content, group=group, device=device, **ranks)
        return anyols.load(io.BytesIO(content[0]), like) if isinstance(content[0], bytes) else content[0]

    total: Any = anyols.Accumulator(acc.intercept, acc.batch_shape).merge(acc)
    for step in (2**level for level in range((size - 1).bit_length())):
        if rank % (2 * step) == step:
            pass_on(total, distributed.send_object_list, group_dst=rank - step)
        elif rank % (2 * step) == 0 and rank + step < size:
            other = pass_on(None, distributed.recv_object_list, group_src=rank + step)
            refusal = next((state for state in (total, other) if isinstance(state, str)), None)
            try:
                total = refusal or total.merge(other)
            except ValueError as error:
                total = str(error)
    total = pass_on(total if rank == 0 else None, distributed.broadcast_object_list, group_src=0)
    if isinstance(total, str):
        raise ValueError(f"The ranks' accumulators do not match. {total}")
    return total  # type: ignore[no-any-return]
