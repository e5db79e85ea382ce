"""Fits from parts that merge. Each ends in the one solve.

digest    a few weighted rows that stand in for many
gram_sum  a running Gram matrix, for as long as that loses nothing
stream    the state of a stream, made of those two
steady    decaying weights, and the columns that only faint rows decide
ranges    the digest of any range of rows
plans     windows in cells that share their work
windows   the moments of moving windows, without subtraction
rolling   a fit for each window
"""
