"""Forward plus backward through anyols.fit, beside the hand-written forms that people use instead."""

from functools import cache, partial

import torch

import anyols
from harness import OURS, Case, Work, at_least, at_most
from problems import problem

BY_HAND = "by hand"


def by_hand(X, y, ridge, intercept):
    """The normal equations or, with a ridge, their dual form."""
    if intercept:
        X, y = X - X.mean(-2, keepdim=True), y - y.mean(-2, keepdim=True)
    if ridge:
        return X.mT @ torch.linalg.solve(X @ X.mT + ridge * torch.eye(X.shape[-2], dtype=X.dtype), y)
    return torch.linalg.solve(X.mT @ X, X.mT @ y)


def through_anyols(X, y, ridge, intercept):
    return anyols.fit(X, y, ridge=ridge, intercept=intercept).coef


def backward(intercept, ridge=0.0, **shape):
    """The error is that of X's gradient, against the hand-written form in float64."""
    X, y = map(torch.from_numpy, problem(**shape, dtype="float32"))

    def gradient(form, X, y):
        X, y = X.detach().requires_grad_(), y.detach().requires_grad_()
        return torch.autograd.grad(form(X, y, ridge, intercept).square().sum(), (X, y))[0]

    reference = cache(lambda: gradient(by_hand, X.double(), y.double()))
    return Work(
        ours={OURS: lambda: gradient(through_anyols, X, y)},
        peers=lambda: {BY_HAND: lambda: gradient(by_hand, X, y)},
        error=lambda found: float((found - reference()).norm() / reference().norm()),
    )


def both(name, *targets, **options):
    return [
        Case(f"{name}, with intercept", partial(backward, True, **options), *targets),
        Case(f"{name}, without intercept", partial(backward, False, **options), *targets),
    ]


CASES = [
    *both("100k x 64, float32", at_least(1, BY_HAND), n=100_000, p=64, k=1),
    *both(
        "batch of 256 x (25 x 512), 5 targets, ridge",
        at_most(1.5, BY_HAND),
        n=25,
        p=512,
        batch=(256,),
        k=5,
        ridge=1.0,
    ),
    *both("20k x 300, 10 targets, float32", n=20_000, p=300, k=10),
    *both("batch of 2,000 x (100 x 8), float32", n=100, p=8, batch=(2000,), k=1),
    *both("batch of 32 x (50 x 2048), 10 targets, ridge", n=50, p=2048, batch=(32,), k=10, ridge=1.0),
    *both("200 x 10, float32", n=200, p=10, k=1),
    *both("25 x 512, 5 targets, ridge", n=25, p=512, k=5, ridge=1.0),
    *both("100k x 64, float32, kappa 1e3", n=100_000, p=64, k=1, kappa=1e3),
]
