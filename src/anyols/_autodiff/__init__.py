"""Derivatives of a fit. The solve itself runs on plain values, out of sight of autodiff and compilers.

opaque    run a function of real values as one operation, whose results follow a record's schema
implicit  first and second derivatives of a solution, for any mode of autodiff
backward  the same first derivatives, faster, for a plain backward pass
tracking  give a solution those derivatives
"""
