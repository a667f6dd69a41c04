"""A task, and batches of its environments."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import copy
from typing import Any, NamedTuple

import ale_py
import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from pydantic import ValidationError

from raytransfer.config import TaskConfig
from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.stacks import NewFramesOnly
from raytransfer.tasks.variants import build_variant

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class Task:
    """A checked task. It can be pickled, so workers get environments registered at run time."""

    def __init__(self, config: TaskConfig) -> None:
        self.config = config
        self.atari = config.env.startswith("ALE/")
        with self._explained():
            self._spec = None if ":" in config.env else gym.spec(config.env)
            observations, actions = self._spaces()
        if not isinstance(actions, gym.spaces.Discrete):
            raise InputError(f"{config.env} has actions {actions}; DQN needs Discrete ones")
        self.actions, self.first_action = int(actions.n), int(actions.start)
        self.layout = Layout.of(observations)
        self.state_shape = self.layout.state_shape
        self.view: Callable[[np.ndarray], np.ndarray] | None = None
        self._check_variants()

    def __str__(self) -> str:
        details = [f"{name}={value}" for name, value in sorted(self.config.env_kwargs.items())]
        details += [f"{name} {value}" for v in self.config.variants for name, value in v.items()]
        return self.config.env + (f" ({', '.join(details)})" if details else "")

    def sibling(self, config: TaskConfig) -> "Task":
        """The same environment with other arguments or variants, without the cost of making it."""
        task = copy(self)
        task.config = config
        task._check_variants()
        return task

    def seen_through(
        self, view: Callable[[np.ndarray], np.ndarray], state_shape: tuple[int, ...]
    ) -> "Task":
        """The same task, with each batch of its states mapped to `state_shape`."""
        task = copy(self)
        task.view, task.state_shape = view, state_shape
        return task

    def make_env(self) -> gym.Env:
        """One environment exactly as Gymnasium makes it."""
        kwargs: dict[str, Any] = self.config.env_kwargs
        with self._explained():
            return gym.make(self._spec or self.config.env, disable_env_checker=True, **kwargs)

    def make_vector_env(self, count: int) -> VectorEnv:
        if self.atari:
            settings: dict[str, Any] = {"num_threads": 1, **self.config.env_kwargs}
            return AtariVectorEnv(
                gym.spec(self.config.env).kwargs["game"],
                count,
                autoreset_mode=AutoresetMode.SAME_STEP,
                reward_clipping=False,
                **settings,
            )
        return SyncVectorEnv([self._make_boxed] * count, autoreset_mode=AutoresetMode.SAME_STEP)

    def _check_variants(self) -> None:
        for entry in self.config.variants:
            build_variant(entry)
            if not self.layout.pixels:
                raise InputError(f"variants change frames, and {self.config.env} gives vectors")

    def _make_boxed(self) -> gym.Env:
        env = self.make_env()
        return gym.wrappers.FlattenObservation(env) if self.layout.flattened else env

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"cannot make {self}: {first['loc'][0]}: {first['msg']}") from error
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise InputError(f"cannot make environment {self}: {error}") from error

    def _spaces(self) -> tuple[gym.Space, gym.Space]:
        if self.atari:
            with closing(self.make_vector_env(1)) as envs:
                return envs.single_observation_space, envs.single_action_space
        with closing(self.make_env()) as env:
            return env.observation_space, env.action_space


class Step(NamedTuple):
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    """Terminated or truncated."""
    next_states: np.ndarray
    """Where an episode ended, its last state and not the next one's first."""


class Environments:
    """Several copies of a task that step together and restart themselves."""

    def __init__(self, task: Task, count: int) -> None:
        self.task, self.count = task, count
        self._envs = task.make_vector_env(count)
        self._variants = [
            NewFramesOnly(build_variant(entry), np.concatenate) for entry in task.config.variants
        ]
        self.states = np.empty(0)

    def reset(self, seed: int) -> None:
        self.states = self._to_states(self._envs.reset(seed=seed)[0])

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self._envs.step(
            actions + self.task.first_action
        )
        next_states = self.states = self._to_states(observations)
        ended = terminated | truncated
        if ended.any():
            next_states = next_states.copy()
            next_states[ended] = self._to_states(np.stack(info["final_obs"][ended]))
        if not np.isfinite(rewards).all():
            raise InputError(f"{self.task.config.env} gave a reward of NaN or infinity")
        return Step(rewards.astype(np.float64), terminated, ended, next_states)

    def close(self) -> None:
        self._envs.close()

    def _to_states(self, observations: np.ndarray) -> np.ndarray:
        states = self.task.layout.states(observations)
        for variant in self._variants:
            states = variant(states)
        return self.task.view(states) if self.task.view else states
