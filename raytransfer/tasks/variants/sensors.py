"""Variants of vector observations. All are affine."""

import numpy as np
from numpy.typing import ArrayLike
from pydantic import FiniteFloat, NonNegativeInt
from scipy.stats import ortho_group

from raytransfer.tasks.variants.parts import Change, Spaces, shuffled

OneOrEach = FiniteFloat | list[FiniteFloat]


def permute_sensors(spaces: Spaces, order: NonNegativeInt | list[int]) -> Change:
    count = spaces.sensors
    places = shuffled(count, order) if isinstance(order, int) else np.array(order)
    if sorted(places) != list(range(count)):
        raise ValueError(f"it should hold each of 0 to {count - 1} once")
    return Change(lambda vectors, ticks: vectors[:, places])


def scale_sensors(spaces: Spaces, factors: OneOrEach) -> Change:
    each = _each(spaces, factors)
    return Change(lambda vectors, ticks: vectors * each)


def shift_sensors(spaces: Spaces, offsets: OneOrEach) -> Change:
    each = _each(spaces, offsets)
    return Change(lambda vectors, ticks: vectors + each)


def mix_sensors(spaces: Spaces, matrix: NonNegativeInt | list[list[FiniteFloat]]) -> Change:
    """A drawn matrix turns, stretches by 0.5 to 2, and turns again."""
    count = spaces.sensors
    if isinstance(matrix, int):
        rng = np.random.default_rng(matrix)
        first, second = (ortho_group.rvs(count, random_state=rng) for _ in range(2))
        matrix = np.atleast_2d(first * 2 ** rng.uniform(-1, 1, count) @ second).tolist()
    if [len(row) for row in matrix] != [count] * count:
        raise ValueError(f"it should have {count} rows of {count} numbers")
    weights = np.array(matrix, np.float32)
    return Change(lambda vectors, ticks: vectors @ weights.T)


def _each(spaces: Spaces, values: ArrayLike) -> np.ndarray:
    if np.shape(values) not in ((), (spaces.sensors,)):
        raise ValueError(f"it should be one number, or {spaces.sensors}")
    return np.array(values, np.float32)
