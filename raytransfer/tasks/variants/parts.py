"""What a variant is: a function of a task's `Spaces` and its own argument, giving a `Change`."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import FiniteFloat

from raytransfer.tasks.actions import Actuators

OneOrEach = FiniteFloat | list[FiniteFloat]
Matrix = list[list[FiniteFloat]]
Show = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From planes and their ticks to the same planes, disguised.

Planes are uint8 (n, height, width) or float32 (n, features). A tick numbers the step on which a
plane was first seen, so that what changes with time stays put as a frame moves through a stack.
"""


class Change(NamedTuple):
    show: Show | None = None
    actions: np.ndarray | None = None
    """For each new Discrete action, the one that it performs."""
    sensors: int | None = None
    """The length of the vectors that `show` gives, if it is another."""
    actuate: Callable[[np.ndarray], np.ndarray] | None = None
    """From new Box actions, (n, actuators), to those that they perform, which are then clipped."""
    box: gym.spaces.Box | None = None
    """The space of the new actions that `actuate` takes, if it is another."""
    delay: int = 0
    """The steps by which observations arrive late."""
    wrap: Callable[[gym.Env], gym.Env] | None = None
    """Changes the environment itself, and leaves its spaces as they are."""


class Spaces(NamedTuple):
    plane: tuple[int, ...]
    actions: int
    """The number of Discrete actions, or of a Box's actuators."""
    box: gym.spaces.Box | None = None
    """The action space, if it is a Box."""

    @property
    def frame(self) -> tuple[int, int]:
        if len(self.plane) != 2:
            raise ValueError("it changes frames, and the task gives vectors")
        return self.plane[0], self.plane[1]

    @property
    def sensors(self) -> int:
        if len(self.plane) != 1:
            raise ValueError("it changes vectors, and the task gives frames")
        return self.plane[0]

    @property
    def actuators(self) -> Actuators:
        if self.box is None:
            raise ValueError("it changes Box actions, and the task's are Discrete")
        return Actuators(self.box)


def shuffled(count: int, seed: int) -> np.ndarray:
    """A permutation that moves something, if it can."""
    rng, order = np.random.default_rng(seed), np.arange(count)
    while count > 1 and (order == np.arange(count)).all():
        order = rng.permutation(count)
    return order


def permutation(count: int, order: int | list[int]) -> np.ndarray:
    """The one that is given, or one drawn from a seed."""
    places = shuffled(count, order) if isinstance(order, int) else np.array(order)
    if sorted(places) != list(range(count)):
        raise ValueError(f"it should hold each of 0 to {count - 1} once")
    return places


def one_or_each(count: int, values: OneOrEach) -> np.ndarray:
    if np.shape(values) not in ((), (count,)):
        raise ValueError(f"it should be one number, or {count}")
    return np.array(values, np.float32)


def square(count: int, matrix: Matrix) -> np.ndarray:
    if [len(row) for row in matrix] != [count] * count:
        raise ValueError(f"it should have {count} rows of {count} numbers")
    return np.array(matrix, np.float32)
