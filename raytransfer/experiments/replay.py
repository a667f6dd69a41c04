"""Acting with a saved run's policy."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from torch import nn

from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent, load_module
from raytransfer.analysis.animation import episode_gif
from raytransfer.analysis.statistics import Estimate, mean_interval
from raytransfer.config.schema import EvaluationConfig, TaskConfig
from raytransfer.correspondence.pair import Correspondence
from raytransfer.errors import InputError
from raytransfer.experiments.recording import record_episode
from raytransfer.hardware import keep_freed_memory, torch_threads
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import write_atomically
from raytransfer.tasks.environments import Task
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.rollouts import play
from raytransfer.tasks.seeds import derive_seed

STATES_AT_ONCE = 256


def raw_policy(folder: RunFolder) -> Callable[[Any], np.ndarray]:
    policy = as_policy(acting_network(*networks(folder)))
    layout = Layout(**folder.summary["observations"])
    space = None
    if layout.flattened:
        with closing(_task(folder).make_env()) as env:
            space = env.observation_space

    def act(observations: Any) -> np.ndarray:
        if space is not None:
            observations = [gym.spaces.flatten(space, one) for one in observations]
        states = layout.states(observations)
        parts = np.array_split(states, len(states) // STATES_AT_ONCE + 1)
        return np.concatenate([policy(part) for part in parts])

    return act


def evaluate(folder: RunFolder, episodes: int, seed: int, gif: str | Path | None) -> Estimate:
    q, pair = networks(folder)
    task = _task(folder)
    settings = EvaluationConfig(**folder.config["evaluation"])
    settings = settings.model_copy(update={"episodes": episodes})
    keep_freed_memory()
    with torch_threads(1):
        if gif:
            episode = record_episode(task, q, pair, settings, derive_seed(seed, "replay", 1))
            write_atomically(Path(gif), episode_gif(episode))
        policy = as_policy(acting_network(q, pair))
        return mean_interval(play(task, policy, settings, derive_seed(seed, "replay")).returns)


def networks(folder: RunFolder) -> tuple[nn.Module, Correspondence | None]:
    start = folder.config.get("finetune", {}).get("start", "transfer")
    maps = folder.config["experiment"] != "source" and start == "transfer"
    q = "finetuned" if start == "scratch" or folder.has("finetuned.safetensors") else "q"
    if not folder.has(f"{'correspondence' if maps else q}.safetensors"):
        raise InputError(f"{folder.path} has not saved a policy yet")
    pair = load_module(folder, "correspondence", Correspondence) if maps else None
    if pair and q == "finetuned":
        # It has learned the target's own actions.
        pair.wiring = None
    return load_agent(folder, q), pair


def acting_network(q: nn.Module, pair: Correspondence | None) -> nn.Module:
    return pair.target_q(q) if pair else q


def _task(folder: RunFolder) -> Task:
    config = folder.config.get("target", folder.config["source"])
    if not config["env"]:
        raise InputError(f"{folder.path} cannot be played: its target has no env")
    return Task(TaskConfig(**{key: config[key] for key in TaskConfig.model_fields}))
