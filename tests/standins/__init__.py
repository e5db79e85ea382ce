"""Stand-ins for a GPU, which run device code on a CPU.

They follow a reading of CuPy 14.2 and PyTorch 2.13. They show nothing of cuBLAS's rounding, streams, graph
capture or speed, so a pass here is no claim about a card.
"""

import importlib
import sys
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent


def load_cupy():
    """The installed CuPy if it finds a card, and otherwise the stand-in, under the name `cupy`."""
    with suppress(ImportError, RuntimeError):
        if (cupy := importlib.import_module("cupy")).cuda.is_available():
            return cupy
    for name in [name for name in sys.modules if name.partition(".")[0] in ("cupy", "cupyx")]:
        del sys.modules[name]
    sys.path.insert(0, str(HERE))
    return importlib.import_module("cupy")


def is_stand_in(module):
    return HERE in Path(module.__file__).resolve().parents
