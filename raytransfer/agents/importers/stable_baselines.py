"""A live Stable-Baselines3 or sb3-contrib model, through its own forward pass.

Stable-Baselines3 is not imported: models are known by their attributes.
"""

from copy import copy
from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from torch import Tensor, nn

from raytransfer.agents.importers.batches import SAMPLES, parts, sample_observations, unflatten
from raytransfer.agents.importers.copies import frozen_copy, is_same_function
from raytransfer.agents.importers.layers import rescaling
from raytransfer.agents.importers.shapes import channels_first, check_keys, unflattening
from raytransfer.agents.importers.stock_policies import ALGORITHMS, NotStock, StockPolicy, rebuild
from raytransfer.agents.importers.vec_normalize import Statistics, live_statistics
from raytransfer.errors import InputError
from raytransfer.tasks.observations import TaskSpaces

ONLY_FOR_TRAINING = ("optimizer", "q_net_target", "quantile_net_target")
AS_FUNCTION = "give it as a function: lambda batch: model.predict(batch, deterministic=True)[0]"


def is_stable_baselines(agent: object) -> bool:
    """A model, its policy, or a policy's Q-network."""
    return _is_model(agent) or hasattr(agent, "obs_to_tensor")


def _is_model(agent: object) -> bool:
    return hasattr(agent, "get_vec_normalize_env")


def read_model(model: Any, task: TaskSpaces, name: str) -> tuple[nn.Module, bool]:
    """A network from the task's observations, and whether it gives action values."""
    policy = frozen_copy(model.policy if _is_model(model) else model, without=ONLY_FOR_TRAINING)
    if hasattr(policy, "lstm_actor"):
        raise InputError(f"{name} is recurrent, and an agent must act on one observation")
    normaliser = model.get_vec_normalize_env() if _is_model(model) else None
    if normaliser is not None and not _normalises_as_stock(normaliser):
        raise InputError(f"{name} has a VecNormalize of its own kind; give it as a function")
    statistics = live_statistics(normaliser)
    inputs = _inputs(policy.observation_space, task, statistics, name)
    observations = sample_observations(task.layout, task.observations)
    plain = _rebuilt(policy, task, statistics, name)
    try:
        expected = _predicted(model, policy, nn.Sequential(*inputs)(observations))
        head, gives_values = _head(policy)
        network = nn.Sequential(*inputs, head) if inputs else head
        agrees = _agrees(network(observations), expected, task.actions)
    except Exception as error:
        raise InputError(f"{name} cannot be read ({error}); {AS_FUNCTION}") from error
    if not agrees:
        raise InputError(f"{name} does not take the action that its network prefers; {AS_FUNCTION}")
    if plain is not None and is_same_function(plain, network, observations):
        return plain, gives_values
    return network, gives_values


def _rebuilt(
    policy: Any, task: TaskSpaces, statistics: Statistics | None, name: str
) -> nn.Module | None:
    """As plain layers, if it is made of the library's own classes."""
    algorithm = ALGORITHMS.get(type(policy).__module__)
    homes = [type(part).__module__ for part in policy.modules()]
    if not (algorithm and all(map(_is_stock, homes))):
        return None
    stock = StockPolicy(
        algorithm,
        policy.state_dict(),
        policy.observation_space,
        policy.action_space,
        policy.activation_fn,
        policy.normalize_images,
        policy.squash_output,
        getattr(getattr(policy, "actor", None), "clip_mean", 0),
    )
    try:
        return rebuild(stock, task, statistics, name).eval()
    except NotStock:
        return None


def _normalises_as_stock(normaliser: Any) -> bool:
    methods = normaliser.normalize_obs, normaliser._normalize_obs
    return all(_is_stock(method.__module__) for method in methods)


def _is_stock(module: str) -> bool:
    return module.startswith(("torch.nn.", "stable_baselines3.", "sb3_contrib."))


def _agrees(outputs: Tensor, actions: Tensor, space: gym.Space) -> bool:
    if isinstance(space, spaces.Box):
        low, high = (torch.tensor(bound.ravel()).float() for bound in (space.low, space.high))
        # Rescaling rounds in proportion to the bounds, however small the action.
        return bool(((outputs.clamp(low, high) - actions).abs() <= 1e-4 * (high - low)).all())
    shortfall = outputs.amax(dim=1) - outputs.gather(1, actions)[:, 0]
    return bool((shortfall <= 1e-4 * outputs.abs().max()).all())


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


class DistributionInputs(nn.Module):
    """A stochastic actor's logits or mean actions, without the slow checks of a distribution."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        policy.action_dist.proba_distribution = _first_argument

    def forward(self, observations: Any) -> Tensor:
        if hasattr(self.policy, "get_distribution"):
            return self.policy.get_distribution(observations)
        return self.policy.get_action_dist_params(observations)[0]


def _first_argument(*args: Tensor, **kwargs: Tensor) -> Tensor:
    return (*args, *kwargs.values())[0]


def _head(policy: Any) -> tuple[nn.Module, bool]:
    # States hold discrete observations one-hot already, and SB3 passes a Box on as it is.
    for part in policy.modules():
        if hasattr(part, "obs_to_tensor"):
            part.observation_space = _one_hot(part.observation_space)
    if isinstance(policy.action_space, spaces.Box):
        return _acting(policy), False
    if hasattr(policy, "get_distribution"):
        return DistributionInputs(policy), False
    network = next((each for each in policy.children() if hasattr(each, "obs_to_tensor")), policy)
    if hasattr(network, "n_quantiles"):
        return nn.Sequential(network, MeanOfQuantiles()), True
    return network, True


def _acting(policy: Any) -> nn.Module:
    actor = getattr(policy, "actor", policy)
    layers = [actor]
    if hasattr(actor, "action_dist"):
        layers = [DistributionInputs(actor), *([nn.Tanh()] if policy.squash_output else [])]
    return nn.Sequential(*layers, *(rescaling(policy.action_space) if policy.squash_output else []))


def _one_hot(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _one_hot(part)) for key, part in space.items()])
    is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return spaces.flatten_space(space) if is_discrete else space


def _inputs(
    taken: gym.Space, task: TaskSpaces, statistics: Statistics | None, name: str
) -> list[nn.Module]:
    """Layers that do to the task's observations what the model's VecEnv wrappers did."""
    given: Any = task.observations
    if isinstance(taken, spaces.Box):
        inputs = channels_first(task.layout, taken.shape, name)
        return inputs + (statistics.layers(taken.shape) if statistics else [])
    if not isinstance(taken, spaces.Dict):
        return unflattening(taken, given, name)
    check_keys(taken, given, name)
    places, keyed = {}, list[nn.Module]()
    for key, part, places[key] in parts(given):
        inputs = unflattening(taken[key], part, name)
        inputs += statistics.layers(taken[key].shape or (), key) if statistics else []
        keyed.append(nn.Sequential(*inputs))
    return [Keyed(places, keyed)]


def _predicted(model: Any, policy: Any, inputs: Any) -> Tensor:
    """The model's own actions. `predict` changes its policy's mode, so it is given the copy."""
    actor = policy
    if _is_model(model):
        actor = copy(model)
        actor.policy = policy
    actions = actor.predict(_batch(policy.observation_space, inputs), deterministic=True)[0]
    return torch.as_tensor(actions).reshape(SAMPLES, -1)


def _batch(space: gym.Space, inputs: Any) -> Any:
    """What a VecEnv would give, for the tensors that a network is given."""
    if isinstance(space, spaces.Dict):
        return {key: _batch(part, inputs[key]) for key, part in space.items()}
    return inputs.numpy() if isinstance(space, spaces.Box) else unflatten(space, inputs.numpy())
