"""Networks as users write them."""

import torch
from torch import nn


class Balancer(nn.Module):
    """Holds CartPole up for ever."""

    def __init__(self):
        super().__init__()
        self.gains = torch.tensor([0.05, 0.3, 3.0, 1.0])

    def forward(self, observations):
        push = observations @ self.gains
        return torch.stack([-push, push], dim=1)


class Faller(Balancer):
    def forward(self, observations):
        return -super().forward(observations)


class Wobbler(Balancer):
    """Better than random play, and far from good."""

    def forward(self, observations):
        return torch.stack([-observations[:, 2], observations[:, 2]], dim=1)


def local_class():
    class Brightest(nn.Module):
        def forward(self, frames):
            assert frames.shape[1:] == (32, 32, 3)
            return frames.amax(dim=(1, 2))

    return Brightest()


def three_actions():
    return nn.Linear(4, 3)


def no_module():
    return 3


class Cautious(Balancer):
    """Branches on its input, which torch.export cannot follow."""

    def forward(self, observations):
        scale = 0.01 if observations.abs().max() > 1e6 else 1
        return super().forward(scale * observations)


def annotated() -> OnlyForTheTypeChecker:  # noqa: F821
    return nn.Linear(4, 2)


def scripted():
    torch.manual_seed(0)
    # From torch 2.16, TorchScript has no public name.
    return torch.jit._script.script(nn.Sequential(nn.Linear(4, 2), nn.Tanh()))


def local_cautious():
    class Local(Cautious):
        pass

    return Local()


def damping(observations):
    """Pendulum's torque against its angular velocity, as a flat batch of float64."""
    return -0.3 * observations[:, 2].astype(float)


def make_damping():
    return lambda observations: damping(observations).tolist()
