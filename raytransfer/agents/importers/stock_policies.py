"""The deterministic actor of a stock Stable-Baselines3 policy, rebuilt from its weights.

Plain layers are several times quicker than the library's distributions, and need none of its code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from raytransfer.agents.importers.batches import parts
from raytransfer.agents.importers.layers import (
    Concatenate,
    Select,
    Standardise,
    layer_of,
    rescaling,
)
from raytransfer.agents.importers.shapes import (
    channels_first,
    check_keys,
    unflattening,
    wrong_observations,
)
from raytransfer.agents.importers.vec_normalize import Statistics
from raytransfer.tasks.observations import TaskSpaces

NATURE_STRIDES = (4, 2, 1)
# The modules that hold the stock policies, and the first algorithm that uses each.
ALGORITHMS = {
    "stable_baselines3.dqn.policies": "DQN",
    "sb3_contrib.qrdqn.policies": "QRDQN",
    "stable_baselines3.common.policies": "PPO",
    "stable_baselines3.ppo.policies": "PPO",
    "stable_baselines3.sac.policies": "SAC",
    "sb3_contrib.tqc.policies": "TQC",
    "stable_baselines3.td3.policies": "TD3",
}
EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
# Critics, target networks and exploration noise.
NOT_FOR_ACTING = (
    *("q_net_target.", "quantile_net_target.", "actor_target.", "critic.", "critic_target."),
    *("value_net.", "mlp_extractor.value_net.", "vf_features_extractor.", "log_std"),
    *("actor.log_std", "sde_features_extractor.", "actor.sde_features_extractor."),
)


class NotStock(Exception):
    """Names the part of a policy that only Stable-Baselines3 itself can build."""


@dataclass(frozen=True)
class StockPolicy:
    algorithm: str
    """One of the values of `ALGORITHMS`."""
    weights: dict[str, Tensor]
    observation_space: gym.Space
    action_space: Any
    activation: Callable[[], nn.Module] | None
    """None for the algorithm's default."""
    normalize_images: bool
    squash_output: bool
    """Of PPO, A2C and TRPO. The other algorithms with Box actions always squash."""
    clip_mean: float
    """Of SAC and TQC with gSDE."""

    @property
    def gives_values(self) -> bool:
        return self.algorithm in ("DQN", "QRDQN")


def rebuild(
    policy: StockPolicy, task: TaskSpaces, statistics: Statistics | None, name: str
) -> nn.Module:
    """A network from the task's observations to action values, logits or actions.

    Raises:
        NotStock: The weights are not just those of the stock policy.
    """
    default = nn.Tanh if policy.algorithm == "PPO" else nn.ReLU
    weights = _Weights(policy.weights, policy.activation or default)
    inputs = _inputs(policy, task, statistics, name)
    try:
        layers = _actor(policy, weights)
    except KeyError as missing:
        raise NotStock(f"no weights {missing}, which the stock policy has") from None
    if weights.left:
        raise NotStock(f"weights that the stock policy lacks, such as {next(iter(weights.left))}")
    is_flat = isinstance(policy.observation_space, spaces.Dict) or _is_vector(policy)
    if not is_flat and not isinstance(layers[0], nn.Conv2d):
        inputs.append(nn.Flatten())
    return nn.Sequential(*inputs, *layers)


def _is_vector(policy: StockPolicy) -> bool:
    return len(policy.observation_space.shape or ()) == 1


def _inputs(
    policy: StockPolicy, task: TaskSpaces, statistics: Statistics | None, name: str
) -> list[nn.Module]:
    taken, given, layout = policy.observation_space, task.observations, task.layout
    if isinstance(taken, spaces.Dict):
        return [_combining(taken, given, statistics, name)]
    if not isinstance(taken, spaces.Box):
        return unflattening(taken, given, name)
    inputs = channels_first(layout, taken.shape, name)
    if statistics:
        inputs += statistics.layers(taken.shape)
    if _is_image(taken) and layout.pixel_range != (0, 255):
        raise wrong_observations(name, "from 0 to 255", f"the range {layout.pixel_range}")
    if _is_image(taken) and policy.normalize_images:
        inputs.append(Standardise(0, 255))
    return inputs


def _is_image(space: gym.Space) -> bool:
    """Stable-Baselines3 scales only three axes of bytes from 0 to 255."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def _combining(
    taken: spaces.Dict, given: Any, statistics: Statistics | None, name: str
) -> nn.Module:
    """As CombinedExtractor: every key flattened, in the order of the model's own space."""
    check_keys(taken, given, name)
    places = {key: np.arange(where.start, where.stop) for key, _, where in parts(given)}
    branches = []
    for key, part in taken.items():
        if _is_image(part):
            raise NotStock("images among its Dict observations")
        layers = [Select(places[key]), *unflattening(part, given[key], name)]
        layers += statistics.layers(part.shape or (), key) if statistics else []
        branches.append(nn.Sequential(*layers, nn.Flatten()))
    return Concatenate(branches)


def _actor(policy: StockPolicy, weights: _Weights) -> list[nn.Module]:
    if policy.algorithm == "PPO":
        return _actor_of_actor_critic(policy, weights)
    if policy.gives_values:
        return _q_network(policy, weights)
    layers = weights.extractor("actor.features_extractor")
    if policy.algorithm == "TD3":
        layers += weights.dense("actor.mu", ends_activated=False)
    else:
        layers += weights.dense("actor.latent_pi")
        # gSDE bounds the mean, which makes `mu` a sequence.
        if "actor.mu.0.weight" in weights.left:
            layers += [
                weights.layer("actor.mu.0"),
                nn.Hardtanh(-policy.clip_mean, policy.clip_mean),
            ]
        else:
            layers.append(weights.layer("actor.mu"))
    return [*layers, nn.Tanh(), *rescaling(policy.action_space)]


def _actor_of_actor_critic(policy: StockPolicy, weights: _Weights) -> list[nn.Module]:
    # Since version 1.7 the actor's extractor has a name of its own, whether or not it is shared.
    layers = weights.extractor("features_extractor")
    layers = weights.extractor("pi_features_extractor") or layers
    # Until version 1.8 the actor and the critic could share their first layers.
    layers += weights.dense("mlp_extractor.shared_net")
    layers += [*weights.dense("mlp_extractor.policy_net"), weights.layer("action_net")]
    if policy.squash_output and isinstance(policy.action_space, spaces.Box):
        layers += [nn.Tanh(), *rescaling(policy.action_space)]
    return layers


def _q_network(policy: StockPolicy, weights: _Weights) -> list[nn.Module]:
    key = "q_net" if policy.algorithm == "DQN" else "quantile_net"
    layers = weights.extractor(f"{key}.features_extractor")
    layers += weights.dense(f"{key}.{key}", ends_activated=False)
    if policy.algorithm == "QRDQN":
        # An action's value is the mean of its quantiles, and so itself a linear layer.
        shape, last = (-1, int(policy.action_space.n)), layers[-1].state_dict()
        weight, bias = (last[part].unflatten(0, shape).mean(0) for part in ("weight", "bias"))
        layers[-1] = layer_of(weight, bias)
    return layers


class _Weights:
    """Makes layers of a policy's weights, and keeps those that it has not used."""

    def __init__(self, weights: dict[str, Tensor], activation: Callable[[], nn.Module]) -> None:
        self.left = {k: each for k, each in weights.items() if not k.startswith(NOT_FOR_ACTING)}
        self._activation = activation

    def layer(self, key: str, stride: int = 1) -> nn.Module:
        return layer_of(self.left.pop(f"{key}.weight"), self.left.pop(f"{key}.bias"), stride)

    def extractor(self, key: str) -> list[nn.Module]:
        """NatureCNN's layers. The other stock extractors have none."""
        if f"{key}.cnn.0.weight" not in self.left:
            return []
        layers: list[nn.Module] = []
        for place, stride in enumerate(NATURE_STRIDES):
            layers += [self.layer(f"{key}.cnn.{2 * place}", stride), nn.ReLU()]
        return [*layers, nn.Flatten(), self.layer(f"{key}.linear.0"), nn.ReLU()]

    def dense(self, key: str, ends_activated: bool = True) -> list[nn.Module]:
        """Linear layers at the even places of `key`, and activations at the odd ones."""
        layers: list[nn.Module] = []
        for place in count(0, 2):
            if ends_activated and f"{key}.{place}.weight" not in self.left:
                break
            layers.append(self.layer(f"{key}.{place}"))
            if not ends_activated and f"{key}.{place + 2}.weight" not in self.left:
                break
            activation = self._activation()
            own = {n: self.left.pop(f"{key}.{place + 1}.{n}") for n in activation.state_dict()}
            activation.load_state_dict(own)
            layers.append(activation)
        return layers
