"""Fitting F, a source's environment model, to play in its own task."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch

from raytransfer.agents.agent import Agent
from raytransfer.agents.modules import as_policy
from raytransfer.config.schema import Experiment
from raytransfer.correspondence.dynamics import (
    Dynamics,
    DynamicsSettings,
    Model,
    dynamics_errors,
    fit_dynamics,
    split_held_out,
)
from raytransfer.correspondence.learner import seeded_torch
from raytransfer.correspondence.soap import Soap
from raytransfer.correspondence.vectors.model import VectorModel, train_model
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.hardware import torch_threads
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed

VECTOR_RATE = 7e-3
# Each is a chance of a random Discrete action, or the noise on Box actions.
EXPLORATION = (0.1, 0.2, 0.3, 0.4, 0.6)
EXPLORING_EPISODE = 500


class VectorSize(NamedTuple):
    """More sensors mean more to learn."""

    most_sensors: float
    width: int
    batch: int
    exploring: float
    """Steps of the agent's noisy play, as a multiple of `dynamics.memory_steps`."""

    @classmethod
    def of(cls, memory: Memory) -> VectorSize:
        return next(size for size in SIZES if memory.frames.shape[1] <= size.most_sensors)


SIZES = VectorSize(6, 48, 128, 0), VectorSize(10, 96, 256, 2), VectorSize(torch.inf, 192, 512, 5)


class FittedModel(NamedTuple):
    model: Model
    history: list[Row]
    errors: dict[str, float]
    """On held-out steps."""
    settings: dict[str, Any]


def fit_model(
    task: Task, agent: Agent, random: Memory, own: Memory, config: Experiment, progress: Progress
) -> FittedModel:
    """From random play and the agent's. On vectors, the agent also plays with noise."""
    memories: Sequence[Memory] = random.without_flashes(), own.without_flashes()
    training, held_out = zip(*map(split_held_out, memories), strict=True)
    seed, updates = derive_seed(config.seed, "dynamics"), config.dynamics.updates
    torch.default_generator.manual_seed(seed)
    model: Model
    if random.pixels:
        model = Dynamics(task.layout.state_shape, task.actions, memories[0].stacked)
        model.normaliser.calibrate(memories[0])
        rows, settings = fit_dynamics(model, training, updates, seed), asdict(DynamicsSettings())
    else:
        with progress.stage("Exploring around the agent's play"):
            exploring = _exploring(task, agent, len(own) * VectorSize.of(own).exploring, seed)
        model, rows = _vector_model([*training, *exploring], task.actions, updates)
        settings = {"learning_rate": VECTOR_RATE, **VectorSize.of(own)._asdict()}
        del settings["most_sensors"]
    history = []
    with progress.stage("Fitting the environment model", updates) as advance:
        for row in rows:
            history.append(row)
            advance(row["update"], f"loss {row['loss']:.3g}")
    return FittedModel(model.eval(), history, dynamics_errors(model, held_out), settings)


def refitted(random: Memory, own: Memory, actions: int, updates: int) -> VectorModel:
    """For a stored source whose model predicts neither rewards nor its own errors."""
    with seeded_torch(0), torch.enable_grad():
        model, rows = _vector_model([random, own], actions, updates)
        list(rows)
    return model.eval()


def _exploring(task: Task, agent: Agent, steps: float, seed: int) -> list[Memory]:
    """The states just off the agent's path are those that it meets in a changed task."""
    share, policy = int(steps) // len(EXPLORATION), as_policy(agent)
    return [
        collect(task, policy, share, derive_seed(seed, str(level)), level, level, EXPLORING_EPISODE)
        for level in EXPLORATION
        if share
    ]


def _vector_model(
    memories: Sequence[Memory], actions: int, updates: int
) -> tuple[VectorModel, Iterator[Row]]:
    """An untrained model, and what trains it. Random play comes first, and counts twice."""
    steps = Transitions.of(Memory.joined([memories[0], *memories]), actions)
    size = VectorSize.of(memories[0])
    model = VectorModel(steps.states.shape[1], actions, size.width)
    model.calibrate(steps)

    def rows() -> Iterator[Row]:
        optimiser = Soap(model.parameters(), every=40)
        # One thread, so that the model is the same wherever it is fitted.
        with torch_threads(1):
            losses = train_model(model, optimiser, steps, updates, size.batch, VECTOR_RATE)
            for update, loss in enumerate(losses, start=1):
                yield {"update": update, "loss": loss}

    return model, rows()
