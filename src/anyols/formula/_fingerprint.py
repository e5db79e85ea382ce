"""Know the fitted table again, without keeping its rows."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from anyols.formula._outcome import Outcome
from anyols.formula._side import Side
from anyols.formula._table import Mask, Table


class Fingerprint(NamedTuple):
    length: int
    columns: dict[str, bytes]  # a hash of each that the formula uses
    used: list[bytes]  # the rows that the right side used, then each target
    complete: list[bytes]  # the same for the rows where it found no missing value
    unlabelled: bytes  # the rows that were left out for a null cluster label

    @staticmethod
    def of(
        table: Table, sides: Sequence[Side], outcomes: Sequence[Outcome], unlabelled: Mask
    ) -> "Fingerprint | None":
        """None if the table can just as well be taken as new data, which saves hashing it."""
        used = [outcome.parts[0][0] for outcome in outcomes]
        needs_other_rows = any(factor.needs_other_rows for side in sides for factor in side.factors)
        if np.all(used) and not needs_other_rows and not table.arrays:
            return None
        names = dict.fromkeys(name for side in sides for name in side.kinds)
        return Fingerprint(
            table.length,
            {name: table.fingerprint(name) for name in names},
            [_packed(rows) for rows in used],
            [_packed(outcome.complete) for outcome in outcomes],
            _packed(unlabelled),
        )

    def matches(self, table: Table, names: Iterable[str]) -> bool:
        return table.length == self.length and all(
            name in table and table.fingerprint(name) == self.columns[name] for name in names
        )

    def unpacked(self, rows: bytes) -> Mask:
        return np.unpackbits(np.frombuffer(zlib.decompress(rows), np.uint8), count=self.length).view(bool)


def _packed(rows: Mask) -> bytes:
    return zlib.compress(np.packbits(rows).tobytes(), 1)
