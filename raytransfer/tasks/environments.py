"""A task, and batches of its environments."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from pydantic import ValidationError

from raytransfer.config.schema import TaskConfig
from raytransfer.errors import InputError
from raytransfer.tasks.atari import make_atari
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.variants.chain import Chain

View = Callable[[np.ndarray], np.ndarray]


class Task:
    """A checked task. It can be pickled, so workers get environments registered at run time."""

    live = True

    def __init__(self, config: TaskConfig) -> None:
        self.config = config
        self.atari = config.env.startswith("ALE/")
        with self._explained():
            self._spec = gym.spec(config.env) if self.live and ":" not in config.env else None
            observations, actions = self._spaces()
        if not isinstance(actions, gym.spaces.Discrete):
            raise InputError(f"{config.env} has actions {actions}; DQN needs Discrete ones")
        self._own_actions, self.first_action = int(actions.n), int(actions.start)
        self.layout = Layout.of(observations)
        self.state_shape = self.layout.state_shape
        self.view: View | None = None
        self.actions = len(self.make_chain().actions)

    def __str__(self) -> str:
        details = [f"{name}={value}" for name, value in sorted(self.config.env_kwargs.items())]
        details += [f"{name} {value}" for v in self.config.variants for name, value in v.items()]
        return self.config.env + (f" ({', '.join(details)})" if details else "")

    def sibling(self, config: TaskConfig) -> "Task":
        """The same environment with other arguments or variants, without the cost of making it."""
        task = copy(self)
        task.config = config
        task.actions = len(task.make_chain().actions)
        return task

    def seen_through(self, view: View, state_shape: tuple[int, ...]) -> "Task":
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
            return make_atari(self.config.env, count, self.config.env_kwargs)
        return SyncVectorEnv([self._make_boxed] * count, autoreset_mode=AutoresetMode.SAME_STEP)

    def make_chain(self) -> Chain:
        return Chain(self.config.variants, self.layout.state_shape, self._own_actions)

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
        self._chain = task.make_chain()
        self.states = np.empty(0)

    def reset(self, seed: int) -> None:
        self._chain.restart(seed, self.count)
        self.states = self._to_states(self._envs.reset(seed=seed)[0], self._chain.advance)

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self._envs.step(
            self._chain.actions[actions] + self.task.first_action
        )
        next_states = self.states = self._to_states(observations, self._chain.advance)
        ended = terminated | truncated
        if ended.any():
            next_states = next_states.copy()
            last = np.stack(info["final_obs"][ended])
            next_states[ended] = self._to_states(last, partial(self._chain.show, streams=ended))
        if not np.isfinite(rewards).all():
            raise InputError(f"{self.task.config.env} gave a reward of NaN or infinity")
        return Step(rewards.astype(np.float64), terminated, ended, next_states)

    def close(self) -> None:
        self._envs.close()

    def _to_states(self, observations: np.ndarray, disguise: View) -> np.ndarray:
        states = disguise(self.task.layout.states(observations))
        return self.task.view(states) if self.task.view else states
