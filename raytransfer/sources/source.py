"""A source: an agent, its play and random play in its own task, and the environment model F."""

import hashlib
from dataclasses import dataclass

from raytransfer.agents.agent import Agent
from raytransfer.agents.modules import as_policy, to_arrays
from raytransfer.agents.saved import load_agent, load_memory, load_module
from raytransfer.config.schema import DynamicsConfig, Experiment
from raytransfer.correspondence.dynamics import (
    Dynamics,
    Model,
)
from raytransfer.correspondence.problem import SourceData
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.migrations import outdated_vector_model
from raytransfer.sources.competence import check_competence
from raytransfer.sources.model import refitted
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.observations import TaskSpaces
from raytransfer.tasks.rollouts import collect, random_play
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
    def action_space(self) -> ActionSpace:
        """Our own networks number their actions from 0, whatever the task does."""
        return self.spaces.actions

    @classmethod
    def load(cls, folder: RunFolder) -> Source:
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


def load_task_data(folder: RunFolder) -> tuple[Model, Memory, Memory]:
    """All of a source but its agent. Reading it runs none of the folder's code."""
    own, random = (load_memory(folder, n).without_flashes() for n in ("memory", "random_memory"))
    if own.pixels:
        return load_module(folder, "dynamics", Dynamics), own, random
    if actions := outdated_vector_model(folder):
        updates = DynamicsConfig().updates
        return refitted(random, own, actions, updates), own, random
    return load_module(folder, "dynamics", VectorModel), own, random


def agent_memory(task: Task, agent: Agent, config: Experiment) -> Memory:
    """M_S."""
    steps, seed = config.dynamics.memory_steps, derive_seed(config.seed, "memory")
    return collect(task, as_policy(agent), steps, seed, config.evaluation.explore_prob)


def random_memory(task: Task, config: Experiment) -> Memory:
    steps, seed = config.dynamics.memory_steps, derive_seed(config.seed, "random_memory")
    return random_play(task, steps, seed)


def check_agent(task: Task, agent: Agent, own: Memory, random: Memory, config: Experiment) -> None:
    """Raise an InputError if an imported agent plays its own task no better than chance."""
    most = config.evaluation.max_steps
    check_competence(agent, own, random, min(task.time_limit or most, most))
