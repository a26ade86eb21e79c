"""The libraries of file formats and containers, which a caller may not have."""

import sys
from importlib import import_module
from typing import Any


def library(name: str) -> Any:
    """Import a module that needs the `io` extra."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(f'this needs {error.name}: install it, or the extra, with pip install ".[io]"') from error


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing: a module that is not loaded has made no objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
