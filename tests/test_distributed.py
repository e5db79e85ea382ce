"""Dask and torch.distributed, on real processes."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest

import anyols
import exact
from designs import X, columns, conditioned, y


@pytest.fixture
def da(once):
    import dask.array

    return dask.array


@pytest.fixture
def client(da):
    from distributed import Client, LocalCluster

    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with LocalCluster(silence_logs=50, **options) as cluster, Client(cluster) as client:
        yield client


def panel(n=3000):
    rng = np.random.default_rng(0)
    design = conditioned(rng, n, 4, 1e7) + 100
    return design, design @ [1, 2, 3, 4] + rng.standard_normal(n) * 1e-3, rng.integers(0, 40, (2, n))


def assert_same(fit, expected, tolerance=1e-6):
    for name in ("estimate", "stderr", "df", "r2"):
        found, wanted = (getattr(a.summary(), name) for a in (fit, expected))
        assert isinstance(found, (np.ndarray, np.generic))
        np.testing.assert_allclose(found, wanted, rtol=tolerance)


def test_any_chunking(da):
    design, target, _ = panel()
    for rows, others in [((500, 2), 700), (((0, 1, 2999, 0), 4), -1), ((-1, 1), 100), (None, 1000)]:
        given = design if rows is None else da.from_array(design, rows)
        fit = anyols.fit(given, da.from_array(target, others))
        assert max(exact.shortfall(fit.coef, fit.rss, design, target)) < 1


def test_unknown_chunk_sizes(da):
    import dask.dataframe as dd
    import pandas as pd

    design, target, _ = panel()
    frame = dd.from_pandas(pd.DataFrame(columns(design, target), columns=list("abcdy")), npartitions=7)
    kept, frame = design[:, 0] > 99.5, frame[frame.a > 99.5]
    expected, rows = anyols.fit(design[kept], target[kept]), frame[list("abcd")].values
    for given in (frame.y.values, frame.y, target[kept], da.from_array(target[kept], -(-kept.sum() // 7))):
        assert_same(anyols.fit(rows, given), expected)
    named = anyols.fit(frame[list("abcd")].astype({"b": "Float64"}), frame.y)
    assert_same(named, expected)
    assert named.feature_names == tuple("abcd")
    for unpaired in (frame.y.compute(), frame.y.map_partitions(lambda part: part[::-1])):
        with pytest.raises(ValueError, match="same index"):
            anyols.fit(frame[list("abcd")], unpaired)
    with pytest.raises(TypeError, match="compute"):
        named.predict(frame)
    with pytest.raises(TypeError, match="column 'c' holds text"):
        anyols.fit(frame.astype({"c": "string"}), frame.y)


def test_options_and_covariances(da):
    design, target, (firms, years) = panel()
    design[5, 3], targets = 1e3, columns(target, np.where(firms == 3, np.nan, target))  # high leverage
    names = np.array([None if year == 0 else f"y{year}" for year in years], dtype=object)
    options = dict(weights=(firms != 7) * (years + 1.0), counts=years % 3, missing="drop")
    lazy = [da.from_array(a, {0: 400}) for a in (design, targets, firms, names)]
    for cov, own in [("HC3", "HC3"), (anyols.Cluster(*lazy[2:]), anyols.Cluster(firms, names))]:
        assert_same(
            anyols.fit(*lazy[:2], cov=cov, **options), anyols.fit(design, targets, cov=own, **options)
        )
    assert_same(*(anyols.fit(a, target, cov=anyols.Cluster(firms)) for a in (lazy[0], design)))
    assert anyols.fit(da.from_array(X, 3), y, ridge=8).coef == pytest.approx([1.68, 1.5])


def test_refusals(da):
    design, target = da.from_array(X, 3), da.from_array(y, 3)
    for message, arrays, options in [
        ("HAC", (design, target), {"cov": anyols.HAC(1)}),
        ("progress", (design, target), {"progress": True}),
        ("batches", (design[None], target), {}),
        ("8 rows, but y has 7", (design, target[:7]), {}),
        ("block 1.*NaN.* row 2", (design, da.where(target == 9, np.nan, target)), {}),
        ("at least 2 clusters", (design, target), {"cov": anyols.Cluster(0 * target)}),
        ("no rows", (design[:0], target[:0]), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            anyols.fit(*arrays, **options)


def test_a_cluster_that_loses_a_worker(da, client, tmp_path):
    design, target, (firms, _) = panel()
    expected, mark = anyols.fit(design, target, cov=anyols.Cluster(firms)), tmp_path / "died"
    lazy = [da.from_array(a, {0: 100}) for a in (design, target, firms)]
    assert_same(anyols.fit(*lazy[:2], cov=anyols.Cluster(lazy[2])), expected)

    def die_once(block, block_id=None):
        if block_id == (17, 0) and not mark.exists():
            mark.touch()
            os._exit(1)
        return block

    fatal = lazy[0].map_blocks(die_once, meta=design[:0])
    assert_same(anyols.fit(fatal, lazy[1], cov=anyols.Cluster(lazy[2])), expected)
    assert mark.exists()


RANK = """
    import sys, numpy as np, torch, anyols, anyols.torch
    rank, folder = int(sys.argv[1]), sys.argv[2]
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    X, y = (torch.from_numpy(np.load(f"{folder}/{name}.npy")) for name in "Xy")
    alone = anyols.Accumulator().update(X, y) if rank else anyols.Accumulator()
    shared = anyols.Accumulator().update(X[rank::2], y[rank::2])
    fits = [anyols.torch.all_merge(acc).fit() for acc in (alone, shared)]
    assert shared.fit().nobs == len(y) // 2
    np.save(f"{folder}/{rank}.npy", torch.stack([torch.cat([fit.coef, fit.rss[None]]) for fit in fits]))
    try:
        anyols.torch.all_merge(anyols.Accumulator().update(X[:, rank:], y))
    except ValueError as error:
        print(error)
    torch.distributed.destroy_process_group()
"""


def test_all_merge(xp, torch, tmp_path):
    if xp.name != "torch":
        pytest.skip("the ranks are processes of their own")
    design, target, _ = panel()
    np.save(tmp_path / "X.npy", design)
    np.save(tmp_path / "y.npy", target)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-c", textwrap.dedent(RANK)]
    ranks = [subprocess.Popen([*command, rank, tmp_path], stdout=-1, env=environment) for rank in "01"]
    try:
        assert all(b"3 columns" in rank.communicate(timeout=120)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in "01")
    assert first.tobytes() == second.tobytes()
    assert all(max(exact.shortfall(row[:-1], row[-1], design, target)) < 1 for row in first)


def test_target_names_are_kept(da):
    import dask.dataframe as dd

    data = pd.DataFrame({"x": np.arange(20.0)}).eval("u = 2 * x").eval("v = 100 - x")
    lazy = dd.from_pandas(data, 2)
    for design, targets in [
        (lazy[["x"]], lazy[["u", "v"]]),
        (da.from_array(data[["x"]].to_numpy(), 10), data[["u", "v"]]),
    ]:
        assert anyols.fit(design, targets).evaluate(data[["x"]], data[["v", "u"]]).r2 == pytest.approx([1, 1])


def test_an_xarray_is_read_as_its_array(da):
    import xarray as xr

    for design in (xr.DataArray(X), xr.DataArray(X).chunk(3)):
        fit = anyols.fit(
            design,
            xr.DataArray(y),
            weights=xr.DataArray(np.ones(8)),
            cov=anyols.Cluster(xr.DataArray(X[:, 1])),
        )
        assert fit.predict(xr.DataArray([[10, 1]])) == pytest.approx([24])
