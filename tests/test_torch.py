"""anyols inside PyTorch models: mixed precision, memory and modules."""

import copy
import io
import math

import numpy as np
import pytest

import anyols
from designs import X, columns, y


@pytest.fixture
def modules(torch):
    import anyols.torch

    return anyols.torch


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("route", ["backward", "func", "compile"])
def test_gradients_under_autocast(xp, torch, kind, route):
    xp.need_real_device("autocast")
    if route == "compile":
        xp.need_torch_compile()

    def loss(y):
        return anyols.fit(design, y).predict(design[:1]).sum()

    design, target = xp.array(X).to(getattr(torch, kind)), xp.array(y, "float32").requires_grad_()
    torch.compiler.reset()
    with torch.autocast(xp.device.type, torch.bfloat16):
        if route == "func":
            found = torch.func.grad(loss)(target)
        else:
            value = (
                torch.compile(loss, fullgraph=True, backend="aot_eager") if route == "compile" else loss
            )(target)
    if route != "func":
        (found,) = torch.autograd.grad(value, target)
    xp.close(found, 1 / 8 - 3.5 * (X[:, 0] - 3.5) / 42 + X[:, 1] / 8, floor=1e-6)


def test_half_precision_input_gets_a_gradient_of_its_own_type(xp, torch):
    design = xp.array(X).bfloat16().requires_grad_()
    anyols.fit(design, xp.array(y).bfloat16()).rss.backward()
    assert design.grad.dtype == torch.bfloat16
    xp.close(design.grad.float(), np.outer(y - 1 - X @ [2, 3], [-4, -6]))


def test_backward_makes_nothing_larger_than_X(xp, torch):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    sizes, design = [], xp.array(np.random.default_rng(0).random((100_000, 64)), "float32").requires_grad_()
    loss = anyols.fit(design, design.detach().sum(1)).coef.square().sum()
    with Sizes():
        loss.backward()
    assert max(sizes) == design.numel()


def test_no_gradient_means_no_graph(xp, torch):
    xp.need_real_device("inference mode")
    design = xp.array(X).requires_grad_()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not anyols.fit(design, xp.array(y)).coef.requires_grad
    assert repr(anyols.fit(design, xp.array(y))).startswith("Fit(intercept=1,")


def test_meta_tensors_give_shapes(torch):
    design = torch.empty(4, 9, 3, device="meta")
    assert anyols.fit(design, design[..., :2]).predict(design).shape == (4, 9, 2)


def test_ridge_head(xp, modules):
    head = modules.RidgeHead(8)
    assert not list(head.parameters())
    xp.close(head(xp.array(X), xp.array(y), xp.array([[1.0, 1]])), [5.3])
    head = modules.RidgeHead(0, intercept=False)
    xp.close(head(xp.array([[[1.0], [2]]]), xp.array([[2.0, 4]]), xp.array([[[3.0]]])), [[6]])


def test_ridge_head_learns_the_logarithm(xp, modules):
    head = modules.RidgeHead(8, learn_ridge=True).to(xp.device)
    (parameter,) = head.parameters()
    xp.close(parameter, math.log(8), 1e-6)
    predictions = head(xp.array(X), xp.array(y), xp.array([[0.0, 0], [1, 0]]))
    (predictions[1] - predictions[0]).backward()
    xp.close(parameter.grad, -0.0336 * 8, 1e-5)


@pytest.mark.parametrize("learn", [True, False])
def test_ridge_head_survives_saving_moving_and_copying(xp, torch, modules, learn):
    xp.need_torch_compile()
    head, loaded, file = (
        modules.RidgeHead(8, learn_ridge=learn),
        modules.RidgeHead(learn_ridge=learn),
        io.BytesIO(),
    )
    torch.save(head.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    compiled = torch.compile(copy.deepcopy(head), fullgraph=True, backend="aot_eager")
    for twin in (loaded, compiled, copy.deepcopy(head).to(torch.float64)):
        xp.close(twin.to(xp.device)(xp.array(X), xp.array(y), xp.array([[1.0, 1]])), [5.3], 1e-6)
    assert repr(loaded) == f"RidgeHead(ridge=8, learn_ridge={learn}, intercept=True)"


@pytest.mark.parametrize(("ridge", "learn"), [(-1, False), (math.nan, False), (math.inf, False), (0, True)])
def test_ridge_head_refuses_a_bad_penalty(modules, ridge, learn):
    with pytest.raises(ValueError, match="ridge must be finite"):
        modules.RidgeHead(ridge, learn_ridge=learn)


def test_to_linear(xp, torch, modules):
    state = torch.get_rng_state()
    layer = modules.to_linear(anyols.fit(xp.array(X).requires_grad_(), xp.array(columns(y, 2 * y))))
    assert torch.equal(state, torch.get_rng_state())
    assert all(parameter.is_leaf and parameter.requires_grad for parameter in layer.parameters())
    xp.close(layer(xp.array([[1.0, 1]])), [[6, 12]])
    xp.close(modules.to_linear(anyols.fit(X, y)).to(xp.device, layer.bias.dtype)(xp.array([[1.0, 1]])), [[6]])
    with pytest.raises(ValueError, match=r"batch of shape \(2,\)"):
        modules.to_linear(anyols.fit([X, X], y))


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("learn", [False, True])
def test_ridge_head_passes_bad_values_on(xp, torch, bad, learn):
    from anyols.torch import RidgeHead

    design = xp.array([X, X]).requires_grad_()
    spoiled = design + xp.array([np.where(X == 7, bad, 0), 0 * X])
    predictions = RidgeHead(8.0, learn_ridge=learn)(spoiled, xp.array(y), xp.array([[1.0, 1]]))
    xp.close(predictions, [[np.nan], [5.3]], 1e-6)
    predictions.sum().backward()
    assert design.grad[0].isnan().any()  # so that a gradient scaler skips the step
    assert design.grad[1].isfinite().all()


def test_ridge_head_leaves_out_padding(xp, torch):
    from anyols.torch import RidgeHead

    design, target = xp.array([*X, [np.nan, 0]]), xp.array([*y, np.inf])
    xp.close(RidgeHead(8.0)(design, target, xp.array([[1.0, 1]]), xp.array(np.arange(9) < 8)), [5.3])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "p", "ridge"), [(5, 12, 1.0), (12, 3, 0.01), (5, 12, 1e-7)])
def test_ridge_head_on_small_episodes_is_the_fit(xp, torch, modules, intercept, n, p, ridge):
    rng = np.random.default_rng(0)
    data = [
        rng.standard_normal(shape, "float32") + 100 * intercept for shape in ((3, n, p), (3, n, 2), (3, 4, p))
    ]
    head = modules.RidgeHead(ridge, intercept=intercept)

    def outcome(model, arrays):
        values = model(*(live := [a.requires_grad_() for a in arrays]))
        return [values, *torch.autograd.grad(values.sum(), live)]

    def plain(X, y, query):
        return anyols.fit(X, y, ridge=ridge, intercept=intercept).predict(query)

    expected = outcome(plain, [torch.tensor(a, dtype=torch.float64, device="cpu") for a in data])
    for ours, right in zip(outcome(head, [xp.array(a, "float32") for a in data]), expected, strict=True):
        assert ours.dtype == torch.float32
        xp.close(ours, right.detach(), floor=1e-4 * float(right.detach().abs().max()))
