"""Changed sensors, actuators and physics, written with Gymnasium's own wrappers."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

from raytransfer.envs import Physics

Act = Callable[[np.ndarray], np.ndarray]
"""From a batch of observations to actions."""

PHYSICS = {
    "HalfCheetah-v4": [("gravity", 2), ("mass", 1.5), ("armature", 3), ("motor", 0.6)],
    "Hopper-v4": [("gravity", 0.5), ("mass", 1.5), ("friction", 2), ("armature", 3)],
    "Walker2d-v4": [("gravity", 1.5), ("mass", 1.5), ("friction", 0.3), ("motor", 0.6)],
}


def with_physics(env: str, **factors: float) -> gym.Env:
    return Physics(gym.make(env), **factors)


def returns(env: gym.Env, act: Act, episodes: int, seed: int) -> list[float]:
    """Of whole episodes, played by a plain loop that shares no code with the package's."""
    totals = []
    with closing(env):
        for episode in range(episodes):
            observation, total, ended = env.reset(seed=10**6 + 1000 * seed + episode)[0], 0.0, False
            while not ended:
                observation, reward, terminated, truncated, _ = env.step(act(observation[None])[0])
                total, ended = total + float(reward), terminated or truncated
            totals.append(total)
    return totals


def recorded(env: gym.Env, act: Act, steps: int = 2_000) -> np.ndarray:
    """Observations of the agent's play, whose spread sets the size of a change."""
    seen, observation = [], env.reset(seed=0)[0]
    for _ in range(steps):
        seen.append(observation)
        observation, _, terminated, truncated, _ = env.step(act(observation[None])[0])
        if terminated or truncated:
            observation = env.reset()[0]
    return np.array(seen)


class Rewired(gym.Wrapper):
    """Sensors mixed by a Gaussian matrix, with an offset; Box actuators permuted and negated.

    Args:
        env: The task.
        seen: Its usual observations.
        seed: Of the change.
        before: Noise on each of the task's sensors, as a share of its spread.
        after: The same on each mixed sensor. The matrix then mixes standardised sensors, since
            otherwise the noise would drown the small ones under any map.
    """

    def __init__(
        self, env: gym.Env, seen: np.ndarray, seed: int, before: float = 0, after: float = 0
    ) -> None:
        super().__init__(env)
        self._rng, sensors = np.random.default_rng(seed), seen.shape[1]
        self._matrix = self._rng.normal(size=(sensors, sensors))
        self._matrix /= seen.std(axis=0)[:, None] if after else 1
        self._offset, self._inverse = self._rng.normal(size=sensors), np.linalg.inv(self._matrix)
        self._before, self._after = before * seen.std(axis=0), after * (seen @ self._matrix).std(0)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sensors,))
        self._wiring = None
        if isinstance(env.action_space, gym.spaces.Box):
            count = env.action_space.shape[0]
            signs = self._rng.choice([-1, 1], count)
            self._wiring = np.eye(count, dtype=np.float32)[self._rng.permutation(count)] * signs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._shown(observation), info

    def step(self, action: Any) -> tuple:
        observation, *rest = self.env.step(
            action if self._wiring is None else action @ self._wiring
        )
        return self._shown(observation), *rest

    def true_map(self, act: Act) -> Act:
        """`act`, behind the exact inverse of the change."""

        def mapped(observations: np.ndarray) -> np.ndarray:
            actions = act((observations - self._offset) @ self._inverse)
            return actions if self._wiring is None else actions @ self._wiring.T

        return mapped

    def _shown(self, observation: np.ndarray) -> np.ndarray:
        before, after = self._rng.normal(size=(2, len(observation)))
        mixed = (observation + self._before * before) @ self._matrix + self._offset
        return (mixed + self._after * after).astype(np.float32)


def seen_through(env: gym.Env, change: Callable[[np.ndarray], np.ndarray]) -> gym.Env:
    """`change` takes and gives batches."""
    shape = change(env.reset(seed=0)[0][None]).shape[1:]
    space = gym.spaces.Box(-np.inf, np.inf, shape)
    return gym.wrappers.TransformObservation(
        env, lambda observation: change(observation[None])[0].astype(np.float32), space
    )


class ThirdLeg(HalfCheetahEnv):
    """The cheetah with a copy of its back leg under the middle of its torso."""

    def __init__(self) -> None:
        tree = ElementTree.parse(Path(gym.__file__).parent / "envs/mujoco/assets/half_cheetah.xml")
        torso, motors = tree.find("worldbody/body"), tree.find("actuator")
        leg = deepcopy(torso.find("body[@name='bthigh']"))
        leg.set("pos", "0 0 0")
        added = [deepcopy(motor) for motor in motors if motor.get("joint").startswith("b")]
        for part in (*leg.iter(), *added):
            for key in {"name", "joint"} & set(part.attrib):
                part.set(key, "m" + part.get(key)[1:])
        torso.append(leg)
        motors.extend(added)
        with TemporaryDirectory() as folder:
            tree.write(file := Path(folder) / "cheetah.xml")
            super().__init__(xml_file=str(file))
