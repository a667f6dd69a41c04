"""Action spaces, and the form that actions have within the package.

A Discrete action is a number from 0. A Box action is a flat float32 vector in the task's units.
"""

import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from raytransfer.errors import InputError

ActionSpace = Discrete | Box


def checked_actions(space: gym.Space, owner: object) -> ActionSpace:
    """`space`, if it is of a kind that the package can act in."""
    if isinstance(space, Discrete) or (isinstance(space, Box) and action_size(space)):
        return space
    raise InputError(f"{owner} has actions {space}; they must be Discrete or a Box")


def is_continuous(space: ActionSpace) -> bool:
    return isinstance(space, Box)


def action_size(space: ActionSpace) -> int:
    """The number of actions, or of actuators."""
    return math.prod(space.shape) if isinstance(space, Box) else int(space.n)


def action_bounds(space: ActionSpace) -> tuple[np.ndarray, np.ndarray]:
    """A Box's flat float32 low and high, for random play and scaling. Infinity counts as 1."""
    assert isinstance(space, Box)
    low, high = (bound.astype(np.float32).ravel() for bound in (space.low, space.high))
    # Beside a finite bound that is beyond 1, the range is 2 wide.
    return (
        np.where(np.isfinite(low), low, np.where(high > -1, -1, high - 2)),
        np.where(np.isfinite(high), high, np.where(low < 1, 1, low + 2)),
    )


def to_env(space: ActionSpace, outputs: np.ndarray) -> np.ndarray:
    """From a batch of a policy's outputs to a batch of actions that the environment accepts."""
    if isinstance(space, Discrete):
        return outputs.argmax(axis=1) + int(space.start)
    actuators = Actuators(space)
    return actuators.for_env(actuators.clipped(outputs))


class Actuators:
    """A Box of actions, with what each step needs of it worked out once."""

    def __init__(self, space: Box) -> None:
        self.space, self.count = space, action_size(space)
        low, high = action_bounds(space)
        self.middle, self.half_range = low / 2 + high / 2, high / 2 - low / 2
        self._low, self._high = (end.astype(np.float32).ravel() for end in (space.low, space.high))
        self._shape, self._dtype = (-1, *space.shape), np.dtype(space.dtype)
        self._is_whole, self._is_float32 = self._dtype.kind != "f", self._dtype == np.float32

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Uniform within the bounds."""
        reach = self.half_range + 0.5 if self._is_whole else self.half_range
        return self.clipped(self.middle + reach * rng.uniform(-1, 1, (count, self.count)))

    def clipped(self, outputs: np.ndarray) -> np.ndarray:
        """The nearest actions that can be taken, as a new (batch, actuators) array."""
        actions = np.asarray(outputs, np.float32)
        if actions.shape[1:] != (self.count,):
            if not actions.ndim or math.prod(actions.shape[1:]) != self.count:
                raise InputError(
                    f"actions have shape {actions.shape}, not (batch, {self.count}) as in "
                    f"{self.space}"
                )
            actions = actions.reshape(-1, self.count)
        if np.count_nonzero(np.isfinite(actions)) < actions.size:
            raise InputError("the policy gave an action of NaN or infinity")
        # Several times faster than np.clip on a few numbers.
        actions = np.minimum(np.maximum(actions, self._low), self._high)
        return actions.round() if self._is_whole else actions

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        """Clipped actions in the space's shape and dtype. A copy, which the env may change."""
        shaped = actions.astype(self._dtype).reshape(self._shape)
        # Another dtype's bounds may lie between two float32 numbers.
        return shaped if self._is_float32 else shaped.clip(self.space.low, self.space.high)
