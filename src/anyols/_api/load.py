"""Read a saved Fit or Accumulator, and check that its parts go together."""

import os
import tokenize
import zipfile
from contextlib import nullcontext
from typing import IO, Any

from anyols._api.accumulator import Accumulator
from anyols._backend import Native, backend_of
from anyols._merge.digest import Digest
from anyols._results import files, storage
from anyols._results.fit import Fit
from anyols._solve.solution import Absorbed, Sandwich, Solution, Tangent, Undecided

_DAMAGE = (zipfile.BadZipFile, tokenize.TokenError, EOFError, OSError, RuntimeError, SyntaxError)
_MISMATCH = (LookupError, TypeError, AttributeError)


def load(path: str | os.PathLike[str] | IO[bytes], like: Any = None) -> Any:
    """Read a `Fit` or an `Accumulator` that `save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str, path or file
        The file's path, or a seekable file that is open for reading bytes.
    like : array, optional
        The result takes this array's library and device, as in ``like=torch.empty(0, device="cuda")``. Its
        dtype is ignored. The default is NumPy, whatever wrote the file.

    Returns
    -------
    Fit or Accumulator

    Raises
    ------
    ValueError
        If the file is damaged, not from anyols, or of a newer format.
    OSError
        If it cannot be opened.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     anyols.fit([0, 1, 2], [1, 3, 5]).save(f"{folder}/fit.npz")
    ...     anyols.load(f"{folder}/fit.npz").predict([10]).round(6)
    array([21.])
    """
    if like is not None and not hasattr(like, "shape"):
        raise TypeError(f"like must be an array, such as torch.empty(0, device=...), but it is {like!r:.60}.")
    named = isinstance(path, (str, os.PathLike))
    if not (named or hasattr(path, "seek")):
        raise TypeError(f"path must be a path or an open file, but it is a {type(path).__name__}.")
    name = os.fspath(path) if isinstance(path, (str, os.PathLike)) else getattr(path, "name", "The file")
    with open(name, "rb") if named else nullcontext(path) as file:
        try:
            header, arrays = files.read(file)  # type: ignore[arg-type]
            _check(header, arrays)
        except ValueError as error:
            raise ValueError(f"{name} cannot be loaded: {str(error).rstrip('.')}.") from None
        except _DAMAGE as error:
            raise ValueError(
                f"{name} cannot be loaded: it is damaged, or not from anyols ({error})."
            ) from None
        except _MISMATCH as error:
            raise ValueError(f"{name} cannot be loaded: a part is missing or malformed ({error}).") from None
    if header["kind"] == "accumulator":
        accumulator = Accumulator()
        accumulator._restore(header, arrays, like)
        return accumulator
    layout = storage.layout_from(header, arrays)
    return Fit(storage.from_file(storage.solution_from(arrays), backend_of(like)), layout)


def _check(header: dict[str, Any], arrays: dict[str, Native]) -> None:
    """Raise unless each array has a shape and a type that the header and the others allow."""
    if header["kind"] not in ("fit", "accumulator"):
        raise ValueError(f"it holds a {header['kind']!r:.40}, which this release does not know")
    if header["kind"] == "accumulator":
        declared = Accumulator(header["intercept"], header["batch_shape"]).batch_shape
        if not arrays and "eps" not in header:
            return
    layout, (*batch, _, p) = storage.layout_from(header, arrays), arrays["x_shift"].shape
    members = tuple(batch[: len(batch) - layout.separate])
    sizes = {
        1: 1,
        "p": p,
        "m": layout.lead + p,
        "k": 1 if layout.separate or layout.targets is None else layout.targets,
    }
    described = (not layout.separate or batch[-1] == layout.targets) and len(layout.features or range(p)) == p
    if header["kind"] == "accumulator":
        fields, sizes["q"] = Digest.fields(), arrays["X"].shape[-2]
        described = (
            described and members == declared and 0 < header["eps"] < 1 and len(header["integers"]) == p
        )
    else:
        robust, r = layout.cov.is_robust and not layout.no_inference, arrays["root"].shape[-1]
        unsaved = [
            "failed",
            "escalated",
            *([] if layout.factors else Absorbed.SCHEMA),
            *Tangent.SCHEMA,
            *Undecided.SCHEMA,
            *([] if robust else Sandwich.SCHEMA),
        ]
        fields = {name: field for name, field in Solution.fields().items() if name not in unsaved}
        sizes |= {"r": r, "1+r": 1 + r, "r·r": r * r, "levels": sum(len(a.levels) for a in layout.factors)}
        described = described and bool(members or not layout.members)
        if header["members"] == "groups" and (shape := arrays["groups"].shape) != members[-1:]:
            raise ValueError(f"it has {members[-1]} groups, but labels of shape {shape}")
        labels = storage.labels_of(layout)
        described = described and all(a.ndim == 1 for a in labels.values())
        for _, own, codes, _ in layout.members.index if layout.members else ():
            described = described and len(own if codes is None else codes) == members[-1]
            described = described and (
                codes is None or (codes.dtype.kind == "i" and ((codes >= -1) & (codes < len(own))).all())
            )
        arrays = {name: a for name, a in arrays.items() if name not in labels}
    if not described:
        raise ValueError("its header does not describe its arrays")
    storage.check_arrays(arrays, fields, sizes, optional={"misfit", "dropped"})
