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
