"""Families of tasks that differ in their environment's arguments."""

import itertools
import math

from raytransfer.config.schema import Family, Range, TaskConfig
from raytransfer.config.sweeps import draw
from raytransfer.errors import InputError
from raytransfer.tasks.environments import Task

MOST_TASKS = 200_000


def family_size(family: Family) -> int:
    lists = [values for values in family.vary.values() if isinstance(values, list)]
    size = family.count or math.prod(map(len, lists))
    if size > MOST_TASKS:
        raise InputError(f"a family has at most {MOST_TASKS:,} tasks, not {size:,}")
    return size


def members(family: Family, seed: int, role: str) -> list[Task]:
    """Lists are gone through in every combination, and ranges drawn from.

    A larger count only adds tasks at the end. Sources and targets get different draws.
    """
    size = family_size(family)
    lists = {key: values for key, values in family.vary.items() if isinstance(values, list)}
    combinations = itertools.cycle(itertools.product(*lists.values()))
    stream = f"{role} {family.env} {sorted(family.env_kwargs.items())}"
    drawn = {
        key: draw(span, size, seed, f"{stream} {key}")
        for key, span in family.vary.items()
        if isinstance(span, Range)
    }
    configs = []
    for index, combination in zip(range(size), combinations, strict=False):
        chosen = dict(zip(lists, combination, strict=True))
        chosen |= {key: values[index] for key, values in drawn.items()}
        configs.append(TaskConfig(env=family.env, env_kwargs=family.env_kwargs | chosen))
    first = Task(configs[0])
    if first.continuous:
        raise InputError(
            f"{first} has actions {first.action_space}, and match learns values of Discrete ones; "
            "use `experiment: transfer` for a Box"
        )
    return [first.sibling(config) for config in configs]
