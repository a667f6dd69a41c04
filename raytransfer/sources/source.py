"""A source: an agent, its play and random play in its own task, and the environment model F."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import torch

from raytransfer.agents.agent import Agent
from raytransfer.agents.modules import as_policy, to_arrays
from raytransfer.agents.saved import load_agent, load_memory, load_module
from raytransfer.config.schema import Experiment
from raytransfer.correspondence.dynamics import (
    Dynamics,
    dynamics_errors,
    fit_dynamics,
    split_held_out,
)
from raytransfer.correspondence.problem import SourceData
from raytransfer.errors import InputError
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.observations import TaskSpaces
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.stored import played_spaces


@dataclass(frozen=True)
class Source(SourceData):
    spaces: TaskSpaces
    returns: list[float]
    """The agent's, on its own task; empty if it has not been scored."""
    env_steps: int | None = None
    """Taken to train the agent, if we did."""

    @property
    def action_space(self) -> gym.spaces.Discrete:
        """Our own networks number their actions from 0, whatever the task does."""
        return self.spaces.actions

    @classmethod
    def load(cls, folder: RunFolder) -> "Source":
        data, summary = load_data(folder), folder.summary
        return cls(
            **vars(data),
            spaces=played_spaces(folder, data.agent.actions),
            returns=summary["score_returns"],
            env_steps=summary["env_steps"],
        )

    def refuse_if_changed(self, folder: RunFolder, key: str) -> None:
        """Results from before and after a source was retrained must not mix in `folder`."""
        weights = b"".join(each.tobytes() for each in to_arrays(self.agent).values())
        digest, known = (
            hashlib.sha256(weights).hexdigest(),
            folder.summary.get("source_digests", {}),
        )
        if known.setdefault(key, digest) != digest:
            raise InputError(f"the source has changed since {folder.path} began; use a new folder")
        folder.update_summary({"source_digests": known})


def load_data(folder: RunFolder) -> SourceData:
    return SourceData(load_agent(folder), *load_task_data(folder))


def load_task_data(folder: RunFolder) -> tuple[Dynamics, Memory, Memory]:
    """All of a source but its agent. Reading it runs none of the folder's code."""
    own, random = (load_memory(folder, n).without_flashes() for n in ("memory", "random_memory"))
    return load_module(folder, "dynamics", Dynamics), own, random


def agent_memory(task: Task, agent: Agent, config: Experiment) -> Memory:
    """M_S."""
    steps, seed = config.dynamics.memory_steps, derive_seed(config.seed, "memory")
    return collect(task, as_policy(agent), steps, seed, config.evaluation.explore_prob)


def random_memory(task: Task, config: Experiment) -> Memory:
    steps, seed = config.dynamics.memory_steps, derive_seed(config.seed, "random_memory")
    return collect(task, None, steps, seed)


class FittedModel(NamedTuple):
    model: Dynamics
    history: list[Row]
    errors: dict[str, float]
    """On held-out steps."""


def fit_model(
    task: Task, random: Memory, own: Memory, config: Experiment, progress: Progress
) -> FittedModel:
    """F, from random play and the agent's."""
    memories: Sequence[Memory] = random.without_flashes(), own.without_flashes()
    training, held_out = zip(*map(split_held_out, memories), strict=True)
    seed, updates = derive_seed(config.seed, "dynamics"), config.dynamics.updates
    torch.manual_seed(seed)
    model = Dynamics(task.layout.state_shape, task.actions, memories[0].stacked)
    model.normaliser.calibrate(memories[0])
    history = []
    with progress.stage("Fitting the environment model", updates) as advance:
        for row in fit_dynamics(model, training, updates, seed):
            history.append(row)
            advance(row["update"], f"loss {row['loss']:.3g}")
    return FittedModel(model.eval(), history, dynamics_errors(model, held_out))
