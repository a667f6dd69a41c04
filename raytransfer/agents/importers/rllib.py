"""An RLlib module, with the connectors that stood between it and its environment.

Ray is not imported: modules and connectors are known by their attributes and names.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from raytransfer.agents.importers.batches import parts, sample_observations
from raytransfer.agents.importers.copies import frozen_copy, is_close, is_same_function
from raytransfer.agents.importers.layers import (
    ChannelsLast,
    Select,
    Standardise,
    layer_of,
    rescaling,
)
from raytransfer.agents.importers.shapes import channels_first, check_actions, wrong_observations
from raytransfer.errors import InputError
from raytransfer.tasks.actions import action_size
from raytransfer.tasks.observations import Layout, TaskSpaces

# RLlib adds these to every pipeline. They batch and convert, and one rescales Box actions.
DEFAULT_CONNECTORS = {
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "NumpyToTensor"),
    *("AddStatesFromEpisodesToBatch", "AgentToModuleMapping", "BatchIndividualItems"),
    *("GetActions", "TensorToNumpy", "UnBatchToIndividualItems", "ModuleToAgentUnmapping"),
    *("RemoveSingleTsTimeRankFromBatch", "NormalizeAndClipActions", "ListifyDataForVectorEnv"),
}
# What MeanStdFilter adds to a standard deviation.
SMALL_NUMBER = 1e-6


class Trained(NamedTuple):
    module: Any
    connectors: list[Any] | None
    """Env-to-module, then module-to-env. None if the module came alone."""


def is_rllib(agent: object) -> bool:
    """An Algorithm, an RLModule, or what was read from a checkpoint."""
    has_module = hasattr(agent, "forward_inference") or hasattr(agent, "env_runner_group")
    return has_module or isinstance(agent, Trained)


def parts_of(agent: Any, name: str) -> Trained:
    if isinstance(agent, Trained):
        return agent
    if hasattr(agent, "forward_inference"):
        if hasattr(agent, "keys"):
            raise InputError(f"{name} holds several RLModules; give one of them")
        return Trained(agent, None)
    if agent.config.is_multi_agent or not agent.config.enable_env_runner_and_connector_v2:
        raise InputError(f"{name} is not a single-agent Algorithm on RLlib's new API stack")
    if runner := agent.env_runner:
        pipelines = runner._env_to_module, runner._module_to_env
    else:
        pipelines = agent.env_to_module_connector, agent.module_to_env_connector
    return Trained(agent.get_module(), [each for one in pipelines for each in one.connectors])


def read_module(trained: Trained, task: TaskSpaces, name: str) -> tuple[nn.Module, bool]:
    """A network from the task's observations, and whether it gives action values."""
    layout, space = task.layout, task.observations
    check_actions(trained.module.action_space, task.actions, name)
    module, connectors = frozen_copy(trained.module), trained.connectors
    if module.is_stateful():
        raise InputError(f"{name} is recurrent, and an agent must act on one observation")
    taken = module.observation_space
    if not isinstance(taken, spaces.Box):
        raise InputError(f"{name} takes observations in {taken}; only a Box can be imported")
    if connectors is None:
        _refuse_if_filtered(taken, space, name)
    own = [each for each in connectors or [] if _stock_name(each) not in DEFAULT_CONNECTORS]
    for connector in own:
        if _stock_name(connector) not in ("FlattenObservations", "MeanStdFilter"):
            raise InputError(
                f"{name} uses the connector {type(connector).__name__}, and only "
                "FlattenObservations and MeanStdFilter can be imported; do its work in a wrapper "
                "of the environment, and give the RLModule alone, in a config by module:callable"
            )
    if own:
        inputs = _connecting(own, space, name)
    elif isinstance(space, spaces.Box):
        inputs = _arranging(taken, layout, space, name)
    elif taken.shape != layout.raw_shape:
        raise wrong_observations(name, f"of shape {taken.shape}", space)
    elif connectors is None and _flattened_by_rllib(taken):
        inputs = _sorting(space, name)
    else:
        # Its environment had Gymnasium's FlattenObservation, whose order is that of our states.
        inputs = []
    head = Outputs(module)
    observations = nn.Sequential(*inputs)(sample_observations(layout, space))
    layers = _plain_layers(head, observations) or [head]
    if isinstance(task.actions, spaces.Box):
        layers += _squashing(module, name)
        layers += rescaling(task.actions) if _normalises_actions(connectors) else []
    return nn.Sequential(*inputs, *layers), head.gives_values


class Outputs(nn.Module):
    """A DQN's action values, and any other module's logits or mean actions."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module, self.continuous = module, isinstance(module.action_space, spaces.Box)
        # SAC has action values too, and acts by its policy.
        has_policy = self.continuous or hasattr(module, "pi")
        self.gives_values = hasattr(module, "compute_q_values") and not has_policy

    def forward(self, observations: Tensor) -> Tensor:
        if self.gives_values:
            return self.module.compute_q_values({"obs": observations})["qf_preds"]
        # RLlib's own _forward_inference is _forward with gradients turned off.
        is_default = self.module._forward_inference.__qualname__.startswith("TorchRLModule.")
        forward = self.module._forward if is_default else self.module._forward_inference
        outputs = forward({"obs": observations})
        if not self.continuous:
            return outputs["action_dist_inputs"]
        if "actions" in outputs:
            return outputs["actions"].flatten(1)
        return outputs["action_dist_inputs"][:, : self.module.action_space.low.size]


def _plain_layers(head: Outputs, observations: Tensor) -> list[nn.Module]:
    """The actor of a stock PPO or SAC on vectors, without its critic and its dicts."""
    module = head.module
    if not (_stock_name(module) and hasattr(module, "pi")):
        return []
    encoder = getattr(module, "pi_encoder", None) or module.encoder
    encoder = getattr(encoder, "actor_encoder", None) or getattr(encoder, "encoder", encoder)
    *layers, last = (
        layer for part in (encoder, module.pi) for layer in part.modules() if not layer._modules
    )
    if not isinstance(last, nn.Linear) or last.bias is None:
        return []
    # The rest of a Gaussian's parameters are its standard deviations.
    size = action_size(module.action_space)
    layers.append(layer_of(last.weight[:size].clone(), last.bias[:size].clone()))
    return layers if is_same_function(nn.Sequential(*layers), head, observations) else []


def _squashing(module: Any, name: str) -> list[nn.Module]:
    """What the module's distribution does to a mean when it is asked not to explore."""
    means = torch.full((1, action_size(module.action_space)), 0.5)
    try:
        kind = module.get_inference_action_dist_cls()
        parameters = torch.cat([means, torch.zeros_like(means)], dim=1)
        actions = kind.from_logits(parameters).to_deterministic().sample()[:, : means.shape[1]]
    except Exception as error:
        raise InputError(f"the action distribution of {name} cannot be read: {error}") from error
    if is_close(actions, means):
        return []
    if is_close(actions, means.tanh()):
        return [nn.Tanh()]
    raise InputError(f"{name} draws actions from a {kind.__name__}; give it as a function")


def _normalises_actions(connectors: list[Any] | None) -> bool:
    """Whether the module acts between -1 and 1, as it does by default."""
    if not any(_stock_name(each) == "GetActions" for each in connectors or []):
        return True
    return any(getattr(each, "normalize_actions", False) for each in connectors or [])


def _stock_name(part: Any) -> str | None:
    kind = type(part)
    return kind.__name__ if kind.__module__.startswith("ray.rllib.") else None


def _refuse_if_filtered(taken: spaces.Box, space: gym.Space, name: str) -> None:
    """MeanStdFilter leaves its mark on a module: bounds of plus and minus its clip."""
    given: Any = spaces.flatten_space(space)
    clip = taken.high.max()
    is_marked = 1 < clip < np.inf and (taken.high == clip).all() and (taken.low == -clip).all()
    if is_marked and not ((given.high == clip).all() and (given.low == -clip).all()):
        raise InputError(
            f"{name} takes observations from {-clip:g} to {clip:g}, as a MeanStdFilter gives them, "
            "and a module does not hold the filter; give the Algorithm, or its whole checkpoint"
        )


def _flattened_by_rllib(taken: spaces.Box) -> bool:
    """FlattenObservations drops the bounds, and Gymnasium's wrapper keeps them."""
    return bool(np.isinf(taken.low).all() and np.isinf(taken.high).all())


def _arranging(taken: spaces.Box, layout: Layout, given: spaces.Box, name: str) -> list[nn.Module]:
    inputs: list[nn.Module] = []
    if taken.shape == (spaces.flatdim(given),):
        return [nn.Flatten()]
    if taken.shape != given.shape:
        if len(taken.shape) != 3 or not layout.pixels:
            raise wrong_observations(name, f"of shape {taken.shape}", given.shape)
        planes = (taken.shape[2], *taken.shape[:2])
        inputs = [*channels_first(layout, planes, name), ChannelsLast()]
    # RLlib's Atari wrappers turn bytes into floats, and say in the bounds which.
    takes_floats = np.issubdtype(taken.dtype, np.floating) and taken.is_bounded()
    if layout.pixels and given.dtype == np.uint8 and takes_floats:
        low, high = float(taken.low.min()), float(taken.high.max())
        scale = float(given.high.max()) / (high - low)
        inputs.append(Standardise(-low * scale, scale))
    return inputs


def _connecting(connectors: list[Any], space: gym.Space, name: str) -> list[nn.Module]:
    """Every step is done on the flat vector, in RLlib's order."""
    taken = connectors[0].input_observation_space
    if _outline(taken) != _outline(space):
        raise wrong_observations(name, f"in {taken}", space)
    inputs = [nn.Flatten(), *_sorting(space, name)]
    for connector in connectors:
        if getattr(connector, "_multi_agent", False):
            raise InputError(f"{name} has a multi-agent {type(connector).__name__}")
        if _stock_name(connector) == "MeanStdFilter":
            inputs.append(_filtering(connector, name))
        elif connector._keys_to_remove:
            inputs.append(_removing(connector._keys_to_remove, connector.input_observation_space))
    return [*inputs, nn.Unflatten(1, connectors[-1].observation_space.shape)]


def _filtering(connector: Any, name: str) -> nn.Module:
    taken = connector.input_observation_space
    if not (isinstance(taken, spaces.Box) and np.issubdtype(taken.dtype, np.floating)):
        raise InputError(f"{name} has a MeanStdFilter on {taken}; only one on floats is imported")
    # This makes the filter, if the connector has not seen an observation yet.
    connector.get_state()
    own = connector._filters[None]
    running = own.running_stats
    mean = running.mean.ravel() if own.demean else 0
    scale = running.std.ravel() + SMALL_NUMBER if own.destd else 1
    return Standardise(mean, scale, own.clip or None)


def _removing(keys: list[str], space: spaces.Dict) -> nn.Module:
    is_kept = [np.full(spaces.flatdim(space[key]), key not in keys) for key in sorted(space.keys())]
    return Select(np.flatnonzero(np.hstack(is_kept)))


def _sorting(space: gym.Space, name: str) -> list[nn.Module]:
    """RLlib flattens a Dict in the order of its sorted keys, and Gymnasium in the Dict's own."""
    leaves = list(_leaves(space))
    if any(np.any(getattr(leaf, "start", 0)) for _, leaf, _ in leaves):
        raise InputError(f"{name} cannot take {space}: RLlib's one-hot ignores a Discrete's start")
    order = np.hstack([places for _, _, places in leaves])
    return [] if (order == np.arange(len(order))).all() else [Select(order)]


def _outline(space: gym.Space) -> list[tuple[str, int]]:
    return [(path, len(places)) for path, _, places in _leaves(space)]


def _leaves(space: gym.Space, path: str = "", start: int = 0) -> Iterator[tuple[str, Any, Any]]:
    """In RLlib's order: each innermost space's path, itself, and its places in our states."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space, np.arange(spaces.flatdim(space)) + start
        return
    for key, part, where in sorted(parts(space), key=lambda each: each[0]):
        yield from _leaves(part, f"{path}/{key}", start + where.start)
