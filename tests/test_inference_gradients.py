"""Derivatives of estimates and standard errors, on PyTorch and JAX."""

import numpy as np
import pytest

import anyols

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")

rng = np.random.default_rng(0)
DATA = rng.standard_normal((16, 2)), rng.standard_normal(16), rng.random(16) + 0.5
DIRECTION = [rng.standard_normal(a.shape) for a in DATA]
COVS = {
    **{name: name for name in ("classical", "HC0", "HC1", "HC2", "HC3")},
    "one-way": anyols.Cluster(np.arange(16) % 5),
    "two-way": anyols.Cluster(np.arange(16) % 7, np.arange(16) // 2),
    "HAC": anyols.HAC(2),
}
ROUTES = ["classical", "HC3", "two-way", "HAC"]


def table(X, y, weights, kind, **options):
    summary = anyols.fit(X, y, weights=weights, cov=COVS[kind], **options).summary()
    return summary.estimate, summary.stderr, summary.t


def loss(kind):
    return lambda *data: sum(values.sum() for values in table(*data, kind))


def check_gradient(xp, kind, gradients):
    """Against a central difference along one direction, on NumPy."""
    ahead, behind = (
        loss(kind)(*(a + h * d for a, d in zip(DATA, DIRECTION, strict=True))) for h in (1e-6, -1e-6)
    )
    found = sum((xp.host(g) * d).sum() for g, d in zip(gradients, DIRECTION, strict=True))
    assert found == pytest.approx((ahead - behind) / 2e-6, rel=1e-6 if xp.has_float64 else 1e-3)


def gradcheck(xp, function, *arguments):
    xp.need_float64()
    arguments, options = [xp.array(a).requires_grad_() for a in arguments], dict(rtol=1e-5, atol=1e-6)
    assert all(values.requires_grad for values in function(*arguments))
    xp.module.manual_seed(0)
    assert xp.module.autograd.gradcheck(function, arguments, fast_mode=True, **options)
    assert xp.module.autograd.gradgradcheck(function, arguments, fast_mode=True, **options)


@pytest.mark.parametrize("kind", COVS)
def test_gradcheck(xp, torch, kind):
    gradcheck(xp, lambda *data: table(*data, kind), *DATA)


@pytest.mark.parametrize("kind", ["classical", "HC3", "one-way"])
def test_gradcheck_with_batches_targets_counts_and_gaps(xp, torch, kind):
    gaps, counts = xp.array(np.where(np.eye(16, 2), np.nan, 0)), np.arange(32).reshape(2, 16) % 3

    def function(X, y, weights):
        return table(X, y + gaps, weights, kind, counts=counts, missing="drop", intercept=False)

    gradcheck(xp, function, DATA[0], DIRECTION[0], DATA[2])


@pytest.mark.parametrize("kind", ["classical", "HC3"])
def test_gradcheck_of_what_deficient_rank_leaves_estimable(xp, torch, kind):
    def function(X, y, weights):
        summary = anyols.fit(X[:, [0, 1, 1]], y, weights=weights, cov=kind).summary()
        return summary.stderr[:2], summary.t[:2], summary.contrast([0, 0, 1, 1]).stderr

    gradcheck(xp, function, *DATA)


@pytest.mark.parametrize("kind", COVS)
def test_rows_of_weight_zero_get_zero(xp, torch, kind):
    design, target, weights = (a.copy() for a in DATA)
    design[15], target[15], weights[15] = [np.nan, np.inf], np.nan, 0
    arrays = [xp.array(a).requires_grad_() for a in (design, target, weights)]
    for values in map(xp.host, torch.autograd.grad(loss(kind)(*arrays), arrays)):
        assert np.isfinite(values).all()
        assert values[:15].all()
        assert not values[15].any()


def test_pvalues_carry_no_gradient(xp, torch):
    summary = anyols.fit(xp.array(DATA[0]), xp.array(DATA[1]).requires_grad_()).summary()
    assert not any(a.requires_grad for a in (summary.pvalue, summary.log_pvalue, summary.f_pvalue))
    assert all(bound.requires_grad for bound in summary.conf_int())


@pytest.mark.parametrize("kind", ROUTES)
def test_torch_func(xp, torch, kind):
    design, target, weights = map(xp.array, DATA)
    gradient = torch.func.grad(loss(kind), (0, 1, 2))
    check_gradient(xp, kind, gradient(design, target, weights))
    targets = torch.stack([target, 2 * target])
    stderr = torch.func.vmap(lambda y: table(design, y, weights, kind)[1])(targets)
    xp.close(stderr, np.outer([1, 2], table(*DATA, kind)[1]), 100 * xp.tolerance)
    gradients = torch.func.vmap(gradient, (None, 0, None))(design, targets, weights)
    check_gradient(xp, kind, [g[0] for g in gradients])


def test_torch_compile(xp, torch):
    if xp.name != "torch":
        pytest.skip("compiled code takes the same route as on plain torch")
    xp.need_torch_compile()
    torch.compiler.reset()
    arrays = [xp.array(a).requires_grad_() for a in DATA]
    value = torch.compile(loss("HC3"), fullgraph=True, backend="aot_eager")(*arrays)
    xp.close(value, loss("HC3")(*DATA), 1e-10)
    check_gradient(xp, "HC3", torch.autograd.grad(value, arrays))


@pytest.mark.parametrize("kind", ROUTES[1:])
def test_jax_jit(xp, jax, kind):
    if kind != "HC3" and not xp.has_float64:
        pytest.skip("each compilation takes a second")
    value, gradients = jax.jit(jax.value_and_grad(loss(kind), (0, 1, 2)))(*map(xp.array, DATA))
    xp.close(value, loss(kind)(*DATA), 100 * xp.tolerance)
    check_gradient(xp, kind, gradients)


def test_jax_grad(xp, jax):
    """Standard errors are proportional to the size of y, so Euler's theorem gives y · gradient."""
    xp.need_float64()
    design, target, weights = map(xp.array, DATA)
    found = jax.grad(lambda y: table(design, y, weights, "classical")[1].sum())(target)
    xp.close(found @ target, table(*DATA, "classical")[1].sum())


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("chosen", [[0, 1], [0, 1, 0]])
@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_f_vif_and_likelihood_beside_an_exact_target(xp, torch, cov, chosen):
    xp.need_float64()
    data = xp.array(np.random.default_rng(0).standard_normal((14, 3))).requires_grad_()

    def results(data):
        summary = anyols.fit(data[:, chosen], data[:, 2:] * xp.array([1, 0]), cov=cov).summary()
        return summary.f[0], summary.vif[1, 0], summary.aic[0]

    assert torch.autograd.gradcheck(results, [data])
    assert torch.autograd.gradgradcheck(results, [data], fast_mode=True)
