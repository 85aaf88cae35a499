"""Importing optional dependencies."""

import importlib
from types import ModuleType

from brainpy.errors import BrainpyError, Span


def require(module: str, *, extra: str, span: Span | None = None) -> ModuleType:
    """Import `module`, or say which of brainpy's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BrainpyError(
            f"this needs the '{extra}' extra, which is not installed ({error})",
            span,
            f'run pip install ".[{extra}]" in your brainpy checkout',
        ) from None
