"""What a variant is: a function of a task's `Spaces` and its own argument, giving a `Change`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Show = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From planes and their ticks to the same planes, disguised.

Planes are uint8 (n, height, width) or float32 (n, features). A tick numbers the step on which a
plane was first seen, so that what changes with time stays put as a frame moves through a stack.
"""


class Change(NamedTuple):
    show: Show | None = None
    actions: np.ndarray | None = None
    """For each new action, the one that it performs."""


class Spaces(NamedTuple):
    plane: tuple[int, ...]
    actions: int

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


def shuffled(count: int, seed: int) -> np.ndarray:
    """A permutation that moves something, if it can."""
    rng, order = np.random.default_rng(seed), np.arange(count)
    while count > 1 and (order == np.arange(count)).all():
        order = rng.permutation(count)
    return order
