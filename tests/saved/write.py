"""Write the files that later releases must open: `python tests/saved/write.py FOLDER`.

Run it once for each new format, into a new folder. The files in a folder are never written again.
"""

import pickle
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import torch

import anyols
import anyols.formula
import anyols.sklearn
import anyols.torch

x = np.arange(8.0)
z = np.array([1.0, -1, -1, 1, 1, -1, -1, 1])
y = np.array([5.0, -1, 1, 11, 11, 9, 11, 17])
X, firm = np.column_stack([x, z]), [0, 0, 0, 1, 1, 2, 2, 2]
gaps = np.column_stack([y, np.where(x == 7, np.nan, y)])
data = pd.DataFrame({"y": y, "x": x, "z": z, "g": list("abcabcab"), "firm": firm, "a b": z > 0})
data["t"] = pd.Timestamp("2027-01-30") + pd.to_timedelta(x, "D")


def streamed(design, dtype=float):
    """Enough rows for a running Gram matrix, after a chunk that is kept as it is."""
    acc = anyols.Accumulator().update(design.astype(dtype), y.astype(dtype))
    return acc.update(np.tile(design, (199, 1)).astype(dtype), np.tile(y, 199).astype(dtype))


def with_files():
    return {
        "robust": anyols.fit(x, y, cov=anyols.Cluster(firm)),
        "hc3": anyols.fit(data[["x", "z"]], y, weights=1 + x, cov="HC3"),
        "dependent": anyols.fit(np.column_stack([x, x + 2, z]), gaps, missing="drop", cov=anyols.HAC(2)),
        "ridge": anyols.fit(X, y, ridge=8.0),
        "wide": anyols.fit(np.eye(2, 3), [1.0, 3]),
        "grouped": anyols.fit_groups(x, y, list("aaaabbbb")),
        "rolling": anyols.fit_rolling(x, y, 4),
        "accumulator": streamed(X),
        "correlated": streamed(np.column_stack([x, x + z / 8])),
        "float32": streamed(X, "float32"),
        "gaps": anyols.Accumulator().update(X, gaps, missing="drop"),
        "empty": anyols.Accumulator(intercept=False, batch_shape=2),
        "absorbed": anyols.fit(x, y, absorb=data[["firm", "g"]], cov=anyols.Cluster(firm)),
        "windows": anyols.fit_rolling(data.x, data.y, "3D", groups=list("aaaabbbb"), times=data.t),
        "faded": anyols.fit_rolling(x, y, halflife=2),
    }


def pickles_only():
    fit = anyols.fit(X, y)
    formulas = [
        "y ~ x + z",
        "y ~ g - 1",
        "np.exp(y / 8) ~ center(x) + C(firm, contr.sum)",
        "y ~ poly(x, 2) + scale(z):g",
        "y ~ bs(x, df=3) + `a b`",
        "y ~ t + I(z > 0)",
        "y ~ C(t.dt.month) + np.sqrt(x)",
        "y ~ x + z | firm",
    ]
    return {
        "formula": {formula: anyols.formula.fit(formula, data) for formula in formulas},
        "estimator": {
            "fitted": anyols.sklearn.LinearRegression().fit(data[["x", "z"]], y),
            "partial": anyols.sklearn.Ridge(8.0).partial_fit(X[:5], y[:5]),
        },
        "results": {
            "pairs": anyols.fit_groups(x, y, [("a", 1)] * 4 + [("b", 2)] * 4),
            "summary": anyols.fit(x, y, cov=anyols.Cluster(firm)).summary(),
            "contrast": fit.summary().contrast([0, -1, 1]),
            "test": fit.summary().test([[0, 1, 0], [0, 0, 1]], 2),
            "evaluation": fit.evaluate(X, y),
            "influence": anyols.influence(fit, X, y),
            "search": anyols.ridge_cv(X, y, [8.0]),
            "options": [anyols.Cluster(firm), anyols.HAC(2), anyols.RankWarning, anyols.InferenceWarning],
        },
        "torch": {
            "fit": anyols.fit(torch.tensor(X), torch.tensor(y)),
            "accumulator": anyols.Accumulator().update(torch.tensor(X[:5]), torch.tensor(y[:5])),
            "head": anyols.torch.RidgeHead(8.0),
        },
        "jax": {"fit": anyols.fit(jnp.asarray(X), jnp.asarray(y))},
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, value in (files := with_files()).items():
        value.save(folder / f"{name}.npz")
    for name, value in (files | pickles_only()).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
