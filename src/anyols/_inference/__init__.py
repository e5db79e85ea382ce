"""Inference from a solution: arrays in, arrays out. Everything is written once, from the solve's W.

safe           arithmetic that spoils no gradient
whitened       the rows in the basis where the design is orthonormal, z = a·W, with their residuals
scores         each row's share in the error of the coefficients, and the meat that scores add up to
meats          the meat for independent and for autocorrelated errors
clusters       the meat for clusters
covariances    each kind of covariance, as an object
sandwich       a robust covariance, σ²·W·meat·Wᵀ
variances      the variance of any combination of the parameters
wald           F statistics
anova          the F statistic of a formula's term, of type II
influence      what each row does to the fit
residual_tests tests of the errors' variance, shape and order
leave_one_out  the errors of many ridge penalties
distributions  tail probabilities and quantiles
"""
