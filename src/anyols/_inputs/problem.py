"""What every way of fitting starts from: the user's rows, checked and laid out."""

from typing import Any, NamedTuple

from anyols._backend import NUMPY, Backend
from anyols._data.source import Dense
from anyols._inputs import arrays, frames
from anyols._inputs.layout import Layout


class Problem(NamedTuple):
    home: Backend  # where the results go
    source: Dense  # there too, unless only the host can hold it
    layout: Layout

    def dense_for(self, what: str) -> "Problem":
        """A sparse X is refused, unless it was a formula that chose to build it so."""
        if not self.source.sparse:
            return self
        if self.source.X.names is None:  # type: ignore[attr-defined]
            raise TypeError(f"X is sparse, but {what} needs it dense. Convert it first.")
        return self._replace(source=self.source.replace(X=NUMPY.to_host(self.source.X)))


def read_problem(
    X: Any,
    y: Any,
    intercept: Any,
    weights: Any,
    counts: Any,
    missing: Any,
    home: Backend | None = None,
    labels: dict[str, Any] | None = None,
    wanted: tuple[arrays.Names, arrays.Names] = (None, None),
) -> Problem:
    """`labels` are other values for each row, by name. `wanted` picks X's and y's columns."""
    lead, drop = int(arrays.read_flag(intercept, "intercept")), arrays.drops_missing(missing)
    if labels or weights is not None or counts is not None or hasattr(y, "iloc"):
        frames.check_indexes({"X": X, "y": y, "weights": weights, "counts": counts, **(labels or {})})
    X, features, home = arrays.read_X(X, wanted[0], home)
    given, target_names = arrays.read_columns(y, "y", wanted[1], whole=True)
    backend, moved = arrays.read_together(home, {"X": X, "y": given})
    X, y = arrays.as_matrix(moved["X"]), moved["y"]
    targets = arrays.has_target_axis(X, y)
    double = backend.float_type(X) != backend.single or arrays.is_double(backend, y, given)
    source = arrays.read_source(
        backend, X, y, weights, counts, targets=targets, lead=lead, double=double, drop=drop
    )
    return Problem(
        home,
        source,
        Layout(source.k if targets else None, lead, double, features, target_names),
    )
