"""The part of C(s, a) that depends on the state: a change to the agent's action."""

import torch
from torch import Tensor, nn

from raytransfer.correspondence.vectors.networks import residual_perceptron

WIDTH = 96
# The logit that the agent's own Discrete action starts with. The others start at 0.
HEAD_START = 2.5


class Correction(nn.Module):
    """From a mapped state and what the agent does in it, to what is done in the target.

    Both are for the target's actions: Box actions, or preferences. Untrained, it changes nothing.
    """

    state_mean: Tensor
    state_scale: Tensor
    middle: Tensor
    half_range: Tensor

    def __init__(self, sensors: int, actions: int, continuous: bool) -> None:
        super().__init__()
        self.arguments = {"sensors": sensors, "actions": actions, "continuous": continuous}
        self.continuous = continuous
        self.register_buffer("state_mean", torch.zeros(sensors))
        self.register_buffer("state_scale", torch.ones(sensors))
        self.register_buffer("middle", torch.zeros(actions))
        self.register_buffer("half_range", torch.ones(actions))
        self.network = residual_perceptron(sensors + actions, [WIDTH] * 2, actions)

    def standard(self, states: Tensor) -> Tensor:
        return (states - self.state_mean) / self.state_scale

    def features(self, states: Tensor, proposed: Tensor) -> Tensor:
        """The standardised state, then the action: from -1 to 1, or one-hot."""
        if self.continuous:
            action = (proposed - self.middle) / self.half_range
        else:
            action = (proposed.argmax(dim=1)[:, None] == torch.arange(len(self.middle))).float()
        return torch.cat([self.standard(states), action], dim=1)

    def corrected(self, features: Tensor) -> Tensor:
        """Box actions in the units of `features`, or logits."""
        action = features[:, len(self.state_mean) :]
        return (action if self.continuous else HEAD_START * action) + self.network(features)

    def forward(self, states: Tensor, proposed: Tensor) -> Tensor:
        corrected = self.corrected(self.features(states[:, 0], proposed))
        return corrected * self.half_range + self.middle


class Corrected(nn.Module):
    """`policy` of mapped states, followed by `correction`."""

    def __init__(self, policy: nn.Module, correction: Correction) -> None:
        super().__init__()
        self.policy, self.correction = policy, correction

    def forward(self, states: Tensor) -> Tensor:
        return self.correction(states, self.policy(states))
