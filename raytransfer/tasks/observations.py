"""One form for every observation space: a state is a stack of planes.

Pixels become uint8 (planes, height, width); anything else becomes float32 (1, features).
"""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from raytransfer.errors import InputError

# Smaller grids are too small for the convolutions, and are read as vectors.
MIN_FRAME_SIDE = 20


@dataclass(frozen=True)
class Layout:
    raw_shape: tuple[int, ...]
    state_shape: tuple[int, ...]
    channels_last: bool = False
    pixel_range: tuple[float, float] = (0.0, 255.0)
    flattened: bool = False
    """The task's own space is not a Box, and Gymnasium flattens it to one first."""

    @classmethod
    def of(cls, space: gym.Space) -> "Layout":
        if not isinstance(space, gym.spaces.Box):
            if not space.is_np_flattenable:
                raise InputError(f"observations have no fixed size: {space}")
            size = gym.spaces.flatdim(space)
            return cls((size,), (1, size), flattened=True)
        shape = tuple(int(size) for size in space.shape)
        channels_last = len(shape) >= 3 and shape[-1] <= 16
        frame = shape[-3:-1] if channels_last else shape[-2:]
        size = int(np.prod(shape))
        if len(frame) < 2 or min(frame) < MIN_FRAME_SIDE or not space.is_bounded():
            return cls(shape, (1, size))
        state_shape = (size // (frame[0] * frame[1]), *frame)
        if space.dtype == np.uint8 and space.high.max() > 1:
            return cls(shape, state_shape, channels_last)
        pixel_range = (float(space.low.min()), float(space.high.max()))
        return cls(shape, state_shape, channels_last, pixel_range)

    @property
    def pixels(self) -> bool:
        return len(self.state_shape) == 3

    def states(self, observations: ArrayLike) -> np.ndarray:
        """A batch of raw observations as a batch of states."""
        batch = np.asarray(observations)
        if batch.shape[1:] != tuple(self.raw_shape):
            expected = ", ".join(map(str, ("batch", *self.raw_shape)))
            raise InputError(f"observations have shape {batch.shape}, not ({expected})")
        if batch.dtype.kind == "f" and not np.isfinite(batch).all():
            raise InputError("observations hold NaN or infinity")
        if not self.pixels:
            return batch.reshape(-1, *self.state_shape).astype(np.float32)
        low, high = self.pixel_range
        if batch.dtype != np.uint8 or high != 255:
            batch = np.rint((batch - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
        if self.channels_last:
            batch = np.moveaxis(batch, -1, -3)
        return np.ascontiguousarray(batch).reshape(-1, *self.state_shape)

    def arranged(self, states: Any) -> Any:
        """An array or tensor of states, in the shape of raw observations."""
        if not self.channels_last:
            return states.reshape(-1, *self.raw_shape)
        *stack, height, width, channels = self.raw_shape
        return states.reshape(-1, *stack, channels, height, width).swapaxes(-3, -2).swapaxes(-2, -1)

    def observations(self, states: Any) -> Any:
        """The inverse of `states`, as floats."""
        low, high = self.pixel_range
        arranged = self.arranged(states)
        return arranged * ((high - low) / 255) + low if self.pixels else arranged
