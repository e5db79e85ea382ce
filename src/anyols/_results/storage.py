"""How a solution and its layout map to a file's header and arrays. Pickles hold the same two.

docs/files.md describes the format.
"""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from anyols._backend import NUMPY, Array, Backend, Native, backend_of
from anyols._inference.covariances import KINDS, named
from anyols._inputs.layout import WINDOWS, Factor, Layout, Level, Members
from anyols._inputs.packing import Packing
from anyols._results import files
from anyols._solve.solution import Solution, for_single

_FILE_NAMES = {"W": "root"}
_STAND_INS = ("W", "span", "log_weight", "lone", "clusters")  # in a file, a single zero stands for these


@dataclass(frozen=True, eq=False, repr=False)
class Held:
    """A solution and its layout, which can be pickled, and taken apart as a pytree."""

    _solution: Solution
    _layout: Layout

    @property
    def _resident(self) -> Array:
        return self._solution.coef

    def _complete(self) -> Solution:
        """The solution, with all its derivatives."""
        return self._solution

    def _unpacked(self) -> tuple[Solution, Layout]:
        """Complete, and with no member that several targets share."""
        found, layout = self._complete(), self._layout
        if layout.packing is None:
            return found, layout
        backend, singly = backend_of(found.coef), Packing.singly(len(layout.packing.places))
        with backend.guard():
            return singly.repacked(backend, found, layout.packing), layout._replace(packing=None)

    def _flatten(self) -> tuple[list[Array], tuple[Layout, tuple[str, ...]]]:
        found, layout = self._unpacked()
        return list((arrays := found.arrays()).values()), (layout, tuple(arrays))

    @classmethod
    def _unflatten(cls, arrays: Any, context: tuple[Layout, tuple[str, ...]]) -> Self:
        return cls(Solution.of(dict(zip(context[1], arrays, strict=True))), context[0])

    def __getstate__(self) -> dict[str, Any]:
        """The arrays stay in their own library, and the labels and the formula are pickled as they are."""
        layout, (header, arrays) = self._layout, fit_contents(*self._unpacked())
        state = {"header": files.stamped(header), "arrays": arrays, "formula": layout.design}
        return {"groups": None} | labels_of(layout) | state

    def __setstate__(self, state: dict[str, Any]) -> None:
        files.check_version(state["header"])
        layout = layout_from(state["header"], state)._replace(design=state["formula"])
        vars(self).update(_solution=solution_from(state["arrays"]), _layout=layout)


def header_of(layout: Layout) -> dict[str, Any]:
    return {
        "intercept": bool(layout.lead),
        "targets": layout.targets,
        "float64": bool(layout.double),
        "target_members": layout.separate,
        "cov": layout.cov.name,
        "cov_order": layout.cov.order,
        "no_inference": layout.no_inference,
        "features": layout.features,
        "target_names": layout.target_names,
        "members": layout.members and ("windows" if layout.members.labels is None else "groups"),
    }


def labels_of(layout: Layout) -> dict[str, Native]:
    """Those of the groups, the absorbed factors and the windows, by their names in a file."""
    members = layout.members or WINDOWS
    labels = {"groups": members.labels} | {f"levels{j}": a.levels for j, a in enumerate(layout.factors)}
    for j, level in enumerate(members.index):
        labels |= {f"index{j}": level.labels, f"codes{j}": level.codes}
    return {name: a for name, a in labels.items() if a is not None}


def layout_from(header: dict[str, Any], labels: Mapping[str, Native] | None = None) -> Layout:
    labels = labels or {}
    index = tuple(
        Level(str(name), labels[f"index{j}"], labels.get(f"codes{j}"), zone and str(zone))
        for j, (name, zone) in enumerate(header.get("index", ()))
    )
    members = {
        None: None,
        "windows": Members(index=index) if index else WINDOWS,
        "groups": Members(labels.get("groups")),
    }
    if header["cov"] not in KINDS or not isinstance(header["targets"], int | None):
        raise ValueError("its header does not describe its arrays")
    features, targets = (
        tuple(map(str, a)) if a else None for a in (header["features"], header["target_names"])
    )
    return Layout(
        targets=header["targets"],
        lead=int(header["intercept"] is True),
        double=header["float64"] is True,
        features=features,
        target_names=targets,
        separate=header["target_members"] is True,
        cov=named(header["cov"], int(header["cov_order"])),
        no_inference=str(header["no_inference"]),
        members=members[header["members"]],
        factors=tuple(
            Factor(str(name), labels[f"levels{j}"]) for j, name in enumerate(header.get("factors", ()))
        ),
    )


def fit_contents(found: Solution, layout: Layout) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays, zero = found.arrays(), backend_of(found.weight).xp.zeros_like(found.weight)
    arrays = {name: zero for name in _STAND_INS[: None if found.sandwich else 3]} | arrays
    header, index = {"kind": "fit", **header_of(layout)}, (layout.members or WINDOWS).index
    if layout.factors or index or found.dropped is not None:
        header |= {
            "version": 2,
            "factors": [a.name for a in layout.factors],
            "index": [[a.name, a.zone] for a in index],
        }
    return header, {_FILE_NAMES.get(name, name): a for name, a in arrays.items()}


def solution_from(saved: dict[str, Array]) -> Solution:
    arrays = {name: saved[own] for name in Solution.fields() if (own := _FILE_NAMES.get(name, name)) in saved}
    m, r = arrays["coef"].shape[-2], arrays["W"].shape[-1]
    expected = {"W": (m, r), "span": (m, r + 1), "lone": (r, r)}
    return Solution.of(
        {name: a for name, a in arrays.items() if a.shape[-2:] == expected.get(name, a.shape[-2:])}
    )


def for_file(found: Solution) -> Solution:
    """On the host, with `misfit` only where float64 cannot hold rss."""
    found, xp = found.map(backend_of(found.coef).to_host), NUMPY.xp
    found.nobs = NUMPY.cast(found.nobs, NUMPY.integer)
    if found.misfit is not None and found.misfit.dtype == NUMPY.single:
        lost = ((found.rss < 1e-30) | (found.rss > 1e38)) & (found.misfit > 0)
        return found.replace(rss=xp.where(lost, NUMPY.widened(found.misfit) ** 2, found.rss), misfit=None)
    if found.misfit is not None and not NUMPY.any(
        (found.misfit > 1e140) | ((found.misfit < 1e-140) & (found.misfit > 0))
    ):
        return found.replace(misfit=None)
    return found


def from_file(found: Solution, home: Backend) -> Solution:
    def moved(field: Any, arrays: list[Array]) -> Array:
        array = home.from_host(arrays[0])
        return home.widened(array) if field.kind == "wide" else array

    with NUMPY.guard():
        return Solution.combine([found if home.has_float64 else for_single(NUMPY, found)], moved)


def plain_labels(labels: Native, or_text: bool = False) -> Native:
    """Labels in a type that needs no pickle. `or_text` is for those that are only shown."""
    if labels.dtype.hasobject and all(type(label) is datetime.date for label in labels):
        return labels.astype("datetime64[D]")
    if labels.dtype.hasobject and all(type(label) is int and 0 <= label < 2**64 for label in labels):
        return labels.astype("uint64")
    if labels.dtype.hasobject and or_text:
        return NUMPY.xp.asarray(list(map(str, labels)))
    if labels.dtype.hasobject:
        kinds = sorted({type(label).__name__ for label in labels.tolist()})
        raise TypeError(
            f"A file cannot hold labels of type {', '.join(kinds)}. Fit with labels that are all "
            "numbers, all strings or a datetime64 array."
        )
    return labels


def check_arrays(
    arrays: dict[str, Native], fields: dict[str, Any], sizes: dict[Any, int], optional: set[str]
) -> None:
    """Raise unless a file has these fields, each with a shape and a type that go with the others."""
    names = {_FILE_NAMES.get(name, name): name for name in fields}
    if not set(names) - optional <= set(arrays) <= set(names):
        raise ValueError("its header does not describe its arrays")
    batch = arrays["x_shift"].shape[:-2]
    for own, array in arrays.items():
        rows, columns, kind, _ = fields[names[own]]
        shapes = [(sizes[rows], sizes[columns]), *[(1, 1)] * (names[own] in _STAND_INS)]
        shapes += [(sizes["p"], sizes["p"])] * (own == "root")  # beside `no_inference`, where it is ignored
        if array.dtype.kind != {"integer": "i", "bool": "b"}.get(kind, "f") or array.shape not in [
            (*batch, *a) for a in shapes
        ]:
            raise ValueError(
                f"its {own} has the shape {array.shape} and type {array.dtype}, which do not fit the rest"
            )
