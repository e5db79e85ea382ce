"""A backend's small matrices and their factorisations, in plain Array API."""

from typing import Any

import numpy as np

from anyols._backend.arithmetic import Arithmetic
from anyols._backend.types import Array, Operand


class Matrices(Arithmetic):
    def cholesky(self, matrices: Array) -> Array:
        """Upper Cholesky factors, with NaN in those of the matrices that are not positive definite."""
        try:
            return self.xp.linalg.cholesky(matrices).mT
        except np.linalg.LinAlgError:  # it does not say for which
            return self.cholesky_by_rows(matrices)

    def cholesky_by_rows(self, matrices: Array) -> Array:
        upper = self.xp.zeros_like(matrices)
        for i in range(matrices.shape[-1]):
            place = (..., slice(i, i + 1), slice(i, None))
            row = matrices[place]
            if i:
                row = row - self.times(upper[..., :i, i : i + 1].mT, upper[..., :i, i:])
            upper = self.assign(upper, place, row / self.xp.sqrt(row[..., :1]))
        return upper

    def triangulate(self, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """By Householder's a = Q·R: R, Qᵀb, and the norms of what is left of b."""
        basis, upper = self.qr(a)
        rotated = basis.mT @ b
        return upper, rotated, self.norms(b - basis @ rotated)

    def qr(self, a: Array) -> tuple[Array, Array]:
        basis, upper = self.decomposed("qr", a)
        return basis, upper

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        """The thin one."""
        left, singular, right = self.decomposed("svd", a, full_matrices=False)
        return left, singular, right

    def decomposed(self, name: str, a: Array, **options: bool) -> Any:
        """`linalg.qr`, `svd`, `svdvals`, `eigh` or `eigvalsh`, which some devices lack or do one by one."""
        return getattr(self.xp.linalg, name)(a, **options)

    def norms(self, a: Array) -> Array:
        """Each column's norm, as a row, without overflow or underflow."""
        size = self.xp.sum(self.xp.abs(a), axis=-2, keepdims=True)
        return size * self.xp.sqrt(self.squares(a / self.xp.where(size > 0, size, 1.0)))

    def as_stack(self, matrices: Array) -> Array:
        """Many tiny matrices, in the memory layout that is fastest for them."""
        return matrices

    def times(self, a: Array, b: Array) -> Array:
        """a @ b, where they may be many tiny matrices."""
        return a @ b

    def rows_times(self, a: Array, b: Array) -> Array:
        """a @ b, for a block of rows and a small matrix."""
        return a @ b

    def invert_upper(self, upper: Array) -> Array:
        return self.xp.linalg.inv(upper)  # LU never pivots here, so this is back substitution

    def add_diagonal(self, matrices: Array, values: Operand) -> Array:
        """Add a number or a row of values to the diagonal. The matrices may be overwritten."""
        return matrices + self.eye(matrices.shape[-1]) * values
