"""An agent that was trained elsewhere, as a function of our states."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers import blueprints
from raytransfer.catalogue import find
from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout


class ImportedQ(Agent):
    """`network` is a blueprint, or the `module:callable` that makes one which has none."""

    def __init__(
        self, state_shape: Sequence[int], actions: int, layout: dict[str, Any], network: Any
    ) -> None:
        super().__init__(state_shape, gym.spaces.Discrete(actions))
        self.arguments = {"state_shape": list(state_shape), "actions": actions}
        self.arguments |= {"layout": layout, "network": network}
        self.layout = Layout(**layout)
        self.network = call(network) if isinstance(network, str) else blueprints.build(network)

    @classmethod
    def of(cls, module: nn.Module, layout: Layout, actions: int, name: str) -> "ImportedQ":
        """A checked copy of `module`, which takes raw observations in `layout`."""
        module = module.cpu().float().eval()
        try:
            blueprint, weights = blueprints.describe(module), blueprints.all_tensors(module)
        except TypeError as error:
            if not is_callable(name):
                hint = "give q as module:callable, a function that loads it"
                raise InputError(
                    f"the network in {name} cannot be stored: {error}; {hint}"
                ) from None
            agent = cls(layout.state_shape, actions, asdict(layout), name)
            weights = module.state_dict()
        else:
            agent = cls(layout.state_shape, actions, asdict(layout), blueprint)
        agent.network.load_state_dict(weights)
        agent.eval().requires_grad_(False)._check(name)
        return agent

    def forward(self, states: Tensor) -> Tensor:
        return self.network(self.layout.observations(states.float()).contiguous())

    def _check(self, name: str) -> None:
        shape = (2, *self.layout.raw_shape)
        try:
            values = self(torch.zeros(2, *self.state_shape))
        except Exception as error:
            raise InputError(f"{name} fails on observations of shape {shape}: {error}") from error
        if getattr(values, "shape", None) != (2, self.actions):
            given = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"{name} turns observations of shape {shape} into {given}, and the task's "
                f"{self.actions} actions need a tensor of (2, {self.actions})"
            )
        if not values.isfinite().all():
            raise InputError(f"{name} gives NaN or infinity")


class Dueling(nn.Module):
    def __init__(self, value: nn.Module, advantages: nn.Module) -> None:
        super().__init__()
        self.value, self.advantages = value, advantages

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantages(features)
        return self.value(features) + advantages - advantages.mean(dim=1, keepdim=True)


class ChannelsLast(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.movedim(1, -1)


def is_callable(name: str) -> bool:
    module, colon, attribute = name.partition(":")
    return bool(colon) and all(map(str.isidentifier, f"{module}.{attribute}".split(".")))


def call(name: str) -> nn.Module:
    maker = find("q", name, {})
    module = maker if isinstance(maker, nn.Module) else maker()
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} returns a {type(module).__name__}, not a torch.nn.Module")
    return module.cpu().float()
