"""Unmix spectra: how much of each material is in each pixel of an image?

A pixel's spectrum is a sum of the materials' own, in amounts that cannot be negative. The data is simulated.
"""

import numpy as np

import anyols

rng = np.random.default_rng(0)
BANDS, MATERIALS, PIXELS = 120, 6, 100_000

# Broad peaks that overlap, so the materials are hard to tell apart.
wavelengths = np.linspace(0, 1, BANDS)[:, None]
materials = np.exp(-(((wavelengths - np.linspace(0.2, 0.8, MATERIALS)) / 0.2) ** 2))
abundances = rng.random((MATERIALS, PIXELS)) * (rng.random((MATERIALS, PIXELS)) < 0.4)
spectra = materials @ abundances + 0.05 * rng.standard_normal((BANDS, PIXELS))

for nonnegative in (False, True):
    found = anyols.fit(materials, spectra, intercept=False, nonnegative=nonnegative).coef
    error = np.sqrt(np.mean((found - abundances) ** 2))
    negative, zero = np.mean(found < 0), np.mean(found == 0)
    print(f"{nonnegative=!s:5}  error {error:.3f}, {negative:.0%} negative, {zero:.0%} zero")
