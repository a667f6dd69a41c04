"""Any agent that is an object in this process, as an `Agent`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers import actors, rllib, stable_baselines
from raytransfer.agents.importers.batches import sample_observations
from raytransfer.agents.importers.functions import NumpyFunction
from raytransfer.agents.importers.imported import ImportedAgent
from raytransfer.agents.importers.shapes import check_actions
from raytransfer.errors import InputError
from raytransfer.tasks.actions import ActionSpace, action_size
from raytransfer.tasks.environments import Task
from raytransfer.tasks.observations import TaskSpaces


def as_agent(agent: object, task: Task, name: str = "the agent") -> Agent:
    """`agent`, checked on a few of the task's observations. A network is copied, not changed.

    Args:
        agent: A Stable-Baselines3 or sb3-contrib model or policy; an RLlib Algorithm or module; a
            torch module from float observations to action values, logits or Box actions; or a
            function from a NumPy batch of observations to actions, or to a value for each action.
        task: The task that it was trained on.
        name: What errors call it.

    Raises:
        InputError: It is none of these, or does not fit the task.
    """
    if not isinstance(agent, Agent):
        return import_object(agent, task.spaces, name)
    check_actions(agent.action_space, task.action_space, name)
    if agent.state_shape != task.layout.state_shape:
        raise InputError(
            f"{name} takes states of shape {agent.state_shape}, and {task} gives "
            f"{task.layout.state_shape}"
        )
    return agent


def import_object(agent: object, task: TaskSpaces, name: str) -> ImportedAgent:
    """As `as_agent`, for anything but an `Agent`."""
    observations = sample_observations(task.layout, task.observations)
    network: nn.Module
    if rllib.is_rllib(agent):
        network, gives_values = rllib.read_module(rllib.parts_of(agent, name), task, name)
        return checked_agent(network, task, gives_values, name)
    check_actions(getattr(agent, "action_space", None), task.actions, name)
    if stable_baselines.is_stable_baselines(agent):
        network, gives_values = stable_baselines.read_model(agent, task, name)
    elif isinstance(agent, nn.Module):
        network, gives_values = actors.read_module(agent, observations, task.actions, name)
    elif callable(agent):
        network = NumpyFunction(agent, task.observations, task.actions, name)
        gives_values = not _tried(network.names_actions, observations, name)
    else:
        raise InputError(
            f"{name} is of type {type(agent).__name__}: not a torch.nn.Module, a "
            "Stable-Baselines3 model, an RLlib module or a function"
        )
    return checked_agent(network, task, gives_values, name)


def checked_agent(
    network: nn.Module, task: TaskSpaces, gives_values: bool, name: str
) -> ImportedAgent:
    """An agent of `network`, once it has been tried on a few of the task's observations."""
    observations = sample_observations(task.layout, task.observations)[:2]
    outputs = _tried(network, observations.clone(), name)
    _check_outputs(outputs, observations, task.actions, name)
    _tried(network, observations[:1].clone(), name)
    differentiable = _is_differentiable(network, observations)
    agent = ImportedAgent(network, task.layout, task.actions, gives_values, differentiable)
    agent.spaces = task
    return agent


def _check_outputs(outputs: Any, observations: Tensor, space: ActionSpace, name: str) -> None:
    size, kind = action_size(space), "actions"
    shapes: list[tuple[int, ...]] = [(2, size)]
    if isinstance(space, gym.spaces.Box):
        kind = "actuators"
        shapes += [(2, *space.shape), *([(2,)] if size == 1 else [])]
    if not isinstance(outputs, Tensor) or outputs.shape not in shapes:
        given = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise InputError(
            f"{name} turns observations of shape {tuple(observations.shape)} into {given}, "
            f"and the task's {size} {kind} need a tensor of (2, {size})"
        )
    if not outputs.isfinite().all():
        raise InputError(f"{name} gives NaN or infinity")


def _is_differentiable(network: nn.Module, observations: Tensor) -> bool:
    if isinstance(network, NumpyFunction):
        return False
    try:
        with torch.enable_grad():
            return network(observations.clone().requires_grad_().clone()).requires_grad
    # It leaves torch on the way, for NumPy.
    except RuntimeError:
        return False


def _tried(network: Callable[[Tensor], Any], observations: Tensor, name: str) -> Any:
    try:
        return network(observations)
    except InputError:
        raise
    except Exception as error:
        shape = tuple(observations.shape)
        raise InputError(f"{name} fails on observations of shape {shape}: {error}") from error
