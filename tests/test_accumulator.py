"""Streaming: any split, order and merge tree gives the one-shot answer."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import anyols
import exact
from designs import X, awkward, columns, conditioned, x, y, z


def streamed(xp, design, target, cuts, rng=None, dtype=None, weights=None, **options):
    """With `rng`, the chunks come in a random order, and go through a random merge tree."""
    spans = np.split(np.arange(len(design)), cuts)
    parts = [anyols.Accumulator(**options) for _ in range(1 if rng is None else rng.integers(1, 5))]
    for i in range(len(spans)) if rng is None else rng.permutation(len(spans)):
        rows, part = spans[i], parts[0 if rng is None else rng.integers(len(parts))]
        given = None if weights is None else weights[rows]
        part.update(xp.array(design[rows], dtype), xp.array(target[rows], dtype), weights=given)
    while len(parts) > 1:
        other = parts.pop(rng.integers(len(parts)))
        parts[rng.integers(len(parts))].merge(other)
    return parts[0]


@pytest.mark.parametrize("seed", range(3))
def test_timestamps_in_small_chunks(xp, seed):
    xp.need_float64()
    fit = streamed(xp, columns(x + 1.7e9, z), y, [1, 1, 4], np.random.default_rng(seed)).fit()
    xp.close(fit.coef, [2, 3])
    xp.close(fit.intercept, -3399999999)
    xp.close(fit.summary().stderr[1:], [0.1951800146, 0.4472135955], 1e-9)
    xp.close(fit.predict(xp.array([[1.7e9 + 1, 1]])), [6])
    assert [xp.host(a) for a in (fit.nobs, fit.rank, fit.df_resid)] == [8, 3, 5]


def test_the_accuracy_promise(xp, dtype):
    rng = np.random.default_rng(5)
    for _ in range(40 if xp.name == "numpy" else 3):
        n, p = rng.choice([60, 900, 4000]), rng.integers(3, 8)
        kappa = rng.choice([1, 30, 1e4, 1e7] if dtype == "float64" else [1, 30, 300])
        design, target = awkward(rng, n, p, kappa, dtype)
        weights = rng.choice([0, 0.5, 3], n) if kappa > 30 and rng.random() < 0.3 else None
        if weights is not None:
            weights[np.abs(design - np.median(design, axis=0)).argmax(axis=0)] = 1  # keep a lone dummy
        cuts = np.sort(rng.integers(0, n, rng.choice([1, 5, 40])))
        fit = streamed(xp, design, target, cuts, rng, dtype, weights).fit()
        assert xp.host(fit.coef).dtype == dtype
        assert max(exact.shortfall(xp.host(fit.coef), xp.host(fit.rss), design, target, weights)) < 1


def test_many_merges_do_not_add_up_their_errors():
    rng = np.random.default_rng(0)
    design = conditioned(rng, 6000, 3, 1e7) + 10
    target = design @ [1, 2, 3] + 1e-9 * rng.standard_normal(6000)
    acc = anyols.Accumulator()
    for row in range(6000):
        acc.update(design[row : row + 1], target[row : row + 1])
    assert max(exact.shortfall(acc.fit().coef, acc.fit().rss, design, target)) < 1
    assert len(pickle.dumps(acc)) < 30_000


def test_columns_that_are_constant_in_a_chunk_and_dependent_overall(xp, dtype):
    groups = np.repeat(np.arange(3), 800)
    design = columns(np.tile(x, 300), np.eye(3)[groups], np.full(2400, 0.1))
    target = np.tile(y, 300) + 3 * groups
    with pytest.warns(anyols.RankWarning, match="x1, x2, x3, x4"):
        fit = streamed(xp, design, target, [800, 1600, 2000], dtype=dtype).fit()
    tolerance = 1e-11 if dtype == "float64" else 2e-5
    xp.close(fit.coef, [2, -3, 0, 3, 0], tolerance)
    xp.close(fit.rss, 300 * 80, tolerance)
    xp.close(fit.summary().contrast({"x3": 1, "x1": -1}).stderr, np.sqrt(24_000 / 2396 / 400), 10 * tolerance)


def test_a_level_that_jumps_between_float32_chunks(xp):
    design = np.tile(X, (400, 1)) + np.repeat([[0, 0], [1e6, 0]], 1600, axis=0)
    target = np.tile(y, 400) + np.repeat([0, 2e6], 1600)
    fit = streamed(xp, design, target, [800, 1600, 2400], dtype="float32").fit()
    assert max(exact.shortfall(xp.host(fit.coef), xp.host(fit.rss), np.float32(design), target)) < 1


def test_half_precision_activations(xp, torch):
    design = xp.array(np.tile(X, (200, 1))).bfloat16().requires_grad_()
    acc = anyols.Accumulator()
    with torch.autocast("cpu"):
        for rows in (design, design.half()[:8]):
            acc.update(rows, np.tile(y, 200)[: len(rows)].tolist())
        coef = acc.fit().coef
    assert (coef.dtype, coef.requires_grad) == (torch.float32, False)
    xp.close(coef, [2, 3], 1e-6 if xp.has_float64 else xp.tolerance)


@pytest.mark.parametrize("repeats", [1, 200])
def test_options_targets_and_batches(xp, repeats):
    design = np.tile(np.stack([X, 2 * X]), (repeats, 1))
    targets, counts = np.tile(columns(y, -y), (1, repeats, 1)), np.tile([1, 2, 1, 3, 1, 1, 2, 0], repeats)
    gapped = targets.copy()
    gapped[0, 3, 1] = np.nan
    acc = anyols.Accumulator(batch_shape=(2,))
    for part in (targets, gapped, targets):
        acc.update(xp.array(design), xp.array(part), weights=counts + 1.0, counts=counts, missing="drop")
    whole = np.tile(design, (3, 1)), np.concatenate([targets, gapped, targets], axis=1)
    options = dict(weights=np.tile(counts + 1.0, 3), counts=np.tile(counts, 3), missing="drop")
    summary, expected = acc.fit().summary(), anyols.fit(*whole, **options).summary()
    for name in ("estimate", "stderr", "df", "r2", "loglik"):
        xp.close(getattr(summary, name), getattr(expected, name), 100 * xp.tolerance)
    xp.close(acc.fit(ridge=[1, 9]).coef, anyols.fit(*whole, ridge=[1, 9], **options).coef, 100 * xp.tolerance)


def test_without_an_intercept(xp):
    fit = streamed(xp, np.tile(x, 400), np.tile(y, 400), [3, 2000], intercept=False).fit()
    xp.close(fit.coef, [308 / 140])
    xp.close(fit.r2, 308**2 / 140 / 760)


def test_fewer_rows_than_columns(xp):
    acc = anyols.Accumulator()
    acc.update(xp.array([[1.0, 0, 0]]), [1], counts=[2]).update(xp.array([[0.0, 1, 0]]), [3], counts=[2])
    with pytest.warns(anyols.RankWarning):
        fit = acc.fit()
    xp.close(fit.coef, [-1, 1, 0])
    xp.close(fit.summary().contrast([1, 1, 0, 0]).stderr, 0)


def test_long_integers():
    acc = anyols.Accumulator()
    for rows in (slice(3), slice(3, 8)):
        acc.update(columns(x.astype(int) + 2**60, z.astype(int))[rows], y[rows])
    assert acc.fit().coef == pytest.approx([2, 3], 1e-12)


def test_chunks_are_not_kept(xp):
    design, acc = X.copy(), anyols.Accumulator(intercept=False).update(xp.array(X[:0]), xp.array(y[:0]))
    acc.update(design, y)
    design[:] = 0
    twin = copy.deepcopy(acc)
    assert np.asarray(acc.merge(acc).fit().nobs.tolist()) == 16
    assert twin.fit().coef == pytest.approx([2.2, 3])


@pytest.mark.parametrize("repeats", [1, 200])
def test_a_refused_chunk_changes_nothing(xp, dtype, repeats):
    design, target = np.tile(X, (repeats, 1)), np.tile(y, repeats)
    acc = anyols.Accumulator().update(xp.array(design, dtype), xp.array(target, dtype))
    spoiled = np.where(design == 3, np.nan, design)
    for message, arrays, options in [
        ("NaN.* row 3, column 0", (spoiled, target), {}),
        ("negative", (design, target), {"weights": -target}),
        ("1 columns", (design[:, :1], target), {}),
        ("target axis", (design, target[:, None]), {}),
        (r"X.reshape\(-1, 2\)", (design[None], target[None]), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            acc.update(*(xp.array(a, dtype) for a in arrays), **options)
    assert xp.host(acc.fit().nobs) == 8 * repeats
    xp.close(acc.fit().coef, [2, 3], 1e-5)


def test_bad_uses():
    with pytest.raises(ValueError, match="no rows"):
        anyols.Accumulator().fit()
    with pytest.raises(ValueError, match="no rows"):
        anyols.Accumulator().update(X, y, weights=0 * y).fit()
    with pytest.raises(ValueError, match="intercept=False"):
        anyols.Accumulator().merge(anyols.Accumulator(intercept=False))
    with pytest.raises(TypeError, match="Accumulator"):
        anyols.Accumulator().merge(anyols.fit(X, y))
    with pytest.raises(ValueError, match="ridge"):
        anyols.Accumulator().update(X, y).fit(ridge=1).summary()


def test_a_memory_mapped_file_with_a_bar(tmp_path, capsys):
    data = np.memmap(tmp_path / "rows", "float64", "w+", shape=(2_000_000, 8))
    data[:] = np.tile(np.random.default_rng(0).standard_normal((1000, 8)), (2000, 1))
    anyols.fit(X, y, progress=True)  # so that the imports are not counted
    tracemalloc.start()
    fit = anyols.fit(data[:, 1:], data[:, 0], cov="HC1", progress=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4
    assert fit.coef == pytest.approx(anyols.fit(data[:1000, 1:], data[:1000, 0]).coef, 1e-9)
    assert "2.00M/2.00M" in capsys.readouterr().err


@pytest.mark.parametrize("kappa", [1e4, 1e7, 1e9])
def test_ill_conditioned_chunks_with_a_constant_column(kappa):
    rng = np.random.default_rng(0)
    design = columns(np.arange(2000) > 1800, conditioned(rng, 2000, 4, kappa))
    target, acc = design.sum(axis=1) + rng.standard_normal(2000) / kappa, anyols.Accumulator()
    for start in range(0, 2000, 500):
        acc.update(design[start : start + 500], target[start : start + 500])
    assert max(exact.shortfall(acc.fit().coef, acc.fit().rss, design, target)) < 1


def test_a_narrower_chunk_does_not_coarsen_the_rest():
    acc = anyols.Accumulator().update(columns(x + 2**30, z), y)
    assert acc.update(np.float32([[2**30, 1]]), [4]).fit().coef == pytest.approx([2, 3], 1e-12)


@pytest.mark.parametrize("gap", [1e-6, 1e-10, 1e-13])
def test_a_stretch_far_worse_conditioned_than_the_whole(xp, gap):
    xp.need_float64()
    rng = np.random.default_rng(2)
    design = rng.standard_normal((3000, 3))
    design[:1500, 1] = design[:1500, 0] + gap * design[:1500, 1]
    target = design @ [1, 2, 3] + rng.standard_normal(3000)
    fit = streamed(xp, design, target, [700, 1500]).fit()
    assert max(exact.shortfall(xp.host(fit.coef), xp.host(fit.rss), design, target)) < 1
    fit = anyols.fit_rolling(xp.array(design), xp.array(target), None, min_rows=2999)
    assert max(exact.shortfall(xp.host(fit.coef)[-1], xp.host(fit.rss)[-1], design, target)) < 1


def test_a_long_stream_keeps_its_dependence():
    rng, acc = np.random.default_rng(0), anyols.Accumulator()
    for _ in range(1500):
        values = rng.standard_normal((50, 2))
        acc.update(columns(values[:, 0], np.eye(3)[rng.integers(3, size=50)]), values[:, 1])
    with pytest.warns(anyols.RankWarning):
        assert acc.fit().rank == 4


@pytest.mark.parametrize("order", ["first", "last", "merged in", "merged into", "saved"])
@pytest.mark.parametrize("ridge", [0, 1e-3])
def test_one_float32_row_costs_no_float64_column(xp, order, ridge):
    xp.need_float64()
    t = 1.7e9 + np.arange(600.0)  # float32 holds the first, and would round the rest to a few values
    one, rest = (xp.array(t[:1], "float32"), [0.0]), (xp.array(t[1:]), xp.array(2 * (t[1:] - t[0])))
    narrow, wide = anyols.Accumulator().update(*one), anyols.Accumulator().update(*rest)
    acc = {
        "first": lambda: narrow.update(*rest),
        "last": lambda: wide.update(*one),
        "merged in": lambda: wide.merge(narrow),
        "merged into": lambda: narrow.merge(wide),
        "saved": lambda: copy.deepcopy(narrow).update(*rest),
    }[order]()
    xp.close(acc.fit(ridge).coef, [2], 1e-10)


def test_a_float64_row_does_not_pass_off_float32_sums_as_exact():
    rng = np.random.default_rng(0)
    design = np.eye(3)[rng.integers(3, size=4000)]
    target = design @ [1.0, 2, 6] + rng.integers(-1, 2, 4000)
    acc = (
        anyols.Accumulator()
        .update(design[1:].astype("f4"), target[1:].astype("f4"))
        .update(design[:1], target[:1])
    )
    for same in (acc, pickle.loads(pickle.dumps(acc))):
        with pytest.warns(anyols.RankWarning):
            assert same.fit().coef == pytest.approx(exact.solve(design, target).coef, abs=1e-5)
