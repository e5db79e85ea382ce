"""Libraries that only a few calls need."""

import importlib
from typing import Any


def library(name: str, what: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise ImportError(f"{what} needs {package}. Install it with: pip install {package}") from error
