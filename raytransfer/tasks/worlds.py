"""One way to step any task, from compiled code or plain Python.

A world is a maze's or a car's model, which Numba compiles, or any other Gymnasium environment.
`reset` and `step` change a float64 state array in place.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numba.extending import overload

from raytransfer.errors import InputError
from raytransfer.tasks.compiled import UNCOUNTED
from raytransfer.tasks.maze import Maze, MazeModel, maze_reset, maze_step
from raytransfer.tasks.mountain_car import CarModel, MountainCar, car_reset, car_step

World = MazeModel | CarModel | gym.Env
_COMPILED: dict[type, Any] = {MazeModel: (maze_reset, maze_step), CarModel: (car_reset, car_step)}


def world_of(env: gym.Env) -> World:
    """The model if `env` is exactly one of ours; a user's wrapper or subclass must be stepped."""
    inner = env.env if isinstance(env, gym.wrappers.OrderEnforcing) else env
    return inner.model if type(inner) in (Maze, MountainCar) else env  # type: ignore[attr-defined]


def action_count(env: gym.Env) -> int:
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise InputError(f"{env.unwrapped} has actions {env.action_space}; they must be Discrete")
    return int(env.action_space.n)


def to_state(space: gym.Space, observation: Any) -> np.ndarray:
    """A countable observation becomes its number; any other, its flattened values."""
    if isinstance(space, gym.spaces.Discrete):
        return np.array([observation - space.start], float)
    if sizes := discrete_sizes(space):
        parts = [value - part.start for value, part in zip(observation, space, strict=True)]  # type: ignore[call-overload]
        return np.array([np.ravel_multi_index(parts, sizes)], float)
    return np.asarray(gym.spaces.flatten(space, observation), float)


def discrete_sizes(space: gym.Space) -> list[int]:
    """The sizes of a countable space's parts; empty for any other."""
    is_product = isinstance(space, gym.spaces.Tuple | gym.spaces.MultiDiscrete)
    parts: list[Any] = list(space) if is_product else [space]  # type: ignore[call-overload]
    countable = all(isinstance(part, gym.spaces.Discrete) for part in parts)
    return [int(part.n) for part in parts] if countable else []


def reset(world: Any, state: np.ndarray, anywhere: bool, rng: Any) -> None:
    """Start an episode. `anywhere` draws from all states, where the world allows it."""
    state[:] = to_state(world.observation_space, world.reset(seed=int(rng.integers(2**31)))[0])


def step(world: Any, state: np.ndarray, action: int, rng: Any) -> tuple[float, bool, bool]:
    """The reward, and whether the episode terminated or was truncated."""
    observation, reward, terminated, truncated, _ = world.step(action + world.action_space.start)
    state[:] = to_state(world.observation_space, observation)
    return float(reward), bool(terminated), bool(truncated)


@overload(reset)
def _compiled_reset(world: Any, state: Any, anywhere: Any, rng: Any) -> Callable[..., None]:
    own_reset = _COMPILED[world.instance_class][0]

    def compiled(world: Any, state: Any, anywhere: Any, rng: Any) -> None:
        own_reset(world, state, anywhere, rng)

    return compiled


@overload(step, jit_options=UNCOUNTED)
def _compiled_step(world: Any, state: Any, action: Any, rng: Any) -> Callable[..., Any]:
    own_step = _COMPILED[world.instance_class][1]

    def compiled(world: Any, state: Any, action: Any, rng: Any) -> tuple[float, bool, bool]:
        reward, terminated = own_step(world, state, action, rng)
        return reward, terminated, False

    return compiled
