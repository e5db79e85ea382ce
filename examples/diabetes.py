"""Predict the progress of diabetes from body mass index, and draw the fits to diabetes.png.

The data are from Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004).
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import anyols

X, y = load_diabetes(return_X_y=True)
bmi = X[:, 2]


def report(title, fit, scores):
    print(title)
    print("  coef     ", *(f"{slope:.12g}" for slope in fit.coef))
    print(f"  intercept {fit.intercept:.12g}\n  MSE       {scores.mse:.12g}\n  R2        {scores.r2:.12g}")


def draw(ax, title, fit, rows):
    ends = np.array([bmi[rows].min(), bmi[rows].max()])
    ax.scatter(bmi[rows], y[rows], s=14, alpha=0.6)
    ax.plot(ends, fit.predict(ends), color="C3")
    ax.set(title=title, xlabel="Body mass index (centred and scaled)")


whole = anyols.fit(bmi, y)
report("bmi, all 442 rows", whole, whole)

three = anyols.fit(X[:, [2, 5, 6]], y)
report("bmi, s2 and s3, all 442 rows", three, three)

train, test = slice(-20), slice(-20, None)
trained = anyols.fit(bmi[train], y[train])
report("bmi, trained on 422 rows and evaluated on the last 20", trained, trained.evaluate(bmi[test], y[test]))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
draw(left, "All rows", whole, slice(None))
draw(right, "The 20 held-out rows", trained, test)
left.set_ylabel("Disease progression after one year")
figure.savefig("diabetes.png", dpi=120)
print("The plots are in diabetes.png")
