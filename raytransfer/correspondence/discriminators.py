"""Judges of whether a state is really from a task."""

from typing import cast

from torch import Tensor, nn

from raytransfer.agents.networks import Normaliser


class PatchDiscriminator(nn.Module):
    """Scores overlapping patches of all of a state's frames, so that it also sees motion."""

    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.normaliser = normaliser
        verdict = nn.Conv2d(32, 1, 3, padding=1)
        # Undecided from the first update, midway between fake and real.
        nn.init.constant_(cast(Tensor, verdict.bias), 0.5)
        self.layers = nn.Sequential(
            nn.Conv2d(len(normaliser.background), 16, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(16, 32, 4, stride=4),
            nn.LeakyReLU(0.2, inplace=True),
            verdict,
        )

    def forward(self, states: Tensor) -> Tensor:
        return self.layers(self.normaliser(states))
