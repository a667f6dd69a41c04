"""Variants of vector observations. All are affine."""

import numpy as np
from pydantic import NonNegativeInt
from scipy.stats import ortho_group

from raytransfer.tasks.variants.parts import (
    Change,
    Matrix,
    OneOrEach,
    Spaces,
    one_or_each,
    permutation,
    square,
)


def permute_sensors(spaces: Spaces, order: NonNegativeInt | list[int]) -> Change:
    places = permutation(spaces.sensors, order)
    return Change(lambda vectors, ticks: vectors[:, places])


def scale_sensors(spaces: Spaces, factors: OneOrEach) -> Change:
    each = one_or_each(spaces.sensors, factors)
    return Change(lambda vectors, ticks: vectors * each)


def shift_sensors(spaces: Spaces, offsets: OneOrEach) -> Change:
    each = one_or_each(spaces.sensors, offsets)
    return Change(lambda vectors, ticks: vectors + each)


def mix_sensors(spaces: Spaces, matrix: NonNegativeInt | Matrix) -> Change:
    """A drawn matrix turns, stretches by 0.5 to 2, and turns again."""
    count = spaces.sensors
    if isinstance(matrix, int):
        rng = np.random.default_rng(matrix)
        first, second = (ortho_group.rvs(count, random_state=rng) for _ in range(2))
        matrix = np.atleast_2d(first * 2 ** rng.uniform(-1, 1, count) @ second).tolist()
    weights = square(count, matrix)
    return Change(lambda vectors, ticks: vectors @ weights.T)
