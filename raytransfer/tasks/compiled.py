"""Numba's settings for code that runs on every step."""

from typing import Any

from numba import njit

# Counting references to arrays would take most of a maze step. Such code cannot allocate.
UNCOUNTED: Any = {"forceinline": True, "_nrt": False}
uncounted = njit(cache=True, **UNCOUNTED)
