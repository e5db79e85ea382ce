"""Take one target, group or regression out of a solution, by its position or its label."""

import operator
from typing import Any, NamedTuple

from anyols._backend import Native, backend_of, is_host_data
from anyols._data.records import of_targets
from anyols._inputs.labels import host_codes, places_among
from anyols._inputs.layout import Layout, listed
from anyols._inputs.terms import target_names
from anyols._solve.solution import Solution


class Selection(NamedTuple):
    found: Solution
    layout: Layout
    group: str  # the group or window that was taken, in words

    def by_position(self, index: Any) -> "Selection":
        batch, targets = self.layout.batch(self.found.coef), self.layout.targets
        shape = batch if targets is None else (*batch, targets)
        try:
            places = [operator.index(i) for i in (index if isinstance(index, tuple) else (index,))]
        except TypeError:
            raise TypeError(
                f"A summary's index must be a parameter's name or integers, but it is {index!r}. "
                "For the label of a target or a group, use sel()."
            ) from None
        if len(places) > len(shape) or any(not -n <= i < n for i, n in zip(places, shape, strict=False)):
            raise IndexError(f"The index {index} is outside this summary's regressions and targets, {shape}.")
        taken = self
        for axis, (place, length) in enumerate(zip(places, shape, strict=False)):
            taken = taken._along(0, place % length) if axis < len(batch) else taken._target(place % length)
        return taken

    def by_target(self, label: Any) -> "Selection":
        """Targets without names go by their numbers, as in `to_frame`."""
        names = target_names(self.layout) or tuple(map(str, range(self.layout.targets or 0)))
        if names.count(str(label)) != 1:
            known = f"The targets are {listed(names)}." if names else "This summary's one target has no name."
            raise KeyError(f"No single target is named {label!r}. {known}")
        return self if self.layout.targets is None else self._target(names.index(str(label)))

    def by_group(self, label: Any) -> "Selection":
        if (labels := self._labels) is None:
            raise ValueError("This summary has no groups. For a window or one of a batch, use summary[i].")
        label = label if is_host_data(label) else backend_of(label).to_host(label)[()]
        codes, distinct = host_codes([label])
        if codes.tolist() != [0] or (place := int(places_among(labels, distinct)[0])) < 0:
            known = listed([str(a) for a in labels[:10]], len(labels))
            raise KeyError(f"No group has the label {label!r}. The groups are {known}.")
        return self._along(len(self.layout.batch(self.found.coef)) - 1, place)

    @property
    def _labels(self) -> Native:
        labels = self.layout.members.labels if self.layout.members else None
        return None if labels is None else backend_of(labels).to_host(labels)

    def _along(self, axis: int, place: int) -> "Selection":
        found, layout, group = self
        if layout.members and axis == len(layout.batch(found.coef)) - 1:
            group = f"window {place}" if (labels := self._labels) is None else f"group {labels[place]}"
            layout = layout._replace(members=None)
        return Selection(_at(found, axis, place), layout, group)

    def _target(self, place: int) -> "Selection":
        found, layout, group = self
        axis, slot = len(layout.batch(found.coef)), place
        if layout.separate:
            slots = layout.packing.slots.shape[1] if layout.packing else 1
            member, slot = divmod(int(layout.packing.places[place]) if layout.packing else place, slots)
            found = _at(found, axis, member)
        name = layout.target_names and (layout.target_names[place],)
        layout = layout._replace(targets=None, target_names=name, separate=False, packing=None)
        return Selection(of_targets(found, slice(slot, slot + 1)), layout, group)


def _at(found: Solution, axis: int, place: int) -> Solution:
    return found.map(lambda a: a[(*[slice(None)] * axis, place, ...)])
