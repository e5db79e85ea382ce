"""Time forward plus backward through anyols.fit, beside the hand-written forms that people use instead."""

import torch

import anyols
from harness import best_time, problem


def through_anyols(X, y, ridge):
    return anyols.fit(X, y, ridge=ridge).coef


def normal_equations(X, y, ridge):
    return torch.linalg.solve(X.mT @ X, X.mT @ y)


def dual_form(X, y, ridge):
    return X.mT @ torch.linalg.solve(X @ X.mT + ridge * torch.eye(X.shape[-2], dtype=X.dtype), y)


def centred(form):
    return lambda X, y, ridge: form(X - X.mean(-2, keepdim=True), y - y.mean(-2, keepdim=True), ridge)


def without_intercept(X, y, ridge):
    return anyols.fit(X, y, ridge=ridge, intercept=False).coef


# The data, the ridge, the hand-written form, and the least ratio of its time to ours.
CASES = {
    "100k x 64, float32": (dict(n=100_000, p=64, k=1), 0.0, normal_equations, 1),
    "batch of 256 x (25 x 512), 5 targets, ridge": (
        dict(n=25, p=512, batch=(256,), k=5),
        1.0,
        dual_form,
        1 / 1.5,
    ),
    "20k x 300, 10 targets, float32": (dict(n=20_000, p=300, k=10), 0.0, normal_equations, None),
    "batch of 2,000 x (100 x 8), float32": (
        dict(n=100, p=8, batch=(2000,), k=1),
        0.0,
        normal_equations,
        None,
    ),
    "batch of 32 x (50 x 2048), 10 targets, ridge": (
        dict(n=50, p=2048, batch=(32,), k=10),
        1.0,
        dual_form,
        None,
    ),
    "200 x 10, float32": (dict(n=200, p=10, k=1), 0.0, normal_equations, None),
}


def gradient(form, X, y, ridge):
    X, y = X.detach().requires_grad_(), y.detach().requires_grad_()
    return torch.autograd.grad(form(X, y, ridge).square().sum(), (X, y))[0]


def compare(label, ours, theirs, X, y, ridge, target):
    reference = gradient(theirs, X.double(), y.double(), ridge)
    figures = []
    for form in (ours, theirs):
        time, found = best_time(lambda form=form: gradient(form, X, y, ridge))
        figures.append((time, float((found - reference).norm() / reference.norm())))
    ratio = figures[1][0] / figures[0][0]
    verdict = "" if target is None else f"  target {target:.2f} {'met' if ratio >= target else 'MISSED'}"
    columns = "".join(f"{seconds * 1e3:9.2f}{error:8.0e}" for seconds, error in figures)
    print(f"  {label:18}{columns}{ratio:7.2f}{verdict}")


if __name__ == "__main__":
    print(f"  {'':18}{'ours ms':>9}{'error':>8}{'hand ms':>9}{'error':>8}{'ratio':>7}")
    for name, (shape, ridge, form, target) in CASES.items():
        X, y = map(torch.from_numpy, problem(**shape, dtype="float32"))
        print(name)
        compare("with intercept", through_anyols, centred(form), X, y, ridge, target)
        compare("without", without_intercept, form, X, y, ridge, target)
