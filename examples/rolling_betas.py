"""Follow the market betas of four stocks through time, and draw them to rolling_betas.png.

The returns are simulated, so each true beta is known. They come as a long table, with one row for each stock
and day on which it traded. One call fits the last 180 days before every row.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import anyols

dates = pd.bdate_range("2016-01-01", "2023-12-31")
years = (dates - dates[0]).days.to_numpy() / 365.25
rng = np.random.default_rng(0)
market = rng.normal(0.0003, 0.01, len(dates))

stocks = {  # each one's true beta, and the days on which it traded
    "Steady, halted for most of 2019": (0.7 + 0 * years, (years < 3) | (years > 3.8)),
    "Rising, listed in 2018": (0.5 + years / 7, years > 2),
    "Jump in 2020": (np.where(years < 4, 1.6, 0.8), years >= 0),
    "Cyclical, a third of the days missing": (
        1.1 + 0.5 * np.sin(1.25 * years),
        rng.random(len(dates)) > 1 / 3,
    ),
}
table = pd.concat(
    pd.DataFrame({"stock": name, "date": dates, "market": market, "true_beta": beta})[traded]
    for name, (beta, traded) in stocks.items()
).sort_values("date", ignore_index=True)
table["gain"] = table["true_beta"] * table["market"] + rng.normal(0, 0.01, len(table))

fit = anyols.formula.fit_rolling("gain ~ market", table, "180D", groups="stock", times="date", min_rows=60)
betas = fit.summary().to_frame().xs("market", level="parameter")  # indexed by stock and date
print(betas.groupby("group").last()[["estimate", "lower", "upper"]].round(2))

figure, panels = plt.subplots(2, 2, figsize=(10, 6), sharex=True, sharey=True, layout="constrained")
for (name, (true_beta, _)), ax in zip(stocks.items(), panels.flat, strict=True):
    own = betas.xs(name, level="group")
    ax.plot(own.estimate, linewidth=1.2, label="Beta over the last 180 days")
    ax.fill_between(own.index, own.lower, own.upper, color="C0", alpha=0.25, lw=0, label="95% interval")
    ax.plot(dates, true_beta, "k--", linewidth=1, label="True beta on the day")
    ax.set(title=name, ylabel="Market beta")
    ax.label_outer()
panels[0, 0].legend(loc="upper left", frameon=False)
figure.suptitle("Rolling market betas of four simulated stocks")
figure.savefig("rolling_betas.png", dpi=120)
print("The plots are in rolling_betas.png")
