"""Any agent that is an object in this process, as an `Agent`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers import rllib, stable_baselines
from raytransfer.agents.importers.batches import sample_observations
from raytransfer.agents.importers.copies import frozen_copy
from raytransfer.agents.importers.functions import NumpyFunction
from raytransfer.agents.importers.imported import ImportedAgent
from raytransfer.errors import InputError
from raytransfer.tasks.environments import Task


def as_agent(agent: object, task: Task, name: str = "the agent") -> Agent:
    """`agent`, checked on a few of the task's observations. A network is copied, not changed.

    Args:
        agent: A Stable-Baselines3 or sb3-contrib model or policy; an RLlib Algorithm or module; a
            torch module from float observations to action values or logits; or a function from a
            NumPy batch of observations to actions, or to a value for each action.
        task: The task that it was trained on.
        name: What errors call it.

    Raises:
        InputError: It is none of these, or does not fit the task.
    """
    layout, space, actions = task.layout, task.observation_space, task.action_space
    _check_actions(getattr(agent, "action_space", None), actions, name)
    if isinstance(agent, Agent):
        if agent.state_shape != layout.state_shape:
            raise InputError(
                f"{name} takes states of shape {agent.state_shape}, and {task} gives "
                f"{layout.state_shape}"
            )
        return agent
    observations, gives_values = sample_observations(layout, space), True
    if stable_baselines.is_stable_baselines(agent):
        network, gives_values = stable_baselines.read_model(agent, layout, space, name)
    elif rllib.is_rllib(agent):
        trained = rllib.parts_of(agent, name)
        _check_actions(trained.module.action_space, actions, name)
        network, gives_values = rllib.read_module(trained, layout, space, name)
    elif isinstance(agent, nn.Module):
        network = frozen_copy(agent)
    elif callable(agent):
        network = NumpyFunction(agent, space, actions, name)
        gives_values = not _tried(network.names_actions, observations, name)
    else:
        raise InputError(
            f"{name} is of type {type(agent).__name__}: not a torch.nn.Module, a "
            "Stable-Baselines3 model, an RLlib module or a function"
        )
    differentiable = _check_preferences(network, observations, task.actions, name)
    return ImportedAgent(network, layout, actions, gives_values, differentiable)


def _check_actions(own: object, actions: gym.spaces.Discrete, name: str) -> None:
    if not isinstance(own, gym.Space):
        return
    if not isinstance(own, gym.spaces.Discrete):
        raise InputError(f"{name} has actions in {own}; only Discrete actions are supported")
    if own.n != actions.n:
        raise InputError(f"{name} has {own.n} actions, and the task has {actions.n}")


def _check_preferences(network: nn.Module, observations: Tensor, actions: int, name: str) -> bool:
    """Returns whether gradients reach the network's input."""
    values = _tried(network, observations[:2].clone(), name)
    if not isinstance(values, Tensor) or values.shape != (2, actions):
        given = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise InputError(
            f"{name} turns observations of shape {tuple(observations[:2].shape)} into {given}, "
            f"and the task's {actions} actions need a tensor of (2, {actions})"
        )
    if not values.isfinite().all():
        raise InputError(f"{name} gives NaN or infinity")
    _tried(network, observations[:1].clone(), name)
    try:
        with torch.enable_grad():
            return network(observations[:2].clone().requires_grad_().clone()).requires_grad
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
