"""A block of rows, [1 | X | y], and its products. The design A is [1 | X]; the ones may be absent."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anyols._backend.types import Array

if TYPE_CHECKING:
    from anyols._backend.arithmetic import Arithmetic


class Panel:
    """Keeps the three parts apart, so that the widest is never copied again."""

    def __init__(self, backend: Arithmetic, ones: Array, X: Array, y: Array) -> None:
        self.backend, self.ones, self.X, self.y = backend, ones, X, y

    def design(self) -> Array:
        return self.backend.join(self.ones, self.X, axis=-1)

    def subtract(self, coef: Array) -> None:
        """Replace y by y − A·coef."""
        lead = self.ones.shape[-1]
        self.y = self.y - self.X @ coef[..., lead:, :]
        if lead:
            self.y = self.y - self.ones * coef[..., :1, :]

    def products(self, gram: bool) -> tuple[Array | None, Array, Array]:
        """AᵀA if `gram`, Aᵀy and y's squares. The first two can be added up, and then need `arrange`."""
        backend, ones, X, y = self.backend, self.ones, self.X, self.y
        if not ones.shape[-1] or y.shape[-1] >= X.shape[-1]:
            A = self.design()
            return backend.cross(A, A) if gram else None, backend.cross(A, y), backend.squares(y)
        # The ones ride along with y, so that X is read once for both.
        side = backend.join(ones, y, axis=-1) if gram else y
        edge = backend.join(backend.cross(ones, side), backend.cross(X, side), axis=-2)
        return backend.cross(X, X) if gram else None, edge, backend.squares(y)


class JoinedPanel(Panel):
    """The three parts in one array, so that one product gives everything."""

    def __init__(self, backend: Arithmetic, whole: Array, lead: int, m: int) -> None:
        self.backend, self.whole, self.A = backend, whole, whole[..., :m]
        self.ones, self.X, self.y = whole[..., :lead], whole[..., lead:m], whole[..., m:]

    def design(self) -> Array:
        return self.A

    def subtract(self, coef: Array) -> None:
        self.y -= self.A @ coef

    def products(self, gram: bool) -> tuple[Array | None, Array, Array]:
        backend, m = self.backend, self.A.shape[-1]
        if not gram:
            return None, backend.cross(self.A, self.y), backend.squares(self.y)
        if backend.waits:  # a device reads the panel once for this
            every = backend.cross(self.whole, self.whole)
            return (
                every[..., :m, :m],
                every[..., :m, m:],
                backend.xp.linalg.diagonal(every[..., m:, m:])[..., None, :],
            )
        both = backend.cross(self.A, self.whole)
        return both[..., :m], both[..., m:], backend.squares(self.y)


def arrange(backend: Arithmetic, square: Array, edge: Array) -> tuple[Array, Array]:
    """AᵀA and Aᵀy, from those or from XᵀX and Aᵀ[1 | y]."""
    if square.shape[-1] == edge.shape[-2]:
        return square, edge
    body = backend.join(edge[..., 1:, :1].mT, square, axis=-2)
    return backend.join(edge[..., :1], body, axis=-1), edge[..., 1:]
