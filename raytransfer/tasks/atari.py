"""Batches of Atari games, with the standard preprocessing."""

from functools import partial
from typing import Any

import ale_py
import gymnasium as gym
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make_atari(env: str, count: int, kwargs: dict[str, Any]) -> VectorEnv:
    restarts: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}
    if kwargs.keys() & {"mode", "difficulty"}:
        # ale-py's own batches, which are faster, have neither.
        return SyncVectorEnv([partial(_single_game, env, kwargs)] * count, **restarts)
    settings = {"num_threads": 1, **kwargs}
    game = gym.spec(env).kwargs["game"]
    return AtariVectorEnv(game, count, reward_clipping=False, **restarts, **settings)


def _single_game(env: str, kwargs: dict[str, Any]) -> gym.Env:
    settings = {"repeat_action_probability": 0.0, "obs_type": "grayscale", **kwargs}
    try:
        game = gym.make(env, frameskip=1, disable_env_checker=True, **settings)
    except RuntimeError as error:
        raise ValueError(error) from error
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4)
