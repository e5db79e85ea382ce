"""With one factor, a row's leverage is that in the demeaned fit, plus its share of its level's weight."""

from collections.abc import Callable
from typing import Self

from anyols._backend import Array
from anyols._data.block import Block
from anyols._data.source import Dense, Source
from anyols._data.views import View


class Leveraged(View):
    def __init__(self, inner: Dense, level_weights: Array) -> None:
        """`level_weights` is that of each row's level, (..., n, 1)."""
        super().__init__(inner)
        self.beside: Source = inner.replace(X=level_weights)

    def block(self, rows: slice | Array | None = None) -> Block:
        block, total = self.inner.block(rows), self.beside.block(rows).X
        own = 1.0 if block.weights is None else self.backend.widened(block.weights)
        return block._replace(leverage=block.where_used(own / total))

    def edited(self, edit: Callable[[Dense], Dense]) -> Self:
        view = super().edited(edit)
        view.beside = self.beside.edited(edit)
        return view
