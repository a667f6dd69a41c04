"""An imported agent's own network, in a form that our DQN can train."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raytransfer.agents.agent import Agent, Stored
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.dqn.units import ValueUnits
from raytransfer.agents.importers.imported import ImportedAgent
from raytransfer.agents.normaliser import PIXEL_SCALE

SPARE_COST = 0.01
# The torch functions whose stored operands are weights, by their Python and their ATen names.
LAYER_FUNCTIONS = {
    *("linear", "addmm", "mm", "bmm", "matmul", "einsum", "embedding"),
    *("conv1d", "conv2d", "conv3d", "convolution"),
    *("layer_norm", "native_layer_norm", "group_norm", "native_group_norm"),
}


class ImportedQNetwork(Agent):
    """It has the stages of a `QNetwork`, and is stored as an `ImportedAgent`.

    Its values start as `scale * agent(states)[:, actions] + offset`, so it acts as `agent` does.
    `scale` and `offset` are not trained: the learning rate then means the same in any units.

    Args:
        agent: It is copied, not changed.
        actions: For each of this network's actions, the agent's action whose value it starts with.
        units: Those of its values.
        spare: Its actions that only repeat another's, and so should lose the tie.
    """

    def __init__(
        self,
        agent: ImportedAgent,
        actions: Sequence[int],
        units: ValueUnits,
        spare: Sequence[int] = (),
    ) -> None:
        super().__init__(agent.state_shape, gym.spaces.Discrete(len(actions)))
        self.pixels = agent.layout.pixels
        self.chosen, (self.scale, self.offset) = list(actions), units
        self.body = ImportedAgent(deepcopy(agent.network), agent.layout, agent.action_space)
        weights = _weights(self.body)
        self.names = list(weights)
        self.weights = nn.ParameterList(each.detach().clone() for each in weights.values())
        # `forward` puts the trained ones in their place, and runners should not be sent both.
        for tensor in weights.values():
            tensor.data = torch.empty(0)
        # It lets two actions that start from one value part, as a new action must.
        self.head = nn.Linear(agent.actions, len(actions))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.head.bias.data[list(spare)] = -SPARE_COST / self.scale

    def forward(self, states: Tensor) -> Tensor:
        weights = dict(zip(self.names, self.weights, strict=True))
        own = torch.func.functional_call(self.body, weights, states)
        advantages = own - own.mean(dim=1, keepdim=True)
        return self.scale * (own[:, self.chosen] + self.head(advantages)) + self.offset

    def foreground(self, states: Tensor) -> Tensor:
        """In the units that augmentation's noise is meant for."""
        return states / PIXEL_SCALE if self.pixels else states

    def values(self, foreground: Tensor) -> Tensor:
        # Gaps between actions are finer than bfloat16 resolves, and any layer may be the last.
        with torch.autocast(foreground.device.type, enabled=False):
            return self(foreground.float() * PIXEL_SCALE if self.pixels else foreground)

    def compress(self, frames: np.ndarray) -> np.ndarray:
        return frames

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off and batch statistics fixed, as they are when the agent acts."""
        return super().train(False)

    @property
    def storable(self) -> bool:
        return self._as_imported().storable

    def stored(self) -> Stored:
        return self._as_imported().stored()

    @torch.no_grad()
    def _as_imported(self) -> ImportedAgent:
        """The trained network, and one linear layer that does the rest of `forward`."""
        body = deepcopy(self.body)
        tensors = _tensors(body)
        for name, weight in zip(self.names, self.weights, strict=True):
            tensors[name].data = weight.detach().clone()
        head, centred = deepcopy(self.head), self.head.weight - self.head.weight.mean(1, True)
        head.weight.copy_(self.scale * (torch.eye(body.actions)[self.chosen] + centred))
        head.bias.copy_(self.scale * self.head.bias + self.offset)
        return ImportedAgent(nn.Sequential(body.network, head), body.layout, self.action_space)


Trainable = QNetwork | ImportedQNetwork


def why_untrainable(agent: Agent) -> str | None:
    """The reason that DQN cannot go on from `agent`, if there is one."""
    if not agent.gives_values:
        return "gives no action values"
    if not agent.differentiable:
        return "has no gradients"
    maker = agent.maker if isinstance(agent, ImportedAgent) else None
    if maker and agent.stored()[1].get("network") == maker:
        return "has a network, such as TorchScript, that can be stored only by its function's name"
    return None


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _weights(agent: Agent) -> dict[str, Tensor]:
    """The weights of its layers, without constants such as a normaliser's statistics.

    A stored network does not say which of its tensors are which, so their use decides.
    """
    with torch.no_grad(), _LayerOperands() as operands:
        agent(torch.zeros(2, *agent.state_shape))
    return {
        name: tensor
        for name, tensor in _tensors(agent).items()
        if tensor.is_floating_point() and _address(tensor) in operands.addresses
    }


def _address(tensor: Tensor) -> int:
    """The same for a weight and its transpose."""
    return tensor.untyped_storage().data_ptr()


class _LayerOperands(TorchFunctionMode):
    """Notes the tensors that `LAYER_FUNCTIONS` are given."""

    def __init__(self) -> None:
        super().__init__()
        self.addresses: set[int] = set()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.__name__.partition(".")[0].strip("_") in LAYER_FUNCTIONS:
            operands = (*args, *kwargs.values())
            self.addresses |= {_address(each) for each in operands if isinstance(each, Tensor)}
        return function(*args, **kwargs)
