"""Fit rows that arrive in chunks, in one pass and in memory that does not grow with them."""

from __future__ import annotations

import io
import operator
import os
import threading
from functools import reduce
from typing import Any, Literal, Self

from anyols._api.pipeline import present, run, screened
from anyols._api.state import State
from anyols._backend import Array, Backend, Native, backend_of, on_its_gpu
from anyols._data.source import Dense
from anyols._data.sparse import as_sparse
from anyols._inference.covariances import CLASSICAL
from anyols._inference.variances import Variances
from anyols._inputs import arrays, limits
from anyols._inputs.layout import CONSTRAINED
from anyols._inputs.packing import for_members, packing_for
from anyols._inputs.problem import Problem, read_problem
from anyols._inputs.values import NO_ROWS
from anyols._merge.digest import from_solution, solve_digest
from anyols._merge.nonnegative import solve_nonnegative
from anyols._merge.stream import Stream
from anyols._results import files
from anyols._results.fit import Fit
from anyols._solve.solution import Solution


class Accumulator:
    """Takes rows a chunk at a time, and gives the same fit as `anyols.fit` on all of them.

    Its memory does not grow with the rows. The state lives in the library and on the device of the first
    chunk. Several threads may update one accumulator; they take turns.

    If any chunk is float64, so are the results, as they would be for one array. Rows that came as float32
    count to float32's accuracy.

    Parameters
    ----------
    intercept : bool
        Whether to fit a constant term.
    batch_shape : int or tuple of ints
        The leading axes of each chunk, if it holds a batch of separate regressions.

    Raises
    ------
    ValueError
        If a length in `batch_shape` is negative.

    Examples
    --------
    >>> acc = anyols.Accumulator()
    >>> for x, y in [([0, 1], [1, 3]), ([2, 3], [5, 8])]:
    ...     _ = acc.update(x, y)
    >>> acc.fit()
    Fit(intercept=0.8, coef=[2.3], r2=0.988785, nobs=4, rank=2)
    """

    def __init__(self, intercept: bool = True, batch_shape: int | tuple[int, ...] = ()) -> None:
        lengths = batch_shape if isinstance(batch_shape, (tuple, list)) else [batch_shape]
        self._batch = tuple(map(operator.index, lengths))
        if any(length < 0 for length in self._batch):
            raise ValueError(f"batch_shape must not be negative, but it is {self._batch}.")
        self._intercept = arrays.read_flag(intercept, "intercept")
        self._state: State | None = None
        self._like: Native = None  # an array like the results, if that is settled before any rows come
        self._turn = threading.RLock()

    @property
    def intercept(self) -> bool:
        """Whether there is a constant term."""
        return self._intercept

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of each chunk."""
        return self._batch

    @on_its_gpu
    def update(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        counts: Any = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> Self:
        """Add a chunk of rows, of any length, even 0.

        No gradient is kept, and it does not run under `vmap` or a compiler.

        Parameters
        ----------
        X, y, weights, counts, missing
            As in `anyols.fit`.

        Returns
        -------
        Accumulator
            This one.

        Raises
        ------
        ValueError
            For a bad value, other columns or targets than before, or leading axes other than `batch_shape`.
            The accumulator stays as it was.

        Examples
        --------
        >>> anyols.Accumulator().update([0, 1], [1, 3]).update([2], [5]).fit().coef.round(6)
        array([2.])
        """
        X, y, weights, counts = (
            a if a is None else backend_of(a).detach(a)
            for a in map(arrays.unwrapped, (X, y, weights, counts))
        )
        with self._turn:
            like = self._resident
            names = (
                (None, None)
                if self._state is None
                else (self._state.layout.features, self._state.layout.target_names)
            )
            # Extra columns are an error, and are not passed over.
            features, targets = (
                own if len(getattr(a, "columns", ())) == len(own or ()) else None
                for own, a in zip(names, (X, y), strict=True)
            )
            home = None if like is None else backend_of(like)
            return self._add(
                read_problem(X, y, self._intercept, weights, counts, missing, home, None, (features, targets))
            )

    @on_its_gpu
    def merge(self, other: Accumulator) -> Self:
        """Add the rows of another accumulator.

        Parameters
        ----------
        other : Accumulator
            It stays as it is.

        Returns
        -------
        Accumulator
            This one.

        Raises
        ------
        ValueError
            If the two differ in their intercept, batch shape, columns or targets.

        Examples
        --------
        >>> first, second = anyols.Accumulator().update([0, 1], [1, 3]), anyols.Accumulator().update([2], [5])
        >>> print(first.merge(second).fit().nobs)
        3
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, but it is a {type(other).__name__}.")
        for name in ("intercept", "batch_shape"):
            if (own := getattr(self, name)) != (theirs := getattr(other, name)):
                raise ValueError(f"This accumulator has {name}={own}, but the other has {name}={theirs}.")
        if (state := other._state) is not None:
            with self._turn:
                self._take(state, "The other accumulator")
        return self

    @on_its_gpu
    def fit(self, ridge: Any = 0.0, *, nonnegative: bool = False) -> Fit:
        """The fit on all the rows so far. The accumulator can go on.

        Parameters
        ----------
        ridge, nonnegative
            As in `anyols.fit`. Another choice needs no new pass over the rows.

        Returns
        -------
        Fit
            Its standard errors are classical.

        Raises
        ------
        ValueError
            If there are no rows to use.

        Examples
        --------
        >>> anyols.Accumulator().update([0, 1, 2], [1, 3, 5]).fit(ridge=2).coef.round(6)
        array([1.])
        """
        if (state := self._state) is None:
            raise ValueError("There are no rows to use: call update first.")
        stream, penalty = (
            state.stream,
            arrays.read_ridge(
                state.backend, backend_of(ridge).detach(ridge), self._batch, state.layout.targets
            ),
        )

        layout = state.layout
        if arrays.read_flag(nonnegative, "nonnegative"):
            layout = layout._replace(no_inference=CONSTRAINED)

        def solved(backend: Backend) -> tuple[Solution, Dense]:
            digest = stream.whole(backend)
            by_member = (
                penalty
                if stream.batch == self._batch
                else for_members(backend, penalty, state.layout.packing)
            )
            found = (solve_nonnegative if nonnegative else solve_digest)(
                backend, stream.lead, digest, by_member, state.storage()
            )
            if not self._batch and not backend.any(found.nobs != 0):
                raise ValueError(NO_ROWS)
            return found, digest.source(backend, stream.lead).replace(batch=self._batch)

        found, source = state.on_small_factors(solved)
        return present(Problem(backend_of(state.like), source, layout), found, penalty)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as plain arrays, for `anyols.load`.

        Parameters
        ----------
        path : str or path
            As in `Fit.save`.

        Raises
        ------
        OSError
            If the path is not that of a regular file in a folder that exists.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     anyols.Accumulator().update([0, 1], [1, 3]).save(f"{folder}/state.npz")
        ...     print(anyols.load(f"{folder}/state.npz").update([2], [5]).fit().nobs)
        3
        """
        files.write(path, *self._contents())

    def __repr__(self) -> str:
        batch = f", batch_shape={self._batch}" if self._batch else ""
        state = "empty" if self._state is None else f"features={len(self._state.integers)}"
        return f"Accumulator(intercept={self._intercept}{batch}, {state})"

    def __getstate__(self) -> dict[str, Any]:
        header, saved = self._contents()
        return {"header": files.stamped(header), "arrays": saved, "like": self._resident}

    def __setstate__(self, state: dict[str, Any]) -> None:
        files.check_version(state["header"])
        self._restore(state["header"], state["arrays"], state["like"])

    @property
    def _resident(self) -> Native:
        """An array like the results, if that is settled."""
        return self._like if self._state is None else self._state.like

    def _add(self, problem: Problem) -> Self:
        home, source, old = problem.home, problem.source, self._state
        if not source.backend.for_inputs(source.arrays).readable:
            raise TypeError(
                "An Accumulator needs real values, so update cannot run under vmap or a compiler."
            )
        self._check_batch(source)
        eps, rounded, *_ = source.storage()
        integers = (not rounded,) * source.p if isinstance(rounded, bool) else tuple((~rounded[0]).tolist())  # type: ignore[attr-defined]
        like = source.backend.full((0,), 0.0)
        new = State(Stream(self._batch, source.lead), like, problem.layout, eps, integers)
        joint = new if old is None else old.joint(new, "This chunk")
        if source.n == 0:
            return self
        # A chunk is summarised where it is, which need not be where the state is.
        apart = source.backend is not home or joint.on_host
        state = new if apart else joint

        def grown(source: Dense) -> State:
            own = state.refined(packing_for(source))
            source = screened(source, packing=own.layout.packing)
            limits.check_chunk(source)
            return own._replace(
                stream=source.backend.reserved(
                    source.workers, lambda: own.stream.plus_rows(as_sparse(source))
                )
            )

        whole = source.members(
            self._batch, lambda a: arrays.with_axes(source.backend.export(a), len(self._batch) + 2)
        )
        whole.dtype = state.layout.dtype(source.backend)
        state = run(problem._replace(source=whole), grown)
        if apart:
            self._take(state.moved(home.full((0,), 0.0)), "This chunk")
        else:
            self._keep(state, source.repeats)
        return self

    def _take(self, state: State, subject: str) -> None:
        if self._state is not None:
            self._keep(self._state.merged(state, subject), True)
        else:
            self._state = state if self._like is None else state.moved(self._like)

    def _keep(self, state: State, may_overflow: bool) -> None:
        backend, stream = state.backend, state.stream
        if may_overflow:
            nobs = [digest.nobs for digest in stream.digests] + (
                [stream.sums.moments.nobs] if stream.sums else []
            )
            if backend.any(
                reduce(operator.add, map(backend.widened, nobs)) > float(most := limits.most_rows(backend))
            ):
                raise limits.too_many_rows(most)
        self._state = state

    @on_its_gpu
    def _settled(self) -> Self:
        self._state = self._state and self._state.settled()
        return self

    @on_its_gpu
    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {"kind": "accumulator", "batch_shape": list(self._batch), "intercept": self._intercept}
        if (state := self._state) is None:
            return header, {}
        own, saved = state.contents()
        return header | own, saved

    @on_its_gpu
    def _restore(self, header: dict[str, Any], saved: dict[str, Array], like: Native) -> None:
        Accumulator.__init__(self, header["intercept"], header["batch_shape"])
        self._like = None if like is None else backend_of(like).full((0,), 0.0)
        if saved:
            self._take(State.from_contents(header, saved), "The file")

    def _to_bytes(self) -> bytes:
        files.write_to(buffer := io.BytesIO(), *self._contents())
        return buffer.getvalue()

    @staticmethod
    @on_its_gpu
    def _from_fit(fit: Fit, ridge: Any) -> Accumulator:
        """The state of the rows behind an unbatched fit, which had this ridge."""
        home, found, layout = fit._backend, fit._ranked, fit._layout
        eps, like = home.eps[found.x_shift.dtype], home.full((0,), 0.0)
        backend = home.worker([like])
        found = found.map(home.detach if backend is home else home.to_host)
        found = found.map(lambda a: backend.widened(a) if backend.is_floating(a) else a)
        W, m = found.W, found.lead + found.p
        ridge = backend.widened(backend.adopt(ridge, "ridge"))
        lacking = layout.no_inference == CONSTRAINED or (
            backend.any(ridge > 0) and backend.any(found.rank != found.p)
        )
        if W is None or W.shape[-2:] != (m, m) or lacking:
            raise ValueError(
                "A fit with more columns than rows, non-negative slopes, or ridge on dependent columns keeps "
                "too little to go on from. Give the first rows as a chunk too."
            )
        with backend.guard():
            digest = from_solution(backend, found, W, Variances(backend, found, CLASSICAL).factor(), ridge)
        acc, layout = (
            Accumulator(bool(layout.lead)),
            layout._replace(cov=CLASSICAL, no_inference="", design=None),
        )
        stream = Stream((), layout.lead, (digest,), coarse=not layout.double)
        acc._state = State(stream, like, layout, eps, (False,) * found.p)
        return acc

    def _check_batch(self, source: Dense) -> None:
        own, batch = self._batch, source.batch
        if not arrays.broadcasts_to(batch, own):
            rows = ", ".join(map(str, (*own, -1, source.p)))
            raise ValueError(
                f"The chunk has the leading axes {batch}, but batch_shape is {own}. If those axes hold rows, "
                f"as (batch, tokens) do, pass X.reshape({rows}), and likewise y and weights. If they are "
                f"separate regressions, use Accumulator(batch_shape={batch})."
            )
