"""The mergeable state of a stream of rows. It is immutable, so a refused chunk cannot harm it."""

from typing import NamedTuple

from anyols import _tuning
from anyols._backend import Backend, Shape
from anyols._data.moments import centred
from anyols._data.source import Source
from anyols._merge.digest import Digest, condensed, copied, in_tiers, is_uneven, shrunk, stacked
from anyols._merge.gram_sum import GramSum


class Stream(NamedTuple):
    batch: Shape
    lead: int
    digests: tuple[Digest, ...] = ()
    sums: GramSum | None = None
    merges: int = 0  # how often digests were shrunk together
    wait: int = 0  # chunks until a Gram matrix, which failed, is tried again
    coarse: bool = False  # whether float32 rows were summed only as finely as their own rounding

    def plus_rows(self, source: Source) -> "Stream":
        backend, n, m, stream = source.backend, source.n, source.m, self
        few = n * (m + source.k) <= _tuning.SMALL_CHUNK or n <= 2 * m
        if self.wait:
            stream = self._replace(wait=self.wait - 1)
        elif n > m // 16 and (not few or self.sums or (source.dtype != backend.wide and n > max(32, m))):
            if (grown := self._plus_gram(source)) is not None:
                return grown
            stream = self._replace(wait=16)
        if few:
            return stream.plus(backend, (copied(source.block()),))
        digest = condensed(source)
        return stream.plus(
            backend, (in_tiers(source) if source.weighs and is_uneven(backend, digest) else digest,)
        )

    def plus(self, backend: Backend, more: tuple[Digest, ...]) -> "Stream":
        digests = self.digests + more
        # Rounding grows with the number of merges that a row goes through. So the first digest, which holds
        # the most, sits out all but about √merges of them.
        first = int(self.merges > 0 and self.merges != round(self.merges**0.5) ** 2)
        held = sum(digest.X.shape[-2] for digest in digests[1:])
        m = self.lead + digests[0].X.shape[-1] if digests else 0
        if held > max(4 * m, min(16 * m + 16, 2**18 // (m + 1))):  # enough to be worth a factorisation
            merged = self._shrunk(backend, stacked(backend, self.batch, digests[first:]))
            return self._replace(digests=(*digests[:first], merged), merges=self.merges + 1)
        if len(digests) > 32:
            digests = (digests[0], stacked(backend, self.batch, digests[1:]))
        return self._replace(digests=digests)

    def parts(self, backend: Backend) -> tuple[Digest, ...]:
        """All the state as digests."""
        return self.digests if self.sums is None else (*self.digests, self.sums.digest(backend))

    def whole(self, backend: Backend) -> Digest:
        return stacked(backend, self.batch, self.parts(backend))

    def settled(self, backend: Backend) -> "Stream":
        """With all the state in one small digest."""
        return Stream(
            self.batch, self.lead, (self._shrunk(backend, self.whole(backend)),), coarse=self.coarse
        )

    def _shrunk(self, backend: Backend, digest: Digest) -> Digest:
        return shrunk(backend, self.lead, digest, tiers=is_uneven(backend, digest))

    def _plus_gram(self, source: Source) -> "Stream | None":
        """None if a Gram matrix would lose digits, or the values are bad."""
        backend, stream, sums = source.backend, self, self.sums
        frame, basis = (source.frame(backend.wide), None) if sums is None else (sums.frame, sums.basis)
        for _ in range(3):
            moments = source.moments(frame, gram=True, basis=basis.W if basis else None, rotate=True)
            total = GramSum(frame, moments, None, basis) if stream.sums is None else stream.sums.plus(moments)
            suits, near, within_limits = total.checks(source)
            if not suits:
                return None
            if near and source.dtype != backend.wide:  # float64 resolves all that float32 data can
                return stream._replace(sums=total, coarse=True)
            if near and (vetted := total if within_limits else total.vetted(source)) is not None:
                return stream._replace(sums=vetted)
            # Start a new sum, in a frame or a basis that suits these rows.
            if basis is not None:
                if stream.sums is None:
                    return None
                frame, basis = source.frame(backend.wide), None
            elif not near:
                frame = source.frame(backend.wide) if source.sparse else centred(backend, frame, moments)
            elif (basis := total.whitening(backend)) is None:
                return None
            stream = stream._replace(sums=None).plus(backend, stream.parts(backend)[len(stream.digests) :])
        return None
