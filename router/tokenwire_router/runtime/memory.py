"""Gives freed memory back to the system."""

import ctypes
import sys

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def return_freed_memory() -> None:
    """Trims glibc's heaps, which otherwise keep freed memory. It blocks, but releases the GIL."""
    if _malloc_trim:
        _malloc_trim(0)
