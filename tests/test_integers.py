"""No integer wraps, or is rounded before it is centred."""

import decimal

import numpy as np
import pandas as pd
import pytest

import anyols
from designs import X, x, y

START = 1_700_000_000 * 10**9
STAMPS = START + y.astype(np.int64)  # float64 would make them all equal


@pytest.mark.parametrize(
    "target",
    [
        STAMPS,
        STAMPS.astype(np.uint64) + np.uint64(2**63),
        STAMPS.tolist(),
        STAMPS - START + 2**31,
        pd.Series(STAMPS, dtype="Int64"),
    ],
    ids=["int64", "uint64", "list", "just over int32", "nullable"],
)
def test_a_long_target_from_the_host(xp, target):
    design, chunk = xp.array(X), np.asarray(target)
    stream = anyols.Accumulator().update(design[:3, :], chunk[:3]).update(design[3:, :], chunk[3:])
    for fit in (anyols.fit(design, target), stream.fit()):
        xp.close(fit.coef, [2, 3])
        xp.close(fit.rss, 8, 100 * xp.tolerance)
    xp.close(
        anyols.fit(design, target, cov="HC0").summary().stderr[1:], [42**-0.5, 8**-0.5], 100 * xp.tolerance
    )
    xp.close(anyols.fit_groups(design, target, [0] * 8).coef, [[2, 3]])
    xp.close(anyols.fit_rolling(design, target, 8).coef[-1, :], [2, 3])


@pytest.mark.parametrize("gap", [None, np.ma.masked, pd.NA])
def test_a_long_target_with_a_gap(xp, gap):
    target = {
        None: [*STAMPS.tolist(), None],
        id(np.ma.masked): np.ma.array([*STAMPS, 0], mask=[0] * 8 + [1]),
        id(pd.NA): pd.Series([*STAMPS, None], dtype="Int64"),
    }[gap if gap is None else id(gap)]
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("no float here holds both")
    xp.close(anyols.fit(xp.array(np.resize(X, (9, 2))), target, missing="drop").coef, [2, 3])


def test_long_integers_beside_floats_in_y(once):
    import dask.dataframe as dd
    import polars as pl

    data = pd.DataFrame({"t": STAMPS, "u": y})
    lazy = dd.from_pandas(data.assign(x=X[:, 0] + 0.5, z=X[:, 1], s=START + x.astype(int)), 2)
    decimals = pl.DataFrame({"t": [decimal.Decimal(int(a)) for a in STAMPS], "u": y})
    for design, targets in [
        (X, data),
        (X, pl.from_pandas(data)),
        (X, decimals),
        (lazy[["s", "z"]], lazy[["t", "u"]]),
    ]:
        assert anyols.fit(design, targets).coef == pytest.approx(np.array([[2, 2], [3, 3]]))
    fit = anyols.fit(X, data)
    assert fit.residuals(X, data[["u", "t"]]) == pytest.approx(np.outer(y - 1 - X @ [2, 3], [1, 1]))
    assert fit.evaluate(X, data).r2 == pytest.approx([30 / 31] * 2)


def test_small_integers_with_a_null_stay_exact(once):
    import polars as pl

    years = pl.DataFrame({"year": pl.Series([2001, 2002, None, 2004], dtype=pl.Int16)})
    coef = anyols.fit(years, [1.0, 2, 3, 4], missing="drop").coef
    assert coef.dtype == np.float64
    assert coef == pytest.approx([1], 1e-14)


def test_long_integers_under_a_trace(xp, jax):
    if xp.has_float64:
        pytest.skip("with x64 they fit")
    xp.close(jax.jit(lambda a: anyols.fit(a, np.arange(8) * 10**9).coef)(xp.array(x)), [1e9])
    with pytest.raises(ValueError, match="y holds integers that are too long"):
        jax.jit(lambda a: anyols.fit(a, STAMPS).coef)(xp.array(x))


def test_counts_beyond_32_bits(xp):
    if xp.name == "strict-no_float64":
        pytest.skip("float32 sums cannot weigh them")
    fit = anyols.fit(xp.array(X), xp.array(y), counts=np.full(8, 2**29))
    xp.close(fit.nobs, 2**32)
    xp.close(fit.rank, 3)
    xp.close(fit.summary().stderr[2], (2**32 - 3) ** -0.5)
    xp.close(fit.summary().df, 2**32 - 3)


def test_counts_beyond_64_bits_are_refused():
    acc = anyols.Accumulator().update(X, y, counts=np.full(8, 2**58))
    for call in (
        lambda: anyols.fit(X, y, counts=np.full(8, 2**60)),
        lambda: anyols.fit(X, y, counts=np.full(8, 1e30)),
        lambda: anyols.fit_groups(X, y, [0] * 8, counts=np.full(8, 2**63, np.uint64)),
        lambda: acc.update(X, y, counts=np.full(8, 2**58 + 2**50)),
        lambda: acc.merge(acc).merge(acc),
    ):
        with pytest.raises(ValueError, match="counts add up to more than"):
            call()
    assert acc.fit().nobs > 0
    assert anyols.fit(X, y, counts=[2**62, *[1] * 7], weights=x).nobs == 7


@pytest.mark.parametrize("low", [2**31, 2**53, 2**63 - 1, 2**64 - 2, 2**70])
def test_long_labels_stay_apart(xp, low):
    labels = [low] * 4 + [low + 1] * 4
    fit = anyols.fit_groups(xp.array(x), xp.array(y), labels)
    assert fit.groups.tolist() == [low, low + 1]
    xp.close(fit.predict(xp.array([1.5, 6.5]), member=[low, low + 1]), [4, 14])
    xp.close(anyols.fit(xp.array(x), xp.array(y), cov=anyols.Cluster(labels)).summary().df, 1)


@pytest.mark.parametrize("kind", ["pandas", "index", "arrow", "masked"])
def test_bare_arrays_with_a_gap(kind, once):
    import pyarrow as pa

    import anyols.formula

    def column(values):
        return {
            "pandas": pd.array([*values, None], dtype="Int64"),
            "index": pd.Index([*values, None], dtype="Int64"),
            "arrow": pa.array([*values, None]),
            "masked": np.ma.array([*values, 0], mask=[0] * 8 + [1]),
        }[kind]

    stamps, steps = column(STAMPS.tolist()), np.arange(9.0)
    assert anyols.fit(steps, stamps, missing="drop").coef == pytest.approx([2])
    assert anyols.fit(stamps, [*y, 0], missing="drop").coef == pytest.approx([1])
    assert anyols.formula.fit("t ~ x", {"t": stamps, "x": steps}, missing="drop").coef == pytest.approx([2])
    ids = column([START] * 3 + [START + 1] * 5)
    assert anyols.fit_groups(steps, steps, ids, missing="drop").nobs.tolist() == [3, 5]


def test_labels_of_other_kinds(once):
    import polars as pl

    ids = [START] * 3 + [START + 1] * 4 + [None]
    records = np.rec.fromarrays([[0] * 8, [0, 0, 0, 1, 1, 1, 1, np.nan]])
    for labels in (pd.Categorical(pd.array(ids)), pl.Series(ids, dtype=pl.Int128), records):
        assert anyols.fit_groups(x, y, labels, missing="drop").nobs.tolist() == [3, 4]


def test_estimators_round_no_integers_and_keep_target_names(once):
    from anyols.sklearn import LinearRegression

    design, targets = pd.DataFrame(X, index=range(8, 0, -1)), pd.DataFrame({"t": STAMPS, "y": y})
    for model in (LinearRegression().fit(design, targets), LinearRegression().partial_fit(design, targets)):
        assert model.coef_ == pytest.approx(np.array([[2, 3], [2, 3]]))
        assert model.fit_.summary().to_frame().index.unique("target").tolist() == ["t", "y"]
    rows = [[START + i, float(sign)] for i, sign in enumerate(X[:, 1])]
    assert LinearRegression().fit(rows, pd.Series(STAMPS, dtype="Int64")).coef_ == pytest.approx([2, 3])


def test_windows_over_a_frame_of_long_integers_and_floats(once, monkeypatch):
    monkeypatch.setattr("anyols._tuning.LARGE_FRAME", 0)
    frame = pd.DataFrame({"t": START + 1 + x.astype(np.int64), "z": X[:, 1]})
    for window in (8, None):
        assert anyols.fit_rolling(frame, y, window).coef[-1] == pytest.approx([2, 3])


def test_residuals_of_a_long_target_are_right_or_refused(xp):
    fit = anyols.fit(xp.array(X), STAMPS)
    if xp.has_float64:
        xp.close(fit.residuals(xp.array(X), STAMPS), y - 1 - X @ [2, 3])
    else:
        with pytest.raises(ValueError, match="Subtract an offset"):
            fit.residuals(xp.array(X), STAMPS)
    seconds = STAMPS - START + 2**32
    xp.close(anyols.fit(xp.array(X), seconds).residuals(xp.array(X), seconds), y - 1 - X @ [2, 3], 1e-4)


def test_members_as_a_tuple_of_columns(once):
    columns = np.array(list("aaaabbbb")), np.zeros(8, int)
    assert anyols.fit_groups(x, 2 * x, columns).predict(x, member=columns) == pytest.approx(2 * x)
