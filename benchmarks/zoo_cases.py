"""The changed tasks that `zoo_transfers` gives to other people's agents."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.changed_bodies import (
    PHYSICS,
    Act,
    Rewired,
    ThirdLeg,
    recorded,
    seen_through,
    with_physics,
)

BODIES = {"HalfCheetah-v4": "sac", "Hopper-v4": "tqc", "Walker2d-v4": "sac"}
CLASSIC = {"CartPole-v1": "a2c", "Acrobot-v1": "ppo"}
DELAY = 3


class Target(NamedTuple):
    env: gym.Env
    by_hand: Act | None = None
    """The agent behind a map that is written with full knowledge of the change."""


class Case(NamedTuple):
    suite: str
    env: str
    algorithm: str
    change: str
    steps: int
    make: Callable[[Act, int], Target]
    """From the agent and a seed."""


def cases() -> Iterator[Case]:
    noises = {"": {}, ", noise before": {"before": 0.02}, ", noise after": {"after": 0.02}}
    for env, algorithm in BODIES.items():
        for name, noise in noises.items():
            make = partial(_rewired, env, {}, noise)
            yield Case("sensors", env, algorithm, f"rewired{name}", 10_000, make)
        for name, factor in PHYSICS[env]:
            make = partial(_physics, env, {name: factor})
            yield Case("physics", env, algorithm, f"{name} {factor}", 20_000, make)
    yield Case("physics", "LunarLander-v3", "ppo", "wind", 20_000, _windy)
    make = partial(_rewired, "HalfCheetah-v4", {"gravity": 2}, {})
    yield Case("all", "HalfCheetah-v4", "sac", "rewired, gravity 2", 20_000, make)
    yield Case("leg", "HalfCheetah-v4", "sac", "third leg", 20_000, _third_leg)
    changes = {
        "mixed, noise 0.05": lambda env, act, seed: _rewired(env, {}, {"after": 0.05}, act, seed),
        "mixed, nuisance sensors": _nuisance,
        "mixed, saturated": _saturated,
        "mixed, harshly saturated": partial(_saturated, harsh=True),
        "mixed, angles": _angles,
        f"mixed, delay {DELAY}": _delayed,
    }
    for env, algorithm in CLASSIC.items():
        for name, change in changes.items():
            yield Case("classic", env, algorithm, name, 10_000, partial(change, env))


def _rewired(name: str, physics: dict, noise: dict, act: Act, seed: int) -> Target:
    env = with_physics(name, **physics) if physics else gym.make(name)
    rewired = Rewired(env, recorded(gym.make(name), act), seed, **noise)
    return Target(rewired, rewired.true_map(act))


def _physics(name: str, physics: dict, act: Act, seed: int) -> Target:
    return Target(with_physics(name, **physics))


def _windy(act: Act, seed: int) -> Target:
    return Target(gym.make("LunarLander-v3", enable_wind=True, wind_power=20, turbulence_power=2))


def _third_leg(act: Act, seed: int) -> Target:
    """By hand, the new leg hangs limp and its sensors are ignored."""
    old = np.r_[0:8, 11:20]
    env = gym.wrappers.TimeLimit(ThirdLeg(), 1_000)
    return Target(env, lambda seen: np.pad(act(seen[:, old]), ((0, 0), (0, 3))))


def _changed_then_mixed(name: str, change: Act, undo: Act, act: Act, seed: int) -> Target:
    seen = change(recorded(gym.make(name), act))
    rewired = Rewired(seen_through(gym.make(name), change), seen, seed)
    return Target(rewired, rewired.true_map(lambda observations: act(undo(observations))))


def _nuisance(name: str, act: Act, seed: int) -> Target:
    """Two sensors of white noise, and two that drift."""
    rng, state, memory = np.random.default_rng(seed), np.zeros(4), np.array([0, 0, 0.95, 0.95])

    def change(observations: np.ndarray) -> np.ndarray:
        state[:] = memory * state + np.sqrt(1 - memory**2) * rng.normal(size=4)
        return np.c_[observations, np.tile(state, (len(observations), 1))]

    return _changed_then_mixed(name, change, lambda seen: seen[:, :-4], act, seed)


def _saturated(name: str, act: Act, seed: int, harsh: bool = False) -> Target:
    """Each sensor goes through a tanh that levels off at its root mean square.

    That is the larger of random play's and the agent's; or if `harsh`, random play's.
    """
    env = gym.make(name)
    env.action_space.seed(0)
    policies = [lambda _: [env.action_space.sample()], *([] if harsh else [act])]
    limit = np.max([np.sqrt(np.square(recorded(env, each)).mean(axis=0)) for each in policies], 0)

    def undo(seen: np.ndarray) -> np.ndarray:
        return limit * np.arctanh(seen.clip(-0.9999, 0.9999))

    return _changed_then_mixed(name, lambda seen: np.tanh(seen / limit), undo, act, seed)


def _angles(name: str, act: Act, seed: int) -> Target:
    """CartPole's angle becomes its cosine and sine, and Acrobot's cosines and sines angles."""
    if name.startswith("CartPole"):
        change, undo = partial(_to_circle, places=[2]), partial(_to_angles, places=[2])
    else:
        change, undo = partial(_to_angles, places=[0, 1]), partial(_to_circle, places=[0, 2])
    return _changed_then_mixed(name, change, undo, act, seed)


def _to_circle(seen: np.ndarray, places: list[int]) -> np.ndarray:
    for place in places:
        angle = seen[:, place]
        seen = np.c_[seen[:, :place], np.cos(angle), np.sin(angle), seen[:, place + 1 :]]
    return seen


def _to_angles(seen: np.ndarray, places: list[int]) -> np.ndarray:
    for place in places:
        angle = np.arctan2(seen[:, place + 1], seen[:, place])
        seen = np.c_[seen[:, :place], angle, seen[:, place + 2 :]]
    return seen


def _delayed(name: str, act: Act, seed: int) -> Target:
    """A perfect predictor recovers the present state, so by hand the agent sees just that."""
    present = deque(maxlen=1)

    def noted(observations: np.ndarray) -> np.ndarray:
        present.append(observations)
        return observations

    late = gym.wrappers.DelayObservation(seen_through(gym.make(name), noted), DELAY)
    return Target(Rewired(late, recorded(gym.make(name), act), seed), lambda _: act(present[0]))
