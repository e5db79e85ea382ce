from contextlib import contextmanager

from cupy.linalg import _on_failure


@contextmanager
def errstate(*, linalg=None):
    token = _on_failure.set(linalg or _on_failure.get())
    try:
        yield
    finally:
        _on_failure.reset(token)
