"""Batches of Atari games, with the standard preprocessing."""

from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

from raytransfer.tasks.copies import Outcome

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
# ale-py's own batches, which are faster, take neither.
SINGLE_GAME_KEYS = {"mode", "difficulty"}


class Emulators:
    """ale-py's batch of games, with the methods of `Copies`."""

    time_limit = None

    def __init__(self, env: str, count: int, kwargs: dict[str, Any]) -> None:
        self._games = AtariVectorEnv(
            gym.spec(env).kwargs["game"],
            count,
            reward_clipping=False,
            autoreset_mode=AutoresetMode.SAME_STEP,
            **{"num_threads": 1, **kwargs},
        )
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space

    def reset(self, seed: int) -> np.ndarray:
        return self._games.reset(seed=seed)[0]

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> Outcome:
        observations, rewards, terminated, truncated, info = self._games.step(actions)
        ended = terminated | truncated
        last = np.stack(info["final_obs"][ended]) if ended.any() else None
        if cut is not None and (restarts := cut & ~ended).any():
            seen = observations.copy()
            if last is not None:
                seen[ended] = last
            ended = ended | cut
            last = seen[ended]
            firsts: np.ndarray = self._games.reset(options={"reset_mask": restarts})[0]
            observations[restarts] = firsts[restarts]
        return Outcome(observations, rewards.astype(np.float64), terminated, ended, last)

    def close(self) -> None:
        self._games.close()


def single_game(env: str, kwargs: dict[str, Any]) -> gym.Env:
    settings = {"repeat_action_probability": 0.0, "obs_type": "grayscale", **kwargs}
    game = gym.make(env, frameskip=1, disable_env_checker=True, **settings)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4)
