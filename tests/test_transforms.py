"""vmap, Hessians and compilers, on PyTorch and JAX."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import anyols
import exact
from designs import X, columns, x, y, z

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")

# A plain, a singular and an ill-conditioned member.
MEMBERS = np.stack([X, columns(x, x), columns(x, x + z / 1024)])
COEF = [[2, 3], [1, 1], [2 - 3072, 3072]]


@pytest.fixture
def transforms(xp):
    if xp.name.startswith("jax"):
        import jax

        return SimpleNamespace(
            vmap=jax.vmap, grad=jax.grad, hessian=jax.hessian, jvp=jax.jvp, compile=jax.jit
        )
    if xp.name != "torch":
        pytest.skip("the library has no transforms, or they take the same route as on plain torch")
    func = xp.module.func
    xp.module.compiler.reset()

    def compiled(f):
        xp.need_torch_compile()
        return xp.module.compile(f, fullgraph=True)

    return SimpleNamespace(
        vmap=func.vmap, grad=func.grad, hessian=func.hessian, jvp=func.jvp, compile=compiled
    )


@pytest.mark.parametrize("transform", ["vmap", "compile"])
def test_a_fit_is_a_pytree(xp, transforms, transform):
    transform, design, targets = getattr(transforms, transform), xp.array(MEMBERS), xp.array([y] * 3)
    fit = transform(anyols.fit)(design, targets)
    xp.close(fit.coef, COEF, 1e3 * xp.tolerance)
    xp.close(fit.rank, [3, 2, 3])
    for whole in (fit, anyols.fit(design, targets)):
        rss = transform(lambda fit, X, y: (fit.residuals(X, y) ** 2).sum(-1))(whole, design, targets)
        xp.close(rss, [8, 80, 8], 1e3 * xp.tolerance)


@pytest.mark.parametrize("transform", ["vmap", "compile"])
def test_a_bad_member_gives_nan(xp, transforms, transform):
    design, weights, ridge = np.stack([X] * 5), np.ones((5, 8)), np.array([8.0, 8, 8, -1, 8])
    design[1, 0, 0], weights[2, 0], weights[4] = np.nan, -1, 0

    target = xp.array(y)
    slopes = getattr(transforms, transform)(
        lambda X, w, ridge: anyols.fit(X, target, weights=w, ridge=ridge).coef
    )
    xp.close(slopes(*map(xp.array, (design, weights, ridge))), [[1.68, 1.5]] + [[np.nan] * 2] * 4)


@pytest.mark.parametrize(("option", "bad"), [("weights", -1.0), ("counts", 1.5)])
def test_evaluate_gives_nan_for_bad_weights(xp, transforms, option, bad):
    data = xp.array(X), xp.array(y)
    fit = anyols.fit(*data)
    mse = transforms.vmap(lambda values: fit.evaluate(*data, **{option: values}).mse)
    xp.close(mse(xp.array([[1.0] * 8, [1.0] * 7 + [bad]])), [1, np.nan])


def test_a_bad_member_gets_zero_gradient(xp, transforms):
    target = xp.array(y)
    found = transforms.vmap(transforms.grad(lambda X: anyols.fit(X, target).mse))(xp.array([X, X * np.nan]))
    xp.close(found, [np.outer(y - 1 - X @ [2, 3], [-0.5, -0.75]), 0 * X], floor=10 * xp.tolerance)


def test_vmap_over_one_argument(xp, transforms):
    data, vmap = (xp.array(X), xp.array(y)), transforms.vmap
    xp.close(
        vmap(lambda ridge: anyols.fit(*data, ridge=ridge).coef)(xp.array([0.0, 8])), [[2, 3], [1.68, 1.5]]
    )
    xp.close(
        vmap(lambda counts: anyols.fit(*data, counts=counts).nobs)(xp.array([[1] * 8, [2] * 8])), [8, 16]
    )
    nested = vmap(lambda X: vmap(lambda y: anyols.fit(X, y).coef)(xp.array([y, 2 * y])))(xp.array([X, 2 * X]))
    xp.close(nested, [[[2, 3], [4, 6]], [[1, 1.5], [2, 3]]])


def test_vmap_of_dropped_rows_and_wide_data(xp, transforms):
    design, targets = xp.array(X), xp.array([columns(y, np.append(y[:-1], np.nan))] * 2)
    fit = transforms.vmap(lambda y: anyols.fit(design, y, missing="drop"))(targets)
    xp.close(fit.intercept, [[1, 7 / 11]] * 2)
    fit = transforms.vmap(anyols.fit)(xp.array([[[1.0, 0, 0], [0, 1, 0]]] * 2), xp.array([[1.0, 3], [3, 1]]))
    xp.close(fit.coef, [[-1, 1, 0], [1, -1, 0]])


def test_jvp_and_hessian(xp, transforms):
    def slope(ridge):  # 84 / (42 + ridge)
        return anyols.fit(xp.array(X), xp.array(y), ridge=ridge).coef[0]

    xp.close(transforms.jvp(slope, (xp.array(8.0),), (xp.array(1.0),))[1], -84 / 50**2)
    xp.close(transforms.hessian(slope)(xp.array(8.0)), 168 / 50**3)


def test_compiled_gradients_equal_eager_ones(xp, transforms):
    def loss(X, y, weights, ridge):
        fit = anyols.fit(X, y, weights=weights, ridge=ridge)
        return (fit.predict(X + 1) ** 2).mean() + (fit.intercept + fit.r2 + fit.mse).sum()

    arrays = [xp.array(a) for a in (MEMBERS, y, x + 1, [1.0, 0, 0])]
    if xp.name == "torch":
        arrays = [a.requires_grad_() for a in arrays]
        eager, compiled = (
            xp.module.autograd.grad(f(*arrays), arrays) for f in (loss, transforms.compile(loss))
        )
    else:
        gradient = transforms.grad(loss, range(4))
        eager, compiled = gradient(*arrays), transforms.compile(gradient)(*arrays)
    for found, expected in zip(compiled, map(xp.host, eager), strict=True):
        xp.close(found, expected, floor=1e4 * xp.tolerance * np.abs(expected).max())


def test_compiled_with_changing_sizes(xp, transforms):
    def predict(X, y):
        return anyols.fit(X, y, ridge=0.5, weights=y > -9).predict(X[:1])

    compiled, rng = transforms.compile(predict), np.random.default_rng(0)
    for n in (9, 14, 20, 3):
        design, target = (
            rng.standard_normal((n, 4)).astype(xp.widest),
            rng.standard_normal(n).astype(xp.widest),
        )
        expected = exact.solve(design, target, ridge=0.5)
        xp.close(
            compiled(xp.array(design), xp.array(target)), design[:1] @ expected.coef + expected.intercept
        )


def test_compiled_with_changing_batches(xp, torch, transforms):
    xp.need_torch_compile()
    compiled = torch.compile(lambda X, y: anyols.fit(X, y).predict(X), fullgraph=True, backend="aot_eager")
    for members in (4, 5, 7, 1):
        design = xp.array([X] * members).requires_grad_()
        fitted = compiled(design, xp.array([y] * members))
        xp.close(fitted, [1 + X @ [2, 3]] * members, floor=xp.tolerance)
        xp.close(torch.autograd.grad(fitted.sum(), design)[0], np.zeros((members, 8, 2)))


def test_the_first_fit_of_a_program_may_be_compiled(xp, torch, transforms):
    xp.need_torch_compile()
    program = """if True:
        import anyols, torch
        slope = torch.compile(lambda x: anyols.fit(x, 2 * x).coef, fullgraph=True, backend="aot_eager")
        print(round(slope(torch.arange(5.0)).item(), 4))
    """
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("2.0\n", "")


def test_cuda_graphs_leave_out_the_solve(xp, torch, transforms):
    if not hasattr(torch.Tag, "cudagraph_unsafe"):
        pytest.skip("this version of PyTorch has no such tag")
    anyols.fit(xp.array(X), xp.array(y))  # which registers the operator
    assert torch.Tag.cudagraph_unsafe in torch.ops.anyols.call.default.tags


def test_jit_without_derivatives_makes_no_products_for_them(xp, jax, monkeypatch):
    def products():
        compiled = jax.jit(lambda X, y: anyols.fit(X, y).coef).lower(xp.array(X), xp.array(y)).compile()
        return compiled.as_text().count(" dot(")

    usual = products()
    monkeypatch.setattr("anyols._api.pipeline.tracked", lambda source, ridge, found: (found, None))
    assert usual == products()


@pytest.mark.parametrize("design", [X, columns(1e3 * x, x, z), np.eye(8, 9)])
def test_jax_arrays_that_numpy_cannot_view(xp, jax, design, monkeypatch):
    monkeypatch.setattr("anyols._backend.jax._numpy_can_view", lambda array: False)
    fit = anyols.fit(xp.array([design, design + np.eye(*design.shape)]), xp.array(y))
    xp.close(fit.coef[0], exact.solve(design, y).coef, floor=10 * xp.tolerance)
