"""A task, and batches of its environments."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import ValidationError

from raytransfer.config.schema import TaskConfig, describe_task
from raytransfer.errors import InputError
from raytransfer.tasks.actions import ActionSpace, action_size, checked_actions, is_continuous
from raytransfer.tasks.atari import SINGLE_GAME_KEYS, Emulators, single_game
from raytransfer.tasks.copies import Copies, sample_observations
from raytransfer.tasks.mujoco_models import without_model_warnings
from raytransfer.tasks.observations import Layout, TaskSpaces
from raytransfer.tasks.seeds import seeded_globals
from raytransfer.tasks.variants.chain import Chain
from raytransfer.tasks.watchdog import watched

View = Callable[[np.ndarray], np.ndarray]


class Task:
    """A checked task. It can be pickled, so workers get environments registered at run time.

    A saved run passes its own `layout`, and so sees the task as it did when it was made.
    """

    live = True
    """Whether it can be played."""
    most_copies = sys.maxsize
    time_limit: int | None = None
    """The steps after which its episodes are truncated, if it says."""

    def __init__(self, config: TaskConfig, layout: Layout | None = None) -> None:
        self.config = config
        self.atari = config.env.startswith("ALE/")
        with self._explained():
            self._spec = self._find_spec()
            observations, actions = self._spaces()
            actions = checked_actions(actions, self)
            if layout and config.variants and not layout.pixels:
                # The saved one is of what the variants made, which may be more or fewer sensors.
                layout = Layout.of_vectors(observations)
            layout = layout or Layout.of(observations, self._samples)
        self.own = TaskSpaces(observations, actions, layout)
        """The environment's spaces, before any variants."""
        self.view: View | None = None
        self._vary()
        self.steps = 0
        """Taken so far by environments made from this object. All steps are counted here."""

    def __str__(self) -> str:
        return describe_task(self.config.env, self.config.env_kwargs, self.config.variants)

    @property
    def actions(self) -> int:
        """The number of Discrete actions, which the package numbers from 0, or of actuators."""
        return action_size(self.action_space)

    @property
    def continuous(self) -> bool:
        """Whether its actions are a Box."""
        return is_continuous(self.action_space)

    @property
    def first_action(self) -> int:
        space = self.action_space
        return int(space.start) if isinstance(space, gym.spaces.Discrete) else 0

    @property
    def spaces(self) -> TaskSpaces:
        return TaskSpaces(self.observation_space, self.action_space, self.layout)

    def sibling(self, config: TaskConfig) -> Self:
        """The same environment with other arguments or variants, without the cost of making it."""
        task = copy(self)
        task.config = config
        task._vary()
        return task

    def counting_from(self, steps: int = 0) -> Self:
        """The same task, with a count of steps of its own."""
        task = copy(self)
        task.steps = steps
        return task

    def seen_through(self, view: View, state_shape: tuple[int, ...]) -> Self:
        """The same task, with each batch of its states mapped to `state_shape`."""
        task = copy(self)
        task.view, task.state_shape = view, state_shape
        return task

    def make_env(self) -> gym.Env:
        """One environment exactly as Gymnasium makes it."""
        kwargs: dict[str, Any] = self.config.env_kwargs
        make = partial(gym.make, self._spec or self.config.env, disable_env_checker=True, **kwargs)
        # One seed, so that copies which draw their constants as they are made are the same task.
        with self._explained(), seeded_globals(0), without_model_warnings(self._spec):
            return watched(make, str(self))

    def make_copies(self, count: int, chain: Chain | None = None) -> Copies | Emulators:
        env, kwargs = self.config.env, self.config.env_kwargs
        if not self.atari:
            envs = [self.make_env() for _ in range(count)]
            return Copies(list(map(chain.wrap, envs)) if chain else envs)
        if kwargs.keys() & SINGLE_GAME_KEYS:
            return Copies([watched(partial(single_game, env, kwargs), env) for _ in range(count)])
        return watched(partial(Emulators, env, count, kwargs), env, count)

    def make_chain(self) -> Chain:
        return Chain(self.config.variants, self.own.layout.state_shape, self.own.actions)

    def _vary(self) -> None:
        """Set the spaces to what the variants make of the environment's own."""
        chain = self.make_chain()
        self.observation_space, self.layout = self.own.observations, self.own.layout
        self.action_space: ActionSpace = chain.action_space
        self.state_shape = chain.state_shape
        if self.state_shape != self.layout.state_shape:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.state_shape[1:])
            self.layout = Layout.of_vectors(self.observation_space)
        if chain.changes_env:
            if self.atari:
                raise InputError(f"{self}: variants such as physics cannot change an Atari game")
            # Now, so that an environment which cannot be changed is refused before any work.
            self.make_copies(1, chain).close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"cannot make {self}: {first['loc'][0]}: {first['msg']}") from error
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"cannot make environment {self}: {cause}") from error

    def _find_spec(self) -> EnvSpec | None:
        """None for `module:Id`, which a worker finds by importing the module."""
        name = self.config.env.removeprefix("__main__:")
        if not self.live or ":" in name:
            return None
        spec = gym.spec(name)
        # A worker has another __main__, so the class itself must travel.
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            maker: Any = load_env_creator(spec.entry_point)
            return replace(spec, entry_point=maker)
        return spec

    def _spaces(self) -> tuple[gym.Space, gym.Space]:
        with closing(self.make_copies(1)) as copies:
            self.time_limit = copies.time_limit
            return copies.observation_space, copies.action_space

    def _samples(self) -> np.ndarray:
        with closing(self.make_env()) as env:
            return sample_observations(env)


class BorrowedTask(Task):
    """The user's own environment. It may be the only copy, and stays open."""

    most_copies = 1

    def __init__(self, env: gym.Env, layout: Layout | None = None) -> None:
        self._env = env
        super().__init__(TaskConfig(env=_name_of(env)), layout)

    def make_copies(self, count: int, chain: Chain | None = None) -> Copies:
        assert count == 1
        return Copies([self._env], closes=False)

    def make_env(self) -> gym.Env:
        return _KeptOpen(self._env)

    def _find_spec(self) -> None:
        return None


class _KeptOpen(gym.Wrapper):
    def close(self) -> None:
        pass


def _name_of(env: gym.Env) -> str:
    """Such as `TransformObservation(CartPole-v1)`. It is never an id: we cannot make a second."""
    wrappers, added_by_make = [], ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")
    while isinstance(env, gym.Wrapper):
        wrappers.append(type(env).__name__)
        env = env.env
    outer = [name for name in wrappers if name not in added_by_make]
    inner = env.spec.id if env.spec else type(env).__name__
    return f"{outer[0]}({inner})" if outer else f"live {inner}"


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
        self._chain = task.make_chain()
        self._copies = task.make_copies(count, self._chain)
        self._seeding = ExitStack()
        self.states = np.empty(0)

    def reset(self, seed: int) -> None:
        self._seeding.close()
        self._seeding.enter_context(seeded_globals(seed))
        self._chain.restart(seed, self.count)
        self.states = self._to_states(self._copies.reset(seed), self._chain.advance, None)

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> Step:
        """Box `actions` come clipped. `cut` marks the copies whose episodes are truncated now."""
        chain = self._chain
        observations, rewards, terminated, ended, last = self._copies.step(
            chain.perform(actions), cut
        )
        self.task.steps += self.count
        begun = None if last is None else ended
        next_states = self.states = self._to_states(observations, chain.advance, begun)
        if last is not None:
            next_states = next_states.copy()
            next_states[ended] = self._to_states(last, chain.last, ended)
        if not all(map(math.isfinite, rewards.tolist())):
            raise InputError(f"{self.task} gave a reward of NaN or infinity")
        return Step(rewards, terminated, ended, next_states)

    def close(self) -> None:
        self._seeding.close()
        self._copies.close()

    def _to_states(
        self,
        observations: np.ndarray,
        disguise: Callable[..., np.ndarray],
        ended: np.ndarray | None,
    ) -> np.ndarray:
        try:
            states = disguise(self.task.own.layout.states(observations), ended)
        except InputError as error:
            raise InputError(f"{self.task}: {error}") from None
        return self.task.view(states) if self.task.view else states
