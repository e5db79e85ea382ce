"""A difference in differences, with its effect in each year drawn to event_study.png.

The panel is simulated. Half of 400 towns get a new road in 2016, which raises their employment by 0.1 a year
for three years. Those towns were larger to begin with, and all towns share a trend. So comparing towns, or
comparing years, gives the wrong answer. Absorbing both gives the right one.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import anyols

rng = np.random.default_rng(0)
town, year = (a.ravel() for a in np.meshgrid(np.arange(400), np.arange(2011, 2022), indexing="ij"))
treated = town < 200
effect = treated * 0.1 * np.clip(year - 2015, 0, 3)
noise = 0.1 * rng.normal(size=(400, 11)).cumsum(axis=1).ravel()  # it persists, so errors are clustered
employment = treated + rng.normal(size=400)[town] + 0.05 * (year - 2011) + effect + noise
towns = pd.DataFrame({"town": town, "year": year, "employment": employment, "road": treated & (year >= 2016)})
by_town = anyols.Cluster("town")

fits = {
    "Pooled": anyols.formula.fit("employment ~ road", towns, cov=by_town),
    "By town": anyols.formula.fit("employment ~ road | town", towns, cov=by_town),
    "By town and year": anyols.formula.fit("employment ~ road | town + year", towns, cov=by_town),
}
print(anyols.compare(fits))
print(f"\nThe true mean effect is {effect[towns.road].mean():.3f}")

# One dummy for each year since the road. The year before it is the reference, and so are the other towns.
towns["since"] = np.where(treated, year - 2016, -1)
study = anyols.formula.fit("employment ~ C(since, Treatment(-1)) | town + year", towns, cov=by_town)
figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
anyols.plot.coefficients(study, "since", times="levels", reference=-1, ax=ax)
ax.set(title="Employment around the opening of a road", xlabel="Years since the road", ylabel="Effect")
figure.savefig("event_study.png", dpi=120)
print("The plot is in event_study.png")
