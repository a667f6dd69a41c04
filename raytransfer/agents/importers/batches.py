"""Batches of observations in a task's own space, to try an agent on and to hand to it."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import Tensor, from_numpy

from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout

SAMPLES = 32
# Bounds further apart than this stand for "none", and say nothing of the values between them.
WIDEST_BOUNDS = 1e4


def sample_observations(layout: Layout, space: gym.Space) -> Tensor:
    """The same few observations each time, as an imported network is given them."""
    raw = _sample(space, np.random.default_rng(0)).reshape(SAMPLES, *layout.raw_shape)
    return layout.observations(from_numpy(layout.states(raw)).float()).contiguous()


def unflatten(space: gym.Space, batch: np.ndarray) -> Any:
    """The nearest observations of `space`, batched as a Gymnasium vector environment does it.

    `batch` holds floats: Box observations, or others as Gymnasium flattens them. They may have
    come through a map, and so need not be whole numbers or one-hot.
    """
    if isinstance(space, spaces.Dict):
        return {key: unflatten(part, batch[:, where]) for key, part, where in parts(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(unflatten(part, batch[:, where]) for _, part, where in parts(space))
    if isinstance(space, spaces.Discrete):
        return batch.argmax(axis=1) + int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        one_hots = np.split(batch, space.nvec.cumsum()[:-1], axis=1)
        chosen = np.stack([each.argmax(axis=1) for each in one_hots], axis=1)
        return (chosen.reshape(-1, *space.shape) + space.start).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return (batch > 0.5).reshape(-1, *space.shape).astype(space.dtype)
    if not isinstance(space, spaces.Box):
        raise InputError(f"observations in {space} cannot be batched for an agent")
    batch = batch.reshape(-1, *space.shape)
    if np.dtype(space.dtype).kind != "f":
        batch = np.rint(batch).clip(space.low, space.high)
    return batch.astype(space.dtype)


def parts(space: spaces.Dict | spaces.Tuple) -> Iterator[tuple[Any, gym.Space, slice]]:
    """Each key or index, its space, and where Gymnasium's flattening puts it."""
    start = 0
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        size = spaces.flatdim(part)
        yield key, part, slice(start, start + size)
        start += size


def _sample(space: gym.Space, random: np.random.Generator) -> np.ndarray:
    """Flattened. `space.sample` would advance the user's generator, and overflows on wide Boxes."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.hstack([_sample(part, random) for _, part, _ in parts(space)])
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return np.hstack([random.multinomial(1, np.full(n, 1 / n), SAMPLES) for n in sizes])
    box: Any = spaces.flatten_space(space)
    low, high = box.low.astype(float), box.high.astype(float)
    wide = high / 2 - low / 2 > WIDEST_BOUNDS / 2
    shape = (SAMPLES, *box.shape)
    values = random.uniform(np.where(wide, -2, low), np.where(wide, 2, high), shape).clip(low, high)
    return values if box.dtype.kind == "f" else np.rint(values)
