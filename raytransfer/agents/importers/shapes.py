"""From a task's spaces to those that an agent was trained on."""

from math import prod

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

from raytransfer.agents.importers.layers import ChannelsFirst
from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout


class MissingWrapperError(InputError):
    """The task's spaces are not those that the agent was trained on."""


def channels_first(layout: Layout, shape: tuple[int, ...], name: str) -> list[nn.Module]:
    """Layers that give `shape`: the observations' own, or that of their planes, channels first."""
    raw = layout.raw_shape
    if shape == raw:
        return []
    if len(raw) == 3 and shape == (raw[2], *raw[:2]):
        return [ChannelsFirst()]
    if layout.pixels and shape == layout.state_shape:
        moved = [ChannelsFirst()] if layout.channels_last else []
        return [*moved, nn.Flatten(), nn.Unflatten(1, shape)]
    # A stack of vectors, as VecFrameStack lays it out.
    if len(raw) == 2 and shape == (prod(raw),):
        return [nn.Flatten()]
    raise wrong_observations(name, f"of shape {shape}", raw)


def unflattening(taken: gym.Space, given: gym.Space, name: str) -> list[nn.Module]:
    """Layers from flattened observations of `given` to `taken`'s shape. One-hots stay so."""
    if isinstance(taken, spaces.Box) and isinstance(given, spaces.Box):
        shape = given.shape or (1,)
        if taken.shape == (prod(shape),):
            return []
        return [nn.Unflatten(1, shape), *channels_first(Layout(shape, (1,)), taken.shape, name)]
    if taken != given:
        raise wrong_observations(name, f"in {taken}", given)
    return [nn.Unflatten(1, given.shape)] if isinstance(given, spaces.MultiBinary) else []


def check_keys(taken: spaces.Dict, given: gym.Space, name: str) -> None:
    if not isinstance(given, spaces.Dict) or set(given.keys()) != set(taken.keys()):
        raise wrong_observations(name, f"in {taken}", given)


def check_actions(own: object, given: gym.Space, name: str) -> None:
    """That an agent's own action space, if it has one, is the task's."""
    if not isinstance(own, gym.Space):
        return
    if isinstance(own, spaces.Discrete) and isinstance(given, spaces.Discrete):
        if own.n != given.n:
            raise InputError(f"{name} has {own.n} actions, and the task has {given.n}")
        return
    mismatch = f"{name} has actions in {own}, and the task's are in {given}"
    if not (isinstance(own, spaces.Box) and isinstance(given, spaces.Box)):
        raise InputError(mismatch)
    if own.low.size != given.low.size:
        raise InputError(mismatch)
    bounds = [np.r_[box.low.ravel(), box.high.ravel()] for box in (own, given)]
    if not np.allclose(bounds[0], bounds[1]):
        raise MissingWrapperError(
            f"{mismatch}; name an env that has the wrappers it was trained with, such as "
            "gymnasium.wrappers.RescaleAction"
        )


def wrong_observations(name: str, taken: object, given: object) -> InputError:
    return MissingWrapperError(
        f"{name} takes observations {taken}, and the task gives {given}; name an env that has the "
        "wrappers it was trained with"
    )
