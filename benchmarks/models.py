"""Fits inside models, beside the ten lines that people write instead."""

from functools import cache

import numpy as np
import torch

import anyols
import anyols.torch
from harness import OURS, Case, Work, at_least
from problems import slope_error

BY_HAND = "by hand"


def trained(ours, by_hand, live, fixed=()):
    """Each form gives a loss. The error is that of the first gradient, against `by_hand` in float64."""

    def gradient(form, live, fixed):
        live = [a.detach().requires_grad_() for a in live]
        return torch.autograd.grad(form(*live, *fixed), live)[0]

    def widened(tensors):
        return [a.double() if a.is_floating_point() else a for a in tensors]

    reference = cache(lambda: gradient(by_hand, widened(live), widened(fixed)))
    return Work(
        ours={OURS: lambda: gradient(ours, live, fixed)},
        peers=lambda: {BY_HAND: lambda: gradient(by_hand, live, fixed)},
        error=lambda found: float((found - reference()).norm() / reference().norm()),
    )


def scale_and_shift(images, side):
    """The alignment of predicted depth with its target, as in MiDaS."""
    torch.manual_seed(0)
    predicted = torch.rand(images, side * side) + 0.5
    target, mask = 2 * predicted + 1 + 0.1 * torch.randn_like(predicted), torch.rand_like(predicted) < 0.8

    def loss(aligned, target, mask):
        return ((aligned - target).square() * mask).sum() / mask.sum()

    def ours(x, y, mask):
        fit = anyols.fit(x[..., None], y, weights=mask)
        return loss(fit.coef * x + fit.intercept[:, None], y, mask)

    def by_hand(x, y, mask):
        w = mask.to(x.dtype)
        xx, x1, n, xy, y1 = (a.sum(1, keepdim=True) for a in (w * x * x, w * x, w, w * x * y, w * y))
        determinant = xx * n - x1 * x1
        return loss((n * xy - x1 * y1) / determinant * x + (xx * y1 - x1 * xy) / determinant, y, mask)

    return trained(ours, by_hand, [predicted], [target, mask])


def ridge_head(episodes, n, p, queries):
    torch.manual_seed(0)
    X, query = torch.randn(episodes, n, p), torch.randn(episodes, queries, p)
    y, head = torch.eye(5)[torch.arange(n) % 5].expand(episodes, n, 5), anyols.torch.RidgeHead(1.0)

    def by_hand(X, query, y):
        x_mean, y_mean = X.mean(1, keepdim=True), y.mean(1, keepdim=True)
        X = X - x_mean
        slopes = X.mT @ torch.linalg.solve(X @ X.mT + torch.eye(n, dtype=X.dtype), y - y_mean)
        return ((query - x_mean) @ slopes + y_mean).square().mean()

    return trained(lambda X, query, y: head(X, y, query).square().mean(), by_hand, [X, query], [y])


def learned_weights(members, n, p):
    torch.manual_seed(0)
    X, weights = torch.randn(members, n, p), torch.rand(members, n) + 0.1
    y = X.sum(-1) + torch.randn(members, n)

    def by_hand(weights, X, y):
        A = torch.cat([torch.ones_like(X[..., :1]), X], -1)
        weighed = (A * weights[..., None]).mT
        return torch.linalg.solve(weighed @ A, weighed @ y[..., None])[:, 1:].square().sum()

    return trained(
        lambda w, X, y: anyols.fit(X, y, weights=w).coef.square().sum(), by_hand, [weights], [X, y]
    )


def layer_norm(n, p):
    """Each row of such activations sums to 0, so the columns are dependent."""
    torch.manual_seed(0)
    X = torch.nn.functional.layer_norm(torch.randn(n, p), (p,))
    y = X[:, :10].sum(1) + torch.randn(n)

    def by_hand():
        A, b = X.double(), y.double()
        A = A - A.mean(0)
        return torch.linalg.solve(A.T @ A + torch.eye(p, dtype=A.dtype), A.T @ b)

    reference = cache(by_hand)
    return Work(
        ours={OURS: lambda: anyols.fit(X, y, ridge=1.0).coef},
        peers=lambda: {BY_HAND: by_hand},
        error=lambda found: float((found - reference()).norm() / reference().norm()),
    )


def one_design(n, p, k, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)).astype(dtype)
    Y = (X @ rng.standard_normal((p, k)) + rng.standard_normal((n, k)) + 3).astype(dtype)
    A = np.column_stack([X, np.ones(n, dtype)])
    return Work(
        ours={OURS: lambda: anyols.fit(X, Y).coef},
        peers=lambda: {BY_HAND: lambda: (np.linalg.pinv(A) @ Y)[:-1]},
        error=slope_error(X, Y),
    )


def case(name, ratio, setup, *shape):
    return Case(name, lambda: setup(*shape), at_least(ratio, BY_HAND))


CASES = [
    case("masked scale and shift, 8 x 384^2", 0.7, scale_and_shift, 8, 384),
    case("masked scale and shift, 16 x 224^2", 0.7, scale_and_shift, 16, 224),
    case("RidgeHead, 16 x (25 x 64), 75 queries", 0.5, ridge_head, 16, 25, 64, 75),
    case("RidgeHead, 8 x (25 x 128), 50 queries", 0.5, ridge_head, 8, 25, 128, 50),
    case("learned weights, 1024 x (256 x 9)", 1, learned_weights, 1024, 256, 9),
    case("learned weights, 512 x (512 x 6)", 1, learned_weights, 512, 512, 6),
    case("ridge on LayerNorm output, 3072 x 768", 0.8, layer_norm, 3072, 768),
    case("ridge on LayerNorm output, 4096 x 384", 0.8, layer_norm, 4096, 384),
    case("one 49 x 5 design, 267,000 targets, float64", 0.5, one_design, 49, 5, 267_000, "float64"),
    case("one 49 x 5 design, 267,000 targets, float32", 0.5, one_design, 49, 5, 267_000, "float32"),
]
