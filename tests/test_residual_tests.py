"""Tests of the residuals, against lmtest and tseries."""

import numpy as np
import pytest
from scipy import sparse

import anyols
from designs import x, y, z
from from_r import AIR, PRESTIGE, R

DESIGN, TARGET = PRESTIGE[["education", "income", "women"]].to_numpy(), PRESTIGE["prestige"].to_numpy()
WEIGHTS, COUNTS = PRESTIGE["weight"].to_numpy(), PRESTIGE["block"].to_numpy() % 3


def flat(found):
    return [*found.breusch_pagan, *found.reset, *found.jarque_bera, found.durbin_watson]


def check(xp, found, name, index=()):
    *pairs, durbin_watson = R["residuals"][name].values()
    expected = [value for pair in pairs for value in pair.values()] + [durbin_watson]
    for value, wanted in zip(flat(found), expected, strict=True):
        xp.close(value[index] if index else value, wanted, 1e-8 if xp.has_float64 else 2e-3)


def run(design, target, intercept=True, **rows):
    return anyols.residual_tests(
        anyols.fit(design, target, intercept=intercept, **rows), design, target, **rows
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain", {}),
        ("origin", {"intercept": False}),
        ("weighted", {"weights": WEIGHTS}),
        ("weighted", {"weights": 1e-6 * WEIGHTS}),
        ("counted", {"counts": COUNTS}),
    ],
)
def test_against_r(xp, name, options):
    check(xp, run(xp.array(DESIGN), xp.array(TARGET), **options), name)


def test_a_batch_with_an_empty_regression(xp):
    found = run(xp.array(DESIGN), xp.array(TARGET), weights=np.stack([WEIGHTS**0, WEIGHTS, 0 * WEIGHTS]))
    check(xp, found, "plain", (0,))
    check(xp, found, "weighted", (1,))
    assert np.isnan([xp.host(a)[2] for a in flat(found)]).all()


def test_each_target_drops_its_own_rows(xp):
    design, names = xp.array(AIR[["Wind", "Temp"]].to_numpy()), ["Ozone", "Solar.R", "Ozone"]
    found = run(design, xp.array(AIR[names].to_numpy()), missing="drop")
    for j, name in enumerate(names):
        check(xp, found, name, (j,))


def test_masked_rows_may_hold_anything(xp):
    design, target = np.insert(DESIGN, [0, 50], np.inf, axis=0), np.insert(TARGET, [0, 50], np.nan)
    check(xp, run(xp.array(design), xp.array(target), weights=~np.isnan(target)), "plain")


def test_other_forms_of_the_same_regression(xp, once):
    check(xp, run(DESIGN + 1e4, 1e100 * (TARGET + 1e5)), "plain")
    check(xp, run(sparse.csr_array(DESIGN), TARGET), "plain")
    with pytest.warns(anyols.RankWarning):
        check(xp, run(DESIGN[:, [0, 1, 2, 0]], TARGET), "plain")
    fit = anyols.formula.fit("log(prestige) ~ education * type", PRESTIGE, cov="HC1")
    check(xp, anyols.residual_tests(fit, PRESTIGE), "formula")
    assert run(DESIGN.astype("float32"), TARGET.astype("float32")).reset.pvalue.dtype == "float32"


def test_rows_in_many_blocks(xp, once):
    """Counts stand for repeated rows."""
    repeated = run(np.repeat(DESIGN, 3000, axis=0), np.repeat(TARGET, 3000))
    for found, expected in zip(flat(repeated), flat(run(DESIGN, TARGET, counts=[3000] * 98)), strict=True):
        xp.close(found, expected, 1e-8)


def test_under_jit(xp, jax):
    check(xp, jax.jit(run)(xp.array(DESIGN), xp.array(TARGET)), "plain")


def test_gradients(xp, torch):
    xp.need_float64()
    xp.need_real_device("gradcheck")

    def statistics(design, target, weights):
        return tuple(flat(run(design, target, weights=weights))[::2])

    given = [xp.array(a[:12]).requires_grad_() for a in (DESIGN, TARGET, WEIGHTS)]
    assert torch.autograd.gradcheck(statistics, given, fast_mode=True)


def test_where_there_is_nothing_to_test():
    assert np.isnan(flat(run(x / 3, 0.1 * x))).all()
    assert np.isnan(flat(run(x[:2], y[:2]))).all()
    assert np.isnan(run(x[:4], y[:4]).reset).all()
    assert np.isnan(run(np.empty((8, 0)), y).breusch_pagan).all()
    assert run(z, y).reset == (0, 1)  # two fitted values, whose powers lie on a line


def test_refusals():
    for match, fit in [
        ("do not reproduce", anyols.fit(x, z)),
        ("residual_tests, because ridge", anyols.fit(x, y, ridge=1)),
        ("residual_tests is not available for a grouped", anyols.fit_groups(x, y, z)),
    ]:
        with pytest.raises(ValueError, match=match):
            anyols.residual_tests(fit, x, y)


def test_reset_where_the_columns_span_a_constant():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(40), rng.standard_normal((40, 2))])
    y = X[:, 1] + X[:, 1] ** 2 + rng.standard_normal(40)
    fitted = X @ (plain := np.linalg.lstsq(X, y))[0]
    rest = np.linalg.lstsq(np.column_stack([X, fitted**2, fitted**3]), y)[1][0]
    found = anyols.residual_tests(anyols.fit(X, y + 1e6, intercept=False), X, y + 1e6).reset.statistic
    assert found == pytest.approx((plain[1][0] - rest) / 2 / (rest / 35), rel=1e-7)
