"""What a call would ask of a GPU, as either stand-in reports it."""

from contextlib import contextmanager
from dataclasses import dataclass

OPEN = []  # the counts of each `counted` block that is running


@dataclass
class Counts:
    launches: int = 0
    waits: int = 0  # times that the host stops until the device has caught up
    bytes: int = 0  # read and written by kernels
    looped: int = 0  # matrices that cuSOLVER would factor one at a time, behind a batched call


@contextmanager
def counted():
    OPEN.append(counts := Counts())
    try:
        yield counts
    finally:
        OPEN.pop()


def note(**amounts):
    for counts in OPEN:
        for name, amount in amounts.items():
            setattr(counts, name, getattr(counts, name) + amount)


def entries(shape, strides):
    """How many entries an array has in memory, where broadcasting adds none."""
    total = 1
    for length, stride in zip(shape, strides, strict=True):
        total *= length if stride or not length else 1
    return total
