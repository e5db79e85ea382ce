from cupy.cuda import runtime
from cupy.cuda.device import Device

__all__ = ["Device", "Stream", "is_available", "runtime"]


class Stream:
    """array-api-compat asks for the name."""


def is_available():
    return True
