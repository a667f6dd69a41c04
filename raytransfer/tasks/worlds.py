"""One way to step any task, from compiled code or plain Python.

A world is a maze's or a car's model, which Numba compiles, or any other Gymnasium environment.
`reset` and `step` change a float64 state array in place.
"""

import random
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numba.extending import overload

from raytransfer.errors import InputError
from raytransfer.tasks.compiled import UNCOUNTED
from raytransfer.tasks.maze import Maze, MazeModel, maze_reset, maze_step
from raytransfer.tasks.mountain_car import CarModel, MountainCar, car_reset, car_step
from raytransfer.tasks.spaces import flatten

# Action values are float32, and sums of larger numbers would overflow.
LARGEST_NUMBER = 1e30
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
    """A countable observation becomes its number; any other, its flattened values.

    One that is not of `space` is refused, but a Box's bounds are not enforced: many tasks overstep
    theirs, and RBF features need none.
    """
    try:
        if isinstance(space, gym.spaces.Discrete):
            return np.array([_place(space, observation)], float)
        if sizes := discrete_sizes(space):
            places = [_place(*pair) for pair in zip(space, observation, strict=True)]  # type: ignore[call-overload]
            return np.array([np.ravel_multi_index(places, sizes)], float)
        state = np.asarray(flatten(space, observation), float)
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"the observation {observation!r} is outside {space}") from error
    if len(state) != gym.spaces.flatdim(space):
        raise InputError(f"an observation has {len(state)} numbers, which does not fit {space}")
    if not np.abs(state).max() <= LARGEST_NUMBER:
        raise InputError(f"the observation {observation!r} holds NaN or infinity")
    return state


def to_states(space: gym.Space, observations: Any) -> np.ndarray:
    """A batch of observations, as (batch, state size). A Dict's may also be a dict of batches."""
    if isinstance(observations, Mapping):
        batch = gym.vector.utils.batch_space(space)
        observations = gym.vector.utils.iterate(batch, observations)
    elif not np.iterable(observations):
        raise InputError(f"observations must be a batch from {space}, not {observations!r}")
    states = [to_state(space, one) for one in observations]
    return np.reshape(
        states, (len(states), 1 if discrete_sizes(space) else gym.spaces.flatdim(space))
    )


def _place(space: gym.spaces.Discrete, value: Any) -> int:
    place = np.asarray(value).item() - int(space.start)
    if not 0 <= place < space.n or place % 1:
        raise ValueError(f"{value} is outside {space}")
    return int(place)


def discrete_sizes(space: gym.Space) -> list[int]:
    """The sizes of a countable space's parts; empty for any other."""
    is_product = isinstance(space, gym.spaces.Tuple | gym.spaces.MultiDiscrete)
    parts: list[Any] = list(space) if is_product else [space]  # type: ignore[call-overload]
    countable = all(isinstance(part, gym.spaces.Discrete) for part in parts)
    return [int(part.n) for part in parts] if countable else []


def reset(world: Any, state: np.ndarray, anywhere: bool, rng: Any) -> None:
    """Start an episode. `anywhere` draws from all states, where the world allows it.

    For a Gymnasium environment this seeds the global generators, so call it in `seeded_globals`.
    """
    seed = int(rng.integers(2**31))
    # Some environments draw from these generators and not from their own.
    np.random.seed(seed)
    random.seed(seed)
    world.action_space.seed(seed + 1)
    state[:] = to_state(world.observation_space, world.reset(seed=seed)[0])


def step(world: Any, state: np.ndarray, action: int, rng: Any) -> tuple[float, bool, bool]:
    """The reward, and whether the episode terminated or was truncated. Actions count from 0."""
    observation, reward, terminated, truncated, _ = world.step(action + world.action_space.start)
    state[:] = to_state(world.observation_space, observation)
    return _checked_reward(reward), bool(terminated), bool(truncated)


def _checked_reward(reward: Any) -> float:
    try:
        number = float(np.asarray(reward).item())
    except ValueError, TypeError:
        raise InputError(f"a reward is {reward!r}, which is not a number") from None
    if not abs(number) <= LARGEST_NUMBER:
        raise InputError(f"a reward is {number}; rewards must not be NaN or infinity")
    return number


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
