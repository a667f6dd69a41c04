"""From recorded observations to a task's states, and to its space where there is no env."""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from raytransfer.errors import InputError
from raytransfer.tasks.environments import Task
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.recordings.columns import Columns
from raytransfer.tasks.spaces import leaves

# Noise may take a float this share of its range beyond a bound.
OVERSHOOT = 0.1
MOST_DISCRETE_STATES = 1_000_000


def recorded_space(columns: Columns) -> gym.Space:
    """The observation space of a recording that has no env."""
    shape, dtype = columns.observation_shape, columns.observation_dtype
    if dtype.kind in "iu" and math.prod(shape) == 1:
        names = filter(columns.has, ("observations", "next_observations"))
        chunks = [each for name in names for each in columns.chunks(name, columns.observation_rows)]
        first = min(0, *(int(chunk.min()) for chunk in chunks))
        count = max(int(chunk.max()) for chunk in chunks) + 1 - first
        if count > MOST_DISCRETE_STATES:
            raise InputError(
                f"{columns.file} numbers its states up to {count:,}, and the most is "
                f"{MOST_DISCRETE_STATES:,}; if they are measurements, save them as floats"
            )
        return spaces.Discrete(count, start=first)
    if dtype == np.uint8:
        frames = spaces.Box(0, 255, shape, np.uint8)
    else:
        sample = columns.sample()
        low, high = (-1, 1) if sample.min() < -OVERSHOOT else (0, 1)
        if sample.max() > 1 + OVERSHOOT:
            low, high = 0, 255
        frames = spaces.Box(low, high, shape, np.float32)
    if Layout.of(frames, columns.sample).pixels:
        return frames
    return spaces.Box(-np.inf, np.inf, shape)


class Conversion:
    """Checks batches of a recording's observations against `task`, and gives their states."""

    def __init__(self, columns: Columns, task: Task) -> None:
        self._file, self._layout, self._space = columns.file, task.layout, task.observation_space
        varied = task.make_chain().changes_values
        # A variant takes observations out of the environment's own space.
        self._is_bounded = task.live and not varied
        given, wanted = _squeezed(columns.observation_shape), task.layout.raw_shape
        self._needs_flattening = self._is_transposed = False
        if given != _squeezed(wanted):
            if task.layout.flattened and not varied:
                self._needs_flattening = math.prod(given) == sum(_sizes(self._space))
            elif task.layout.channels_last and len(wanted) == 3:
                # Stable-Baselines3 stores frames with their channels first.
                self._is_transposed = given == _squeezed((wanted[2], *wanted[:2]))
            if not (self._needs_flattening or self._is_transposed):
                raise InputError(
                    f"{self._file} has observations of shape {columns.observation_shape}, which "
                    f"do not fit those of {task}, {wanted}"
                )
        self._is_scaled_to_1 = (
            task.layout.pixels
            and task.layout.pixel_range == (0, 255)
            and columns.observation_dtype.kind == "f"
            and columns.sample().max() <= 1
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        shape = self._layout.raw_shape
        if self._needs_flattening:
            ends = np.cumsum(_sizes(self._space))[:-1]
            parts = np.split(batch.reshape(len(batch), -1), ends, axis=1)
            batch = np.hstack(list(map(self._flattened, leaves(self._space), parts, strict=True)))
        elif self._is_transposed:
            batch = np.moveaxis(batch.reshape(-1, shape[2], *shape[:2]), 1, -1)
        batch = batch.reshape(-1, *shape)
        if self._is_scaled_to_1:
            batch = batch * 255
        if self._is_bounded:
            self._check_bounds(batch)
        try:
            return self._layout.states(batch)
        except InputError as error:
            raise InputError(f"{self._file}: {error}") from None

    def _flattened(self, space: gym.Space, values: np.ndarray) -> np.ndarray:
        """Gymnasium's `flatten`, for a whole batch."""
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return values
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        places = values - np.ravel(space.start)
        self._refuse(values[(places < 0) | (places >= counts) | (places % 1 != 0)])
        flat = np.zeros((len(values), counts.sum()), np.float32)
        np.put_along_axis(flat, places.astype(int) + counts.cumsum() - counts, 1, axis=1)
        return flat

    def _check_bounds(self, batch: np.ndarray) -> None:
        box = spaces.flatten_space(self._space)
        assert isinstance(box, spaces.Box)
        low, high = box.low.astype(float), box.high.astype(float)
        slack = np.zeros_like(low)
        if box.low.dtype.kind == "f":
            # A half-open range has no size to take a share of.
            slack = OVERSHOOT * np.nan_to_num(high / 2 - low / 2, posinf=0.5) * 2
        flat = batch.reshape(len(batch), -1)
        least, most = flat.min(axis=0), flat.max(axis=0)
        self._refuse(np.r_[least[least + slack < low], most[most - slack > high]])

    def _refuse(self, outside: np.ndarray) -> None:
        if outside.size:
            raise InputError(
                f"{self._file} has an observation with the value {outside[0]:g}, outside the "
                f"environment's {self._space}"
            )


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _sizes(space: gym.Space) -> list[int]:
    """The numbers in an observation of each part of `space`, before it is flattened."""
    return [math.prod(leaf.shape or ()) for leaf in leaves(space)]
