"""The files that go with a Stable-Baselines3 zip: its normaliser, and the RL Zoo's config.

The zoo keeps `Task-v0.zip` beside a folder `Task-v0`, which holds the other two.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from raytransfer.agents.importers import limits
from raytransfer.agents.importers.vec_normalize import Statistics, read_statistics
from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, file_size

NORMALISERS = ("vecnormalize.pkl", "vec_normalize.pkl")
# What CheckpointCallback calls a model, and the normaliser that it saves at the same step.
CHECKPOINT = r"(.+)_(\d+_steps)\.zip", r"\1_vecnormalize_\2.pkl"
MAX_CONFIG_BYTES = 2**20


@dataclass(frozen=True)
class Training:
    """What stood between a model and its environment."""

    statistics: Statistics | None = None
    wrappers: tuple[str, ...] = ()
    """Those that the config names, which the user's environment must bring."""


def find_zip(folder: Place) -> Place | None:
    """The model in a folder. Of several, the zoo's final one is named as its subfolder is."""
    zips = [each for each in _entries(folder) if each.name.endswith(".zip")]
    final = [each for each in zips if _own_folder(each).exists()]
    if len(final or zips) > 1:
        names = ", ".join(each.name for each in zips)
        raise InputError(f"{folder} holds several models ({names}); name one of them")
    return next(iter(final or zips), None)


def companions(model: Place) -> dict[str, Place]:
    """Those of the "normaliser" and the "config" of the zip `model` that exist."""
    folders = [_own_folder(model), model.parent]
    if not folders[0].exists() and re.fullmatch(r"best_model\.zip|rl_model_.*", model.name):
        # The zoo's best model and checkpoints share the subfolder of its final one.
        folders += [each for each in _entries(model.parent) if (each / "config.yml").is_file()]
    normalisers = [folder / name for folder in folders for name in NORMALISERS]
    if match := re.fullmatch(CHECKPOINT[0], model.name):
        normalisers.insert(0, model.parent / match.expand(CHECKPOINT[1]))
    places = {"normaliser": normalisers, "config": [folder / "config.yml" for folder in folders]}
    found = {kind: [each for each in paths if each.is_file()] for kind, paths in places.items()}
    return {kind: paths[0] for kind, paths in found.items() if paths}


def read_training(model: Place, name: str) -> Training:
    """From the files that go with the zip `model`."""
    files = companions(model)
    config = _read_config(files["config"]) if "config" in files else {}
    statistics = None
    if path := files.get("normaliser"):
        limits.check_bytes(file_size(path), str(path))
        statistics = read_statistics(path.read_bytes(), str(path))
    elif _normalises_observations(config.get("normalize")):
        raise InputError(
            f"{name} was trained behind a VecNormalize, as {files['config']} says, and its "
            "vecnormalize.pkl is missing; put it beside that file"
        )
    wrappers = [*_names(config.get("env_wrapper")), *_names(config.get("vec_env_wrapper"))]
    if str(frames := config.get("frame_stack")).isdigit() and int(str(frames)) > 1:
        wrappers.append(
            f'gymnasium.wrappers.FrameStackObservation(env, {frames}, padding_type="zero") '
            "for its frame_stack"
        )
    return Training(statistics, tuple(wrappers))


def _entries(folder: Place) -> list[Place]:
    return [folder / name for name in sorted(each.name for each in folder.iterdir())]


def _own_folder(model: Place) -> Place:
    return model.parent / model.name.removesuffix(".zip")


def _read_config(path: Place) -> dict[str, Any]:
    limits.check_bytes(file_size(path), str(path), MAX_CONFIG_BYTES)
    try:
        # This loader ignores Python's tags, and gives only text, lists and dicts.
        config = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
        # The zoo dumps an OrderedDict, whose one argument is a list of pairs.
        return dict(config[0] if isinstance(config, list) else config)
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not an RL Zoo config: {error}") from None


def _normalises_observations(setting: Any) -> bool:
    """It is a flag, or VecNormalize's arguments as a mapping or as Python text."""
    if isinstance(setting, dict):
        setting = setting.get("norm_obs", "true")
    if not isinstance(setting, str):
        return False
    return not re.search(r"^(false|no|null|)$|norm_obs\W+false", setting.lower())


def _names(wrappers: Any) -> list[str]:
    """Each is a name, or a mapping from a name to its arguments."""
    names = []
    for each in wrappers if isinstance(wrappers, list) else [wrappers]:
        names += list(each) if isinstance(each, dict) else [each]
    return [name for name in names if isinstance(name, str) and name not in ("", "null")]
