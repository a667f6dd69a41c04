"""A live Stable-Baselines3 or sb3-contrib model, through its own forward pass.

Stable-Baselines3 is not imported: models are known by their attributes.
"""

from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from raytransfer.agents.importers.batches import parts, sample_observations, unflatten
from raytransfer.agents.importers.copies import frozen_copy
from raytransfer.agents.importers.layers import ChannelsFirst, ChannelsLast, Standardise
from raytransfer.agents.importers.shapes import channels_first, wrong_observations
from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout

ONLY_FOR_TRAINING = ("optimizer", "q_net_target", "quantile_net_target")
AS_FUNCTION = "give it as a function: lambda batch: model.predict(batch, deterministic=True)[0]"


def is_stable_baselines(agent: object) -> bool:
    """A model, its policy, or a policy's Q-network."""
    return _is_model(agent) or hasattr(agent, "obs_to_tensor")


def _is_model(agent: object) -> bool:
    return hasattr(agent, "get_vec_normalize_env")


def read_model(model: Any, layout: Layout, space: gym.Space, name: str) -> tuple[nn.Module, bool]:
    """A network from the task's observations, and whether it gives action values or logits."""
    policy = frozen_copy(model.policy if _is_model(model) else model, without=ONLY_FOR_TRAINING)
    if hasattr(policy, "lstm_actor"):
        raise InputError(f"{name} is recurrent, and an agent must act on one observation")
    normaliser = model.get_vec_normalize_env() if _is_model(model) else None
    inputs = _inputs(policy.observation_space, layout, space, normaliser, name)
    observations = sample_observations(layout, space)
    try:
        expected = _predicted(model, policy, observations, layout, space, normaliser)
        head, gives_values = _head(policy)
        network = nn.Sequential(*inputs, head) if inputs else head
        preferences = network(observations)
        shortfall = preferences.amax(dim=1) - preferences[torch.arange(len(expected)), expected]
    except Exception as error:
        raise InputError(f"{name} cannot be read ({error}); {AS_FUNCTION}") from error
    if (shortfall > 1e-4 * preferences.abs().max()).any():
        raise InputError(f"{name} does not take the action that its network prefers; {AS_FUNCTION}")
    return network, gives_values


class Keyed(nn.Module):
    """Splits flattened Dict observations by key, and sends each through its own layers."""

    def __init__(self, places: dict[str, slice], inputs: list[nn.Module]) -> None:
        super().__init__()
        self.places, self.inputs = places, nn.ModuleList(inputs)

    def forward(self, flat: Tensor) -> dict[str, Tensor]:
        pairs = zip(self.places.items(), self.inputs, strict=True)
        return {key: layers(flat[:, where]) for (key, where), layers in pairs}


class MeanOfQuantiles(nn.Module):
    def forward(self, quantiles: Tensor) -> Tensor:
        return quantiles.mean(dim=1)


class Logits(nn.Module):
    """An actor-critic policy's logits, without the slow checks of a torch distribution."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        policy.action_dist.proba_distribution = _logits_themselves

    def forward(self, observations: Any) -> Tensor:
        return self.policy.get_distribution(observations)


def _logits_themselves(action_logits: Tensor) -> Tensor:
    return action_logits


def _head(policy: Any) -> tuple[nn.Module, bool]:
    # States hold discrete observations one-hot already, and SB3 passes a Box on as it is.
    for part in policy.modules():
        if hasattr(part, "obs_to_tensor"):
            part.observation_space = _one_hot(part.observation_space)
    if hasattr(policy, "get_distribution"):
        return Logits(policy), False
    network = next((each for each in policy.children() if hasattr(each, "obs_to_tensor")), policy)
    if hasattr(network, "n_quantiles"):
        return nn.Sequential(network, MeanOfQuantiles()), True
    return network, True


def _one_hot(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _one_hot(part)) for key, part in space.items()])
    is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return spaces.flatten_space(space) if is_discrete else space


def _inputs(
    taken: gym.Space, layout: Layout, given: gym.Space, normaliser: Any, name: str
) -> list[nn.Module]:
    """Layers that do to the task's observations what the model's VecEnv wrappers did."""
    statistics = normaliser.obs_rms if normaliser is not None and normaliser.norm_obs else None
    if isinstance(taken, spaces.Box):
        inputs = channels_first(layout, taken.shape, name)
        return inputs + _normalising(normaliser, statistics, taken.shape)
    if not isinstance(taken, spaces.Dict):
        return _unflattening(taken, given, name)
    if not isinstance(given, spaces.Dict) or set(given.keys()) != set(taken.keys()):
        raise wrong_observations(name, f"in {taken}", given)
    places, keyed = {}, list[nn.Module]()
    for key, part, places[key] in parts(given):
        inputs = _unflattening(taken[key], part, name)
        inputs += _normalising(normaliser, (statistics or {}).get(key), taken[key].shape)
        keyed.append(nn.Sequential(*inputs))
    return [Keyed(places, keyed)]


def _unflattening(taken: gym.Space, given: gym.Space, name: str) -> list[nn.Module]:
    if isinstance(taken, spaces.Box) and isinstance(given, spaces.Box):
        shape = given.shape or (1,)
        return [nn.Unflatten(1, shape), *channels_first(Layout(shape, (1,)), taken.shape, name)]
    if taken != given:
        raise wrong_observations(name, f"in {taken}", given)
    return [nn.Unflatten(1, given.shape)] if isinstance(given, spaces.MultiBinary) else []


def _normalising(normaliser: Any, statistics: Any, shape: Any) -> list[nn.Module]:
    if statistics is None:
        return []
    scale = np.sqrt(statistics.var + normaliser.epsilon)
    layer = Standardise(statistics.mean, scale, normaliser.clip_obs)
    # VecNormalize may have seen the frames before they were transposed.
    return [layer] if scale.shape == shape else [ChannelsLast(), layer, ChannelsFirst()]


def _predicted(
    model: Any, policy: Any, observations: Tensor, layout: Layout, space: gym.Space, normaliser: Any
) -> Tensor:
    """The model's own actions. `predict` changes its policy's mode, so it is given the copy."""
    actor = policy
    if _is_model(model):
        actor = copy(model)
        actor.policy = policy
    taken = policy.observation_space
    if isinstance(taken, spaces.Box):
        seen = getattr(getattr(normaliser, "obs_rms", None), "mean", taken).shape
        batch = nn.Sequential(*channels_first(layout, seen, ""))(observations).numpy()
    else:
        batch = unflatten(space, observations.numpy())
    if normaliser is not None:
        batch = normaliser.normalize_obs(batch)
    return torch.as_tensor(actor.predict(batch, deterministic=True)[0]).reshape(-1)
