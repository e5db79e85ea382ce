"""The data and the values of tests/reference/hypotheses.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import anyols

R = json.loads(Path(__file__).with_name("reference").joinpath("hypotheses.json").read_text())
PRESTIGE, CARS, AIR = (pd.DataFrame(R["data"][name]) for name in ("prestige", "cars", "air"))
OPTIONS = {
    "classical": {},
    "weighted": {"weights": "weight"},
    "known": {"weights": PRESTIGE["weight"] / 100, "cov": "known"},
    "HC3": {"cov": "HC3"},
    "cluster": {"cov": anyols.Cluster("block")},
}


def summary_like_r(formula, kind):
    return anyols.formula.fit(formula, PRESTIGE, **OPTIONS[kind]).summary()


def agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=0)
