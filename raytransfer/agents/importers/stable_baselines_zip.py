"""The actor in the zip of a Stable-Baselines3 or sb3-contrib model.

Only its weights, its spaces and its readable settings are used, and none of its code is run. They
describe the stock policies fully, and any other is refused.
"""

import json
import re
from base64 import b64decode
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor, nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers import limits
from raytransfer.agents.importers.live import checked_agent
from raytransfer.agents.importers.old_weights import read_old_weights
from raytransfer.agents.importers.pickles import read_pickle, to_space
from raytransfer.agents.importers.shapes import MissingWrapperError, check_actions
from raytransfer.agents.importers.stock_policies import (
    ALGORITHMS,
    EXTRACTORS,
    NotStock,
    StockPolicy,
    rebuild,
)
from raytransfer.agents.importers.zoo import Training
from raytransfer.errors import InputError
from raytransfer.tasks.observations import TaskSpaces

MAX_SETTINGS_BYTES = 2**27
STOCK_EXTRACTOR = rf"<class 'stable_baselines3\.common\.torch_layers\.({'|'.join(EXTRACTORS)})'>"
STOCK_ACTIVATION = r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>"
# A zip does not name its algorithm, so the hint for a policy that is not stock goes by its weights.
TELLING_WEIGHTS = {
    "q_net.": "DQN",
    "quantile_net.": "QRDQN",
    "action_net.": "PPO",
    "actor_target.": "TD3",
    "actor.latent_pi.": "SAC",
}


def is_model(archive: ZipFile) -> bool:
    return {"data", "policy.pth"} <= set(archive.namelist())


def read_zip(archive: ZipFile, training: Training, task: TaskSpaces, name: str) -> Agent:
    """The model's deterministic policy, behind its normaliser."""
    data = json.loads(_unpacked(archive, "data", name, MAX_SETTINGS_BYTES))
    weights = _read_weights(BytesIO(_unpacked(archive, "policy.pth", name, limits.MAX_BYTES)), name)
    if any(key.startswith("lstm_actor.") for key in weights):
        raise InputError(f"{name} is recurrent, and an agent must act on one observation")
    try:
        policy = _stock_policy(data, weights)
        network = rebuild(policy, task, training.statistics, name)
        check_actions(policy.action_space, task.actions, name)
    except NotStock as what:
        raise InputError(
            f"{name} has {what}; give it as module:callable, a function that returns "
            f"{_loading(data, weights, training, name)}"
        ) from None
    except MissingWrapperError as error:
        if not training.wrappers:
            raise
        raise InputError(f"{error}. Its config.yml names {', '.join(training.wrappers)}") from None
    agent = checked_agent(network, task, policy.gives_values, name)
    agent.wrappers = training.wrappers
    return agent


def _stock_policy(data: dict[str, Any], weights: dict[str, Tensor]) -> StockPolicy:
    settings = data.get("policy_kwargs") or {}
    if (module := data["policy_class"].get("__module__")) not in ALGORITHMS:
        raise NotStock(f"a policy class of its own, from {module}")
    extractor = settings.get("features_extractor_class")
    if extractor and not re.fullmatch(STOCK_EXTRACTOR, extractor):
        raise NotStock(f"its own features extractor, {extractor}")
    activation = None
    if kind := settings.get("activation_fn"):
        if not (match := re.fullmatch(STOCK_ACTIVATION, kind)):
            raise NotStock(f"its own activation, {kind}")
        activation = getattr(nn, match[1])
    observations, actions = (
        to_space(read_pickle(b64decode(data[key][":serialized:"])))
        for key in ("observation_space", "action_space")
    )
    return StockPolicy(
        ALGORITHMS[module],
        weights,
        observations,
        actions,
        activation,
        normalize_images=settings.get("normalize_images", True),
        squash_output=settings.get("squash_output", False),
        clip_mean=float(settings.get("clip_mean", 2)),
    )


def _loading(
    data: dict[str, Any], weights: dict[str, Tensor], training: Training, name: str
) -> str:
    """The Python that loads the model in its own library."""
    guesses = (each for start, each in TELLING_WEIGHTS.items() if _has(weights, start))
    module = data["policy_class"].get("__module__")
    algorithm = ALGORITHMS.get(module) or next(guesses, "ALGORITHM")
    if module not in ALGORITHMS and str(module).startswith("sb3_contrib."):
        algorithm = "ALGORITHM"
    if not training.statistics:
        return f"{algorithm}.load({name!r})"
    normaliser = f"VecNormalize.load({training.statistics.name!r}, make_vec_env(ENV))"
    return f"{algorithm}.load({name!r}, env={normaliser})"


def _has(weights: dict[str, Tensor], start: str) -> bool:
    return any(key.startswith(start) for key in weights)


def _unpacked(archive: ZipFile, entry: str, name: str, limit: int) -> bytes:
    size = archive.getinfo(entry).file_size
    limits.check_bytes(size, f"{entry} in {name}", limit)
    with archive.open(entry) as file:
        return file.read(size)


def _read_weights(file: BytesIO, name: str) -> dict[str, Tensor]:
    if file.getvalue().startswith(b"PK"):
        limits.check_archive(ZipFile(file), name)
        file.seek(0)
        weights = torch.load(file, "cpu", weights_only=True)
    else:
        weights = read_old_weights(file)
    limits.check_tensors(weights.values(), name)
    return weights
