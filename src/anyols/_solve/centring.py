"""Take out, or put back, the direction of the intercept."""

from anyols._backend import Array, Backend


class Centring:
    """Coordinates for what is orthogonal to v, a unit column with no negative entry, or to nothing.

    They come from the Householder reflection that takes v to the first axis.
    """

    def __init__(self, backend: Backend, v: Array) -> None:
        self.backend, self.v = backend, v
        self.tail = v[..., 1:, :] / (1 + v[..., :1, :])

    def down(self, a: Array) -> Array:
        return a[..., 1:, :] - self.tail * (self.v.mT @ a + a[..., :1, :]) if self.v.shape[-1] else a

    def up(self, a: Array) -> Array:
        """The transpose of `down`."""
        if not self.v.shape[-1]:
            return a
        along = self.tail.mT @ a
        return self.backend.join(-along, a, axis=-2) - self.v * along
