"""Give a solution its derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from anyols import _tuning
from anyols._autodiff.backward import pull_back
from anyols._autodiff.implicit import Live, follow, follow_inference
from anyols._backend import Array, Given
from anyols._data.records import each
from anyols._data.source import Dense
from anyols._solve.solution import Solution

Later = Callable[[], dict[str, Array]]  # gives the fields that only inference uses, with their derivatives


def completed(found: Solution, later: Later | None) -> Solution:
    """With all its derivatives. A sandwich has a W of its own, which has them already."""
    if later is None:
        return found
    return found.replace(**{name: a for name, a in later().items() if name != "W" or not found.sandwich})


def tracked(source: Dense, ridge: Array | None, found: Solution) -> tuple[Solution, Later | None]:
    """`found` has a tangent, and came from the values of `source` and `ridge`."""
    home, tangent, values = source.backend, found.tangent, found.replace(tangent=None)
    assert tangent is not None
    separate = found.coef.ndim > source.X.ndim  # whether each target became a member
    for_inference = [
        name for name in ("W", "span", "log_weight") if name in values.arrays() and ridge is None
    ]

    def problem(arrays: Given) -> tuple[Dense, Array | None]:
        live, ridge = source.on(home, arrays[:4]), arrays[4]
        return (
            (live.by_target(), None if ridge is None else ridge.mT[..., None]) if separate else (live, ridge)
        )

    def model(arrays: Given) -> Sequence[Array]:
        with home.guard():
            return follow(*problem(arrays), values, tangent)

    def inference_model(arrays: Given) -> Sequence[Array]:
        with home.guard():
            live = follow_inference(problem(arrays)[0], values) if for_inference else values
        return [getattr(live, name) for name in for_inference]

    def backward(arrays: Given, grads: Given, wanted: Sequence[bool]) -> Given | None:
        if any(grad is not None for grad in grads[4:]):
            return None
        (live, penalty), given = problem(arrays), (values, tangent, grads[:4])
        if math.prod(live.batch) * live.n * (live.m + live.k) <= _tuning.SMALL_BACKWARD and not wanted[2]:
            live, (penalty, given) = live.delegated((penalty, given))  # whose calls cost less
        X, y, *rest = each(home.reclaim, live.backend.guarded(pull_back, live, penalty, *given, wanted))
        if not separate:
            return [X, y, *rest]
        (weights, counts, d_ridge), xp = rest, home.xp
        X, weights, counts = (None if a is None else xp.sum(a, axis=-3) for a in (X, weights, counts))
        y, d_ridge = (None if a is None else a[..., 0].mT for a in (y, d_ridge))
        return [X, y, weights, counts, d_ridge]

    names = [*Live._fields, *for_inference]
    given = [getattr(values, name) for name in names]
    live, later = home.with_derivatives(given, [*source.arrays, ridge], (model, inference_model), backward)
    result = values.replace(**dict(zip(names, live, strict=False)))
    return result, None if later is None else lambda: dict(zip(for_inference, later(), strict=True))
