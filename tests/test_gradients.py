"""Derivatives, on PyTorch and JAX, against finite differences and worked values."""

import functools

import numpy as np
import pytest

import anyols
import exact
from designs import X, conditioned, y
from gradient_cases import NAMES, cases

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


@pytest.fixture
def gradient(xp):
    """gradient(f, *arrays) gives the gradients of a scalar function, by the library's usual route."""
    if xp.name.startswith("jax"):
        import jax

        return lambda f, *arrays: jax.grad(f, range(len(arrays)))(*arrays)
    if not xp.name.startswith("torch"):
        pytest.skip("the library has no autodiff")

    def backward(f, *arrays):
        arrays = [a.detach().requires_grad_() for a in arrays]
        return xp.module.autograd.grad(f(*arrays), arrays)

    return backward


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("intercept", [True, False])
def test_gradcheck(xp, torch, name, intercept):
    xp.need_float64()
    if xp.is_stand_in and intercept != (NAMES.index(name) % 2 == 0):
        pytest.skip("the stand-in is slow, so it takes each case once")
    function, *arguments = cases(xp.array)[name]
    function = functools.partial(function, intercept=intercept)
    arguments = [xp.array(a).requires_grad_() for a in arguments]
    options = dict(fast_mode=True, rtol=1e-5, atol=1e-6)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(
        function, arguments, check_forward_ad=True, check_batched_grad=True, **options
    )
    assert torch.autograd.gradgradcheck(function, arguments, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("name", NAMES)
def test_check_grads(xp, jax, name):
    from jax.test_util import check_grads

    xp.need_float64()
    function, *arguments = cases(xp.array)[name]
    # Second derivatives are slow to compile, and the PyTorch tests check the same model for every case.
    order = 1 if list(NAMES).index(name) % 4 else 2
    check_grads(
        jax.jit(function),
        tuple(map(xp.array, arguments)),
        order,
        modes=["rev"],
        eps=1e-6,
        rtol=1e-5,
        atol=1e-5,
    )


def test_orthogonal_design(xp, gradient):
    data = xp.array([[1.0, 0], [0, 1], [0, 0]]), xp.array([1.0, 2, 3])
    d_X, d_y = gradient(lambda X, y: anyols.fit(X, y, intercept=False).coef.sum(), *data)
    xp.close(d_X, [[-1, -2], [-1, -2], [3, 3]])
    xp.close(d_y, [1, 1, 0])


def test_gradient_of_ridge(xp, gradient):
    def slope(ridge):
        return anyols.fit(xp.array(X), xp.array(y), ridge=ridge).coef[0]

    xp.close(gradient(slope, xp.array(8.0))[0], -0.0336)
    xp.close(gradient(slope, xp.array(0.0))[0], -2 / 42)


@pytest.mark.parametrize("case", ["offsets", "units", "ill-conditioned"])
def test_gradients_keep_their_digits(xp, gradient, dtype, case):
    """The slopes are linear in y, so the exact gradient is the exact fit to each unit vector."""
    single, rng = dtype == "float32", np.random.default_rng(0)
    kappa = 1 if case != "ill-conditioned" else 1e3 if single else 1e8
    design = conditioned(rng, 12, 3, kappa)
    if case == "offsets":
        design += 1e5 if single else 1e12
    elif case == "units":
        largest = 1e100 if not single else 1e25 if xp.has_float64 else 1e15
        design *= [largest, 1, 1 / largest]
    design = design.astype(dtype)
    expected = np.array([exact.solve(design, unit).coef[0] for unit in np.eye(12)])
    (found,) = gradient(
        lambda y: anyols.fit(xp.array(design, dtype), y).coef[0], xp.array(rng.random(12), dtype)
    )
    xp.close(found, expected, floor=100 * kappa * np.finfo(dtype).eps * np.abs(expected).max())


@pytest.mark.parametrize("ridge", [1, 1e-3])
def test_a_faint_ridge_on_wide_data(xp, gradient, ridge):
    """The residuals are tiny differences. With K = X·Xᵀ and ν = (K + λ/w)⁻¹y, they are r = λν/w."""
    rng = np.random.default_rng(0)
    design, target = rng.integers(-9, 10, (25, 512)) / 4, rng.integers(-9, 10, 25) / 4
    inverse = np.linalg.inv(design @ design.T + ridge * np.eye(25))
    dual = inverse @ target
    d_y = 2 * ridge**2 * inverse @ dual
    d_X = -(np.outer(d_y, dual) + np.outer(dual, d_y)) @ design
    d_w = ridge * dual * (inverse @ design[:, 0])

    def fit(X, y, weights=None):
        return anyols.fit(X, y, weights=weights, ridge=ridge, intercept=False)

    data = xp.array(design, "float32"), xp.array(target, "float32")
    found = [*gradient(lambda X, y: fit(X, y).rss, *data)]
    found += gradient(lambda weights: fit(*data, weights).coef[0], xp.array(np.ones(25), "float32"))
    for values, expected in zip(found, (d_X, d_y, d_w), strict=True):
        xp.close(values, expected, floor=2e-5 * np.abs(expected).max())


def test_a_faint_ridge_on_repeated_columns(xp, gradient):
    xp.need_float64()
    design = X[:, [0, 0, 1]]
    expected = [exact.solve(design, unit, ridge=2.0**-20).coef[0] for unit in np.eye(8)]

    def slope(y):
        return anyols.fit(xp.array(design, "float32"), y, ridge=2.0**-20).coef[0]

    xp.close(gradient(slope, xp.array(y, "float32"))[0], expected, 1e-5)


@pytest.mark.parametrize("method", ["predict", "residuals", "evaluate"])
def test_gaps_that_the_loss_leaves_out_spoil_nothing(xp, gradient, method):
    design = xp.array([np.vstack([X, [np.nan, 0]])] * 2)
    weights = xp.array([[1.0] * 8 + [0], [0] * 9])

    def loss(y):
        fit = anyols.fit(design, y, weights=weights)
        if method == "evaluate":
            return fit.evaluate(design, y, missing="drop").mse[0]
        errors = fit.residuals(design, y) if method == "residuals" else y - fit.predict(design)
        return (errors[0, :8] ** 2).mean()

    (found,) = gradient(loss, xp.array(np.append(y, 0)))
    xp.close(found, np.append(y - 1 - X @ [2, 3], 0) / 4, floor=10 * xp.tolerance)


def test_host_data_may_change_before_the_backward_pass(xp, torch):
    design, target = xp.array(X).requires_grad_(), y.copy()
    fit = anyols.fit(design, target)
    target *= 2
    fit.rss.backward()
    xp.close(design.grad, np.outer(y - 1 - X @ [2, 3], [-4, -6]))


def test_unused_rows_and_empty_members_get_zero(xp, gradient):
    weights = np.array([[1.0] * 8 + [0], [0] * 9])
    design, target = np.stack([np.vstack([X, [np.nan, np.inf]])] * 2), np.stack([np.append(y, np.nan)] * 2)

    def loss(X, y, weights, ridge):
        fit = anyols.fit(X, y, weights=weights, ridge=ridge)
        return (
            sum((a**2).sum() for a in (fit.coef, fit.intercept, fit.mse, fit.r2))
            + fit.predict(X[:, :8]).sum()
        )

    *found, d_ridge = map(xp.host, gradient(loss, *map(xp.array, (design, target, weights, [1.0, 1]))))
    for values in found:
        assert np.isfinite(values).all()
        assert values[0, :8].any()
        assert not values[0, 8].any()
        assert not values[1].any()
    assert d_ridge[0] != 0 == d_ridge[1]


def test_a_constant_target_spoils_no_other_gradient(xp, gradient):
    def loss(X):
        return anyols.fit(X, xp.array(np.column_stack([y, 0 * y]))).r2[0]

    (expected,) = gradient(lambda X: anyols.fit(X, xp.array(y)).r2, xp.array(X))
    xp.close(gradient(loss, xp.array(X))[0], xp.host(expected), floor=xp.tolerance)


def test_evaluate_has_gradients(xp, gradient):
    def loss(y):
        new = xp.array([[0.0, 0], [np.nan, 0]]), xp.array([0.0, 0])
        return anyols.fit(xp.array(X), y).evaluate(*new, missing="drop").mse  # the intercept, squared

    xp.close(gradient(loss, xp.array(y))[0], 2 * (1 / 8 - 3.5 * (X[:, 0] - 3.5) / 42), floor=xp.tolerance)


def test_errors_and_warnings_still_come_with_gradients(xp, gradient):
    def loss(X):
        return anyols.fit(X, xp.array(y)).rss

    with pytest.raises(ValueError, match="row 0, column 0"):
        gradient(loss, xp.array(X * np.nan))
    with pytest.warns(anyols.RankWarning):
        gradient(loss, xp.array(X[:, [0, 0]]))


def test_a_gradient_is_never_dropped_on_the_way_to_numpy(xp, gradient):
    with pytest.raises(TypeError, match="y carries derivatives"):
        gradient(lambda y: anyols.fit(X, y).rss, xp.array(y))


@pytest.mark.parametrize("name", ["tall", "batch of many targets", "wide with ridge", "dependent with ridge"])
@pytest.mark.parametrize("route", ["backward", "forward"])
def test_a_weight_of_zero_has_its_one_sided_gradient(xp, gradient, name, route):
    xp.need_float64()
    if xp.name.startswith("jax") and (route == "forward" or name not in ("tall", "wide with ridge")):
        pytest.skip("JAX has one route, and compiles each shape")
    function, design, target, weights, *rest = cases(xp.array)[name]

    def loss(weights):
        return sum(
            (a * a).sum() for a in function(xp.array(design), xp.array(target), weights, *map(xp.array, rest))
        )

    def at(first):
        given = xp.array(np.append(first, weights[1:]))
        return xp.module.func.jacfwd(loss)(given) if route == "forward" else gradient(loss, given)[0]

    xp.close(at(0), xp.host(at(1e-11)), 1e-6)


@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e30])
def test_an_idle_row_that_is_not_finite_has_no_gradient(xp, gradient, junk):
    design, target = xp.array([*X, [junk, 1]], "float32"), xp.array([*y, 1], "float32")
    fit = anyols.fit(xp.array(X), xp.array(y))
    errors = y - 1 - X @ [2, 3]
    (found,) = gradient(lambda w: anyols.fit(design, target, weights=w).rss, xp.array([1.0] * 8 + [0]))
    xp.close(found, [*errors**2, 0], 1e-4)
    (found,) = gradient(
        lambda w: fit.evaluate(xp.array([*X, [1, 0]]), xp.array([*y, 6]), weights=w).mse,
        xp.array([1.0] * 8 + [0]),
    )
    xp.close(found[-1], (9 - 1) / 8, 1e-4)


@pytest.mark.parametrize("result", ["coef", "rss", "stderr"])
def test_third_derivatives_are_refused(xp, result):
    if xp.name not in ("torch", "jax"):
        pytest.skip("once for each library with autodiff")

    def value(t):
        fit = anyols.fit(xp.array(X) + t * xp.array(X[::-1] ** 2), xp.array(y), cov="HC0")
        return (fit.summary().stderr if result == "stderr" else getattr(fit, result)).sum()

    def backward(f):
        def derivative(t):
            t = t if t.requires_grad else t.requires_grad_()
            return xp.module.autograd.grad(f(t), t, create_graph=True)[0]

        return derivative

    if xp.name == "jax":
        import jax

        orders = [(jax.grad, jax.jacfwd, jax.grad)]
    else:
        grad, forward = xp.module.func.grad, xp.module.func.jacfwd
        orders = [
            (backward,) * 3,
            (grad,) * 3,
            (forward,) * 3,
            (grad, backward, backward),
            (forward, forward, backward),
        ]
    for first, second, third in orders:
        assert np.isfinite(xp.host(second(first(value))(xp.array(0.0))))
        with pytest.raises(RuntimeError, match="third"):
            third(second(first(value)))(xp.array(0.0))
