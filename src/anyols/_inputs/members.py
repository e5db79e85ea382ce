"""Find the group or window that each new row belongs to."""

from typing import Any

from anyols._backend import NUMPY, Array, Backend, Native, backend_of, is_host_data
from anyols._inputs.arrays import read_array
from anyols._inputs.labels import group_codes, host_codes, is_list_of_columns, places_among
from anyols._inputs.layout import Layout
from anyols._solve.solution import Solution


def read_members(
    home: Backend, layout: Layout, found: Solution, member: Any, n: int
) -> tuple[Array, Array | None]:
    """Each row's index along the fit's last batch axis, (n,); and which are valid, if that cannot raise."""
    if layout.members is None:
        raise ValueError("member is only for the results of fit_groups and fit_rolling. Leave it out.")
    labels, count = layout.members.labels, layout.batch(found.coef)[-1]
    meaning = "window index" if labels is None else "group label"
    if member is None:
        raise ValueError(
            f"This fit has {count:,} {meaning.split()[0]}s, so pass member= with each row's {meaning}."
        )
    valid = None
    if labels is None:
        index, valid = _windows(home, member, count)
    elif not backend_of(member).for_inputs([member]).readable:
        raise TypeError(
            "member's labels are looked up on the host, so they cannot be traced. Pass a NumPy array."
        )
    else:
        known = backend_of(labels).to_host(labels)
        codes, distinct = _codes(
            member if is_host_data(member) else backend_of(member).to_host(member), known
        )
        places = places_among(known, distinct)
        if not NUMPY.all(codes >= 0) or not NUMPY.all(places >= 0):
            which = f"'{distinct[places < 0][0]}'" if (places < 0).any() else "a missing label"
            raise ValueError(f"member holds {which}, which is not among the fit's groups. See Fit.groups.")
        index = home.adopt(places[codes.ravel()].reshape(codes.shape), "member")
    if tuple(index.shape) not in ((), (n,)):
        raise ValueError(
            f"member has shape {tuple(index.shape)}, but X has {n} rows. Give one {meaning} for each."
        )
    return home.xp.broadcast_to(index, (n,)), valid


def _codes(member: Any, known: Native) -> tuple[Native, Native]:
    """Where the groups' labels are tuples, a tuple is one label for all rows."""
    is_one = isinstance(member, tuple) and not (isinstance(member[0], tuple) or is_list_of_columns(member))
    if is_one and isinstance(known[0], tuple):
        codes, distinct = host_codes([member])
        return codes.reshape(()), distinct
    return group_codes(member)


def _windows(home: Backend, member: Any, count: int) -> tuple[Array, Array | None]:
    index = read_array(home, member, "member")
    if not home.xp.isdtype(index.dtype, "integral") and 0 not in index.shape:
        raise TypeError(
            f"member must hold window indices, which are integers, but it has dtype {index.dtype}."
        )
    index = home.cast(index, home.integer)
    inside = (index >= -count) & (index < count)
    readable = home.for_inputs([index]).readable
    if readable and not home.all(inside):
        raise ValueError(
            f"member holds {int(index[~inside][0])}, but the fit's windows are 0 to {count - 1}."
        )
    return index % count, None if readable else inside
