"""Variants of Box actions. What an actuator is asked for beyond its bounds is clipped."""

import gymnasium as gym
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


def permute_actuators(spaces: Spaces, order: NonNegativeInt | list[int]) -> Change:
    """New actuator i drives the task's `order[i]`, and has its bounds."""
    own = spaces.actuators.space
    drives = permutation(spaces.actions, order)
    driven_by = np.argsort(drives)
    low, high = (bound.ravel()[drives].reshape(own.shape) for bound in (own.low, own.high))
    box = gym.spaces.Box(low, high, dtype=low.dtype.type)
    return Change(actuate=lambda actions: actions[:, driven_by], box=box)


def scale_actuators(spaces: Spaces, factors: OneOrEach) -> Change:
    """About the middle of each range, so that -1 reverses an actuator within its bounds."""
    middle, each = spaces.actuators.middle, one_or_each(spaces.actions, factors)
    return Change(actuate=lambda actions: middle + each * (actions - middle))


def mix_actuators(spaces: Spaces, matrix: NonNegativeInt | Matrix) -> Change:
    """The task gets `matrix @ action`, with each range as -1 to 1. A drawn one is orthogonal."""
    middle, half_range = spaces.actuators.middle, spaces.actuators.half_range
    if isinstance(matrix, int):
        drawn = ortho_group.rvs(spaces.actions, random_state=np.random.default_rng(matrix))
        matrix = np.atleast_2d(drawn).tolist()
    # An actuator with no range is always at its middle.
    weights = half_range[:, None] * square(spaces.actions, matrix)
    weights /= np.where(half_range > 0, half_range, 1)
    return Change(actuate=lambda actions: middle + (actions - middle) @ weights.T)
