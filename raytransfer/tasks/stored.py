"""The task that a saved run played, and its spaces."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from raytransfer.config.schema import TaskConfig
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.environments import Task
from raytransfer.tasks.observations import Layout, TaskSpaces


def save_spaces(folder: RunFolder, played: TaskSpaces, source: TaskSpaces | None = None) -> None:
    """Those of the task that the run plays, and for a transfer, its source's."""
    before = folder.summary.get("observations")
    if before and Layout(**before) != played.layout:
        raise InputError(f"{folder.path} began with other observations; choose another folder")
    sides = {"played": played, "source": source or played}
    folder.write_json("spaces", {side: spaces.to_json() for side, spaces in sides.items()})
    folder.update_summary({"observations": played.to_json()["layout"]})


def saved_spaces(folder: RunFolder, side: str) -> TaskSpaces | None:
    """`side` is "played" or "source". Format 1 saved neither."""
    if not folder.has("spaces.json"):
        return None
    return TaskSpaces.from_json(folder.read_json("spaces")[side])


def played_spaces(folder: RunFolder, actions: int) -> TaskSpaces:
    """Of the task that the run plays. A format 1 run's are found by making its environment."""
    if spaces := saved_spaces(folder, "played"):
        return spaces
    with suppress(InputError):
        return played_task(folder).spaces
    return plain_spaces(Layout(**folder.summary["observations"]), actions)


def plain_spaces(layout: Layout, actions: int) -> TaskSpaces:
    """The spaces that a layout implies. A space that was flattened stays so."""
    bounds = layout.pixel_range if layout.pixels else (-np.inf, np.inf)
    dtype = np.uint8 if bounds == (0, 255) else np.float32
    observations = gym.spaces.Box(*bounds, layout.raw_shape, dtype)
    return TaskSpaces(observations, gym.spaces.Discrete(actions), replace(layout, flattened=False))


def played_task(folder: RunFolder) -> Task:
    """Its target, a match's best one, or a source run's own task, seen as the run saw it."""
    config = folder.summary.get("best_task") or folder.config.get("target", folder.config["source"])
    if not config["env"]:
        raise InputError(f"{folder.path} cannot be played: its target has no env")
    if folder.summary.get("target_was_live"):
        raise InputError(f"the run's target was {config['env']}, which has no id; pass it as env")
    return named_task(config, folder, Layout(**folder.summary["observations"]))


def named_task(config: dict[str, Any], folder: RunFolder, layout: Layout | None = None) -> Task:
    """A task in `folder`'s config, if the folder is trusted with the code that this runs."""
    folder.trust.check_import(config["env"], folder.path)
    for name in (name for variant in config["variants"] for name in variant if ":" in name):
        folder.trust.check_call(name, folder.path)
    # Unvalidated, so that the id means what it meant when it was stored.
    keys = {key: config[key] for key in TaskConfig.model_fields}
    return Task(TaskConfig.model_construct(**keys), layout)
