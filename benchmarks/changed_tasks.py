"""Targets that are unchanged, mildly changed or hopeless. They use no code of raytransfer's."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ale_py
import cv2
import gymnasium as gym
import numpy as np
from gymnasium import wrappers

gym.register_envs(ale_py)
Maker = Callable[[], gym.Env]
CART, ACROBOT, CAR, LANDER = "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"
GAMES = {"pong": "ALE/Pong-v5", "freeway": "ALE/Freeway-v5", "breakout": "ALE/Breakout-v5"}
# Roughly each sensor's standard deviation in play.
SPREADS = {
    CART: [0.1, 0.55, 0.1, 0.85],
    ACROBOT: [0.4, 0.5, 0.6, 0.6, 1.7, 3],
    CAR: [0.4, 0.025],
    LANDER: [0.3, 0.5, 0.5, 0.5, 0.4, 0.4, 0.3, 0.3],
}


class Target(NamedTuple):
    source: str
    """A Gymnasium id to train a source on, or a bundled source."""
    name: str
    make: Maker
    reward_factor: float = 1.0


def own_task(source: str, **kwargs: Any) -> gym.Env:
    if source not in GAMES:
        return gym.make(source, **kwargs)
    settings = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "grayscale"}
    game = gym.make(GAMES[source], max_num_frames_per_episode=20_000, **settings | kwargs)
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(game), 4)


def with_attributes(source: str, **values: float) -> gym.Env:
    env = own_task(source)
    vars(env.unwrapped).update(values)
    return env


class Seen(gym.ObservationWrapper):
    """Observations go through `change(observation, generator)`."""

    def __init__(self, source: str, change: Callable[..., np.ndarray]) -> None:
        super().__init__(own_task(source))
        self.change = change
        if source not in GAMES:
            shape = change(self.env.observation_space.sample(), np.random.default_rng(0)).shape
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self.change(observation, self.np_random).astype(self.observation_space.dtype)


class Delayed(gym.Wrapper):
    def __init__(self, source: str, steps: int) -> None:
        super().__init__(own_task(source))
        self.past: deque[np.ndarray] = deque(maxlen=steps + 1)

    def reset(self, **kwargs: Any) -> Any:
        observation, info = self.env.reset(**kwargs)
        self.past.clear()
        self.past.append(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        self.past.append(observation)
        return self.past[0], *rest


class Slipping(gym.ActionWrapper):
    """With some chance, a random action is taken in place of the chosen one."""

    def __init__(self, source: str, chance: float) -> None:
        super().__init__(own_task(source))
        self.chance = chance

    def action(self, action: Any) -> Any:
        slips = self.np_random.random() < self.chance
        return self.np_random.integers(self.action_space.n) if slips else action


def noisy(source: str, share: float) -> Maker:
    sizes = share * np.array(SPREADS[source])
    return partial(Seen, source, lambda x, rng: x + sizes * rng.normal(size=len(x)))


def blind(source: str) -> Maker:
    return partial(Seen, source, lambda x, rng: SPREADS[source] * rng.normal(size=len(x)))


def rewarded(source: str, factor: float) -> Maker:
    return lambda: wrappers.TransformReward(own_task(source), lambda reward: factor * reward)


def controlled(source: str, order: list[int]) -> gym.Env:
    return wrappers.TransformAction(own_task(source), order.__getitem__, None)


def raw_angles(x: np.ndarray, _: Any) -> np.ndarray:
    return np.array([x[0], np.arctan2(x[1], x[0]), x[2], np.arctan2(x[3], x[2]), x[4], x[5]])


def blurred(frames: np.ndarray, _: Any) -> np.ndarray:
    return np.stack([cv2.GaussianBlur(frame, (3, 3), 0.6) for frame in frames])


def scrambled(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permuted(frames.reshape(len(frames), -1), axis=1).reshape(frames.shape)


def other_game() -> gym.Env:
    """Freeway, where walking straight up does well, with as many actions as Pong."""
    actions = gym.spaces.Discrete(6)
    return wrappers.TransformAction(own_task("freeway"), lambda action: action % 3, actions)


VECTOR_TARGETS = [
    *(Target(env, "unchanged", partial(own_task, env)) for env in SPREADS),
    *(Target(env, "noise 0.2", noisy(env, 0.2)) for env in SPREADS),
    *(Target(env, "sensors are pure noise", blind(env)) for env in SPREADS),
    Target(CART, "noise 0.15", noisy(CART, 0.15)),
    Target(CART, "pole of length 4", partial(with_attributes, CART, length=2, polemass_length=0.2)),
    Target(CART, "half the force", partial(with_attributes, CART, force_mag=5)),
    Target(CART, "sensors 2 steps late", partial(Delayed, CART, 2)),
    Target(CART, "rewards / 10", rewarded(CART, 0.1), 0.1),
    Target(CART, "angles in degrees", partial(Seen, CART, lambda x, _: x * [1, 1, 57.3, 57.3])),
    Target(CART, "controls swapped", partial(controlled, CART, [1, 0])),
    Target(CART, "controls do nothing", partial(Slipping, CART, 1)),
    Target(ACROBOT, "raw angles for sines", partial(Seen, ACROBOT, raw_angles)),
    Target(ACROBOT, "heavier link", partial(with_attributes, ACROBOT, LINK_MASS_2=1.5)),
    Target(ACROBOT, "sensors 2 steps late", partial(Delayed, ACROBOT, 2)),
    Target(ACROBOT, "controls reversed", partial(controlled, ACROBOT, [2, 1, 0])),
    Target(CAR, "stronger engine", partial(with_attributes, CAR, force=0.0015)),
    Target(CAR, "engine too weak", partial(with_attributes, CAR, force=0.0001)),
    Target(CAR, "position offset", partial(Seen, CAR, lambda x, _: x + np.array([0.3, 0]))),
    Target(CAR, "actions slip", partial(Slipping, CAR, 0.1)),
    Target(LANDER, "gravity -5", partial(own_task, LANDER, gravity=-5.0)),
    Target(LANDER, "gravity -11.5", partial(own_task, LANDER, gravity=-11.5)),
    Target(LANDER, "wind", partial(own_task, LANDER, enable_wind=True, wind_power=10.0)),
    Target(LANDER, "side engines swapped", partial(controlled, LANDER, [0, 3, 2, 1])),
    Target(LANDER, "rewards x 5", rewarded(LANDER, 5), 5),
]
FRAME_TARGETS = [
    Target("pong", "unchanged", partial(own_task, "pong")),
    Target("pong", "blurred", partial(Seen, "pong", blurred)),
    Target("pong", "pixels shuffled each step", partial(Seen, "pong", scrambled)),
    Target("pong", "Freeway in its place", other_game),
    Target("freeway", "dimmed", partial(Seen, "freeway", lambda x, _: 0.8 * x)),
    Target("breakout", "3 pixels across", partial(Seen, "breakout", lambda x, _: np.roll(x, 3, 2))),
]
