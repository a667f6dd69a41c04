"""Numba's settings for code that runs on every step."""

from typing import Any

from numba import njit

# Numba's reference counting of arrays would take most of a maze step, so it is switched off.
# Functions compiled this way cannot allocate arrays.
UNCOUNTED: Any = {"forceinline": True, "_nrt": False}
uncounted = njit(cache=True, **UNCOUNTED)
