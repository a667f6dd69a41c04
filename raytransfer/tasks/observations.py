"""One form for every observation space: a state is a stack of planes.

Pixels become uint8 (planes, height, width); anything else becomes float32 (1, features).
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from raytransfer.errors import InputError
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.spaces import flatten, from_json, leaves, nearest_member, to_json

# Smaller grids are too small for the convolutions, and are read as vectors.
MIN_FRAME_SIDE = 20
IMAGE_RANGES = {(0, 1), (-1, 1), (-0.5, 0.5), (0, 255)}


@dataclass(frozen=True)
class Layout:
    """How a task's raw observations become states."""

    raw_shape: tuple[int, ...]
    state_shape: tuple[int, ...]
    channels_last: bool = False
    pixel_range: tuple[float, float] = (0.0, 255.0)
    """The raw values of black and of white."""
    flattened: bool = False
    """The task's own space is not a Box, and Gymnasium flattens it to one first."""

    def __post_init__(self) -> None:
        # JSON gives lists.
        for name in ("raw_shape", "state_shape", "pixel_range"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @classmethod
    def of(cls, space: gym.Space, samples: Callable[[], ArrayLike] | None = None) -> Layout:
        """`samples` gives a few observations, to tell frames of floats from tables."""
        if not isinstance(space, gym.spaces.Box):
            return cls.of_vectors(space)
        shape = tuple(int(size) for size in space.shape)
        channels_last = len(shape) >= 3 and shape[-1] <= 16
        frame = shape[-3:-1] if channels_last else shape[-2:]
        size = int(np.prod(shape))
        is_large = len(frame) == 2 and min(frame) >= MIN_FRAME_SIDE
        if not (is_large and (pixel_range := _pixel_range(space, samples))):
            return cls.of_vectors(space)
        return cls(shape, (size // (frame[0] * frame[1]), *frame), channels_last, pixel_range)

    @classmethod
    def of_vectors(cls, space: gym.Space) -> Layout:
        """For observations that are known not to be frames."""
        size = int(_flat_size(space))
        if isinstance(space, gym.spaces.Box):
            return cls(tuple(map(int, space.shape)), (1, size))
        return cls((size,), (1, size), flattened=True)

    @property
    def colours(self) -> int:
        """The planes of one frame: 3 for RGB, or 1."""
        if not self.pixels or len(self.raw_shape) < 3:
            return 1
        return 3 if self.raw_shape[-1 if self.channels_last else -3] == 3 else 1

    @property
    def pixels(self) -> bool:
        return len(self.state_shape) == 3

    def states(self, observations: ArrayLike) -> np.ndarray:
        """A batch of raw observations as a batch of states."""
        batch = np.asarray(observations)
        if batch.shape[1:] != self.raw_shape:
            expected = ", ".join(map(str, ("batch", *self.raw_shape)))
            raise InputError(f"observations have shape {batch.shape}, not ({expected})")
        if batch.dtype.kind == "f" and np.count_nonzero(np.isfinite(batch)) < batch.size:
            raise InputError("observations hold NaN or infinity")
        if not self.pixels:
            return batch.reshape(-1, *self.state_shape).astype(np.float32)
        low, high = self.pixel_range
        if batch.dtype != np.uint8 or high != 255:
            levels = (batch - low) * (255 / (high - low))
            # Noise may overshoot a little. Frames on another scale would be clipped to nothing.
            if levels.size and not -255 <= levels.min() <= levels.max() <= 2 * 255:
                raise InputError(f"frames hold values far outside their bounds, {low} to {high}")
            batch = np.rint(levels).clip(0, 255).astype(np.uint8)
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


class TaskSpaces(NamedTuple):
    """A task's spaces, and how its observations become states."""

    observations: gym.Space
    actions: ActionSpace
    layout: Layout

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> TaskSpaces:
        spaces = from_json(data["observations"]), from_json(data["actions"])
        return cls(*spaces, Layout(**data["layout"]))

    def to_json(self) -> dict[str, Any]:
        spaces = {"observations": to_json(self.observations), "actions": to_json(self.actions)}
        return spaces | {"layout": asdict(self.layout)}

    def states(self, observations: Any) -> np.ndarray:
        """A batch of the environment's observations as states. A Dict's may be a dict of arrays."""
        if not self.layout.flattened:
            return self.layout.states(observations)
        if isinstance(observations, Mapping):
            observations = iterate(batch_space(self.observations), observations)
        try:
            flat = [flatten(self.observations, each) for each in observations]
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"give a batch of observations of {self.observations}: {error}"
            ) from None
        return self.layout.states(flat)

    def observation(self, state: np.ndarray) -> Any:
        """The member of the observation space that is nearest to one state."""
        return nearest_member(self.observations, self.layout.observations(state[None]).ravel())


def _flat_size(space: gym.Space) -> int:
    for leaf in leaves(space):
        try:
            gym.spaces.flatdim(leaf)
        except NotImplementedError, ValueError:
            raise InputError(
                f"observations hold a {type(leaf).__name__}, which has no fixed size; wrap the "
                "environment to leave it out, as MiniGrid's ImgObsWrapper does"
            ) from None
    return gym.spaces.flatdim(space)


def _pixel_range(
    space: gym.spaces.Box, samples: Callable[[], ArrayLike] | None
) -> tuple[float, float] | None:
    """None for a table of numbers, which 256 grey levels would ruin."""
    low, high = float(space.low.min()), float(space.high.max())
    if not space.is_bounded():
        return None
    if np.dtype(space.dtype).kind != "f":
        if low < 0 or high > 255:
            return None
        return (0.0, 255.0) if high > 1 else (0.0, 1.0)
    is_usual = (low, high) in IMAGE_RANGES
    if samples is None:
        return (low, high) if is_usual else None
    levels = (np.asarray(samples(), float) - low) * (255 / (high - low))
    spread = np.ptp(levels)
    is_exact = np.abs(levels - levels.round()).max() < 0.01 and (is_usual or spread >= 1)
    # A table's neighbouring cells are unrelated, and an image's are alike.
    roughness = max(np.median(np.abs(np.diff(levels, axis=axis))) for axis in (-1, -2))
    looks_like_images = spread > 16 and (len(space.shape) > 2 or roughness < spread / 10)
    return (low, high) if is_exact or (is_usual and looks_like_images) else None
