"""An environment in any form that a user may pass: an id, a function that makes one, or itself."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym

from raytransfer.config.files import task_config
from raytransfer.config.schema import TaskConfig
from raytransfer.errors import InputError
from raytransfer.tasks.atari import single_game
from raytransfer.tasks.environments import BorrowedTask, Task
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.seeds import seeded_globals

EnvLike = str | gym.Env | Callable[[], gym.Env]


@contextmanager
def as_task(env: EnvLike | dict[str, Any], layout: Layout | None = None) -> Iterator[Task]:
    """A function is called once, and what it made is closed afterwards. The user's stays open."""
    if isinstance(env, str):
        yield Task(TaskConfig(env=env), layout)
    elif isinstance(env, dict):
        yield Task(task_config(env), layout)
    elif isinstance(env, gym.Env):
        yield BorrowedTask(env, layout)
    else:
        with closing(as_env(env)) as made:
            yield BorrowedTask(made, layout)


def as_env(env: EnvLike) -> gym.Env:
    """One environment. An Atari id gets the standard preprocessing."""
    if isinstance(env, str):
        task = Task(TaskConfig(env=env))
        return single_game(task.config.env, {}) if task.atari else task.make_env()
    made = env
    if callable(env) and not isinstance(env, gym.Env):
        with seeded_globals(0):
            made = env()
    if not isinstance(made, gym.Env):
        hint = "; of a vector of them, give one" if hasattr(made, "num_envs") else ""
        raise InputError(
            "an environment is a Gymnasium id, a gymnasium.Env or a function that makes one, "
            f"not a {type(made).__name__}{hint}"
        )
    return made
