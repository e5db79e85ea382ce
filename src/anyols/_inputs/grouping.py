"""Sort rows by their group labels."""

from typing import Any, NamedTuple

from anyols._backend import NUMPY, Array, Backend, Native, backend_of, is_host_data
from anyols._data.source import Dense
from anyols._inputs.arrays import unwrapped, with_axes
from anyols._inputs.cov import check_label_count, without_nulls
from anyols._inputs.labels import group_codes, is_list_of_columns


class Grouping(NamedTuple):
    backend: Backend  # of `order`
    order: Array  # the rows, by group
    starts: Native  # on the host: where each group starts in `order`
    sizes: Native  # on the host
    labels: Native  # sorted

    def positions(self, backend: Backend, chosen: Native, length: int) -> tuple[Array, Array | None]:
        """The rows of some groups, (groups, length), and which of them are not padding."""
        own, xp, steps = self.backend, self.backend.xp, self.backend.arange(length)
        starts, sizes = (own.from_host(a[chosen][:, None]) for a in (self.starts, self.sizes))
        places = starts + xp.minimum(steps, sizes - 1)
        index = xp.reshape(xp.take(self.order, xp.reshape(places, (-1,))), places.shape)
        full = self.sizes[chosen].min() == length
        return backend.adopt(index, "groups"), None if full else backend.adopt(steps < sizes, "groups")

    def sums(self, backend: Backend, column: Array) -> Array:
        """From integers (..., n, 1) to (..., groups, 1, 1)."""
        before = backend.running_sum(backend.take_rows(column, backend.adopt(self.order, "groups")))
        first, last = (
            backend.take_rows(before, backend.from_host(a)) for a in (self.starts, self.starts + self.sizes)
        )
        return (last - first)[..., None]


def group_labels(groups: Any) -> dict[str, Any]:
    """The columns of labels, under the names that messages use."""
    if is_list_of_columns(groups):
        return {f"groups' column {i + 1}": column for i, column in enumerate(groups)}
    return {"groups": groups}


def read_groups(groups: Any, source: Dense) -> tuple[Grouping, Dense]:
    """Also the source, with a weight of 0 in the rows to drop for a null label."""
    groups, n = unwrapped(groups), source.n
    owner = backend_of(groups).for_inputs([] if is_host_data(groups) else [groups])
    if not owner.readable:
        raise TypeError("groups sets the shape of the results, so it cannot be traced. Pass a NumPy array.")
    backend: Backend = NUMPY
    given: Array | None = None
    codes: Native
    labels: Native
    if not is_host_data(groups):
        given = owner.detach(groups)
        backend = backend_of(given).worker([given])
        groups = owner.to_host(given) if backend.xp is NUMPY.xp else given
    xp = backend.xp
    if is_host_data(groups):
        codes, labels = group_codes(groups)
    else:
        codes = (
            xp.where(groups != groups, -1, backend.codes(groups[..., None])[..., 0])
            if groups.ndim
            else groups
        )
    check_label_count(tuple(codes.shape), "groups", n)
    if codes.ndim != 1:
        raise ValueError(
            f"groups has shape {tuple(codes.shape)}, but it must be ({n},): one label for each row."
        )
    if not backend.all(codes >= 0):
        column = with_axes(source.backend.adopt(codes, "groups")[:, None], source.X.ndim)
        source = without_nulls(column, "groups", source)[1]
    if n == 0 or (count := int(xp.max(codes)) + 1) == 0:
        raise ValueError(f"There are no rows to use: {'no row has a group label' if n else 'X has no rows'}.")
    order, ends = backend.sort_by_code(codes, count)
    starts = ends[:-1]
    if given is not None:
        labels = owner.xp.take(given, backend_of(given).reclaim(xp.take(order, backend.from_host(starts))))
    return Grouping(backend, order, starts, ends[1:] - starts, labels), source
