"""Know the fitted table again, without keeping its rows."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from anyols.formula._table import Mask, Table


class Fingerprint(NamedTuple):
    length: int
    columns: dict[str, bytes]  # a hash of each that the formula uses
    used: list[bytes]  # the rows that the right side used, then each target
    complete: list[bytes]  # the same for the rows where it found no missing value
    unlabelled: bytes  # the rows that were left out for a null cluster label

    @staticmethod
    def of(
        table: Table, names: Iterable[str], used: Iterable[Mask], complete: Iterable[Mask], unlabelled: Mask
    ) -> "Fingerprint":
        hashes = {name: table.fingerprint(name) for name in names}
        return Fingerprint(
            table.length, hashes, [*map(_packed, used)], [*map(_packed, complete)], _packed(unlabelled)
        )

    def matches(self, table: Table, names: Iterable[str]) -> bool:
        return table.length == self.length and all(
            name in table and table.fingerprint(name) == self.columns[name] for name in names
        )

    def unpacked(self, rows: bytes) -> Mask:
        return np.unpackbits(np.frombuffer(zlib.decompress(rows), np.uint8), count=self.length).view(bool)


def _packed(rows: Mask) -> bytes:
    return zlib.compress(np.packbits(rows).tobytes(), 1)
