"""F, the source's environment model: the next state from a state and an action."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.normaliser import Normaliser
from raytransfer.correspondence.batches import Batch, gather, sample
from raytransfer.tasks.memory import Memory

PATCH = 4
WIDTH = 48
HELD_OUT = 0.1


class Dynamics(nn.Module):
    """Predicts a change to the last frame. In a frame stack, the older frames just move along."""

    def __init__(self, state_shape: Sequence[int], actions: int, stacked: bool) -> None:
        super().__init__()
        self.arguments = {"state_shape": list(state_shape), "actions": actions, "stacked": stacked}
        self.pixels = len(state_shape) == 3
        self.new_planes = 1 if stacked else state_shape[0]
        self.normaliser = Normaliser(state_shape)
        self.action_codes = nn.Embedding(actions, WIDTH)
        nn.init.normal_(self.action_codes.weight, mean=1, std=0.3)
        self.encoder: nn.Module
        if self.pixels:
            # No biases: where nothing differs from the background, nothing changes.
            convolution = partial(nn.Conv2d, bias=False)
            self.encoder = convolution(state_shape[0], WIDTH, 2 * PATCH, PATCH, padding=PATCH)
            hidden: nn.Module = convolution(WIDTH, WIDTH, 3, padding=1)
            last: nn.Module = convolution(WIDTH, self.new_planes * PATCH**2, 1)
        else:
            self.encoder = nn.Linear(state_shape[1], WIDTH)
            hidden, last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, state_shape[1])
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.decoder = nn.Sequential(nn.LeakyReLU(0.1), hidden, nn.LeakyReLU(0.1), last)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        foreground = self.normaliser(states)
        gains = self.action_codes(actions)
        if self.pixels:
            features = self.encoder(foreground.contiguous(memory_format=torch.channels_last))
            features = features * gains[..., None, None]
            height, width = states.shape[-2:]
            change = functional.pixel_shuffle(self.decoder(features), PATCH)
            change = change[..., 1 : height + 1, 1 : width + 1]
        else:
            change = self.decoder(self.encoder(foreground) * gains[:, None])
        newest = states[:, -self.new_planes :] + change * self.normaliser.scale
        return torch.cat([states[:, self.new_planes :], newest], dim=1)

    def errors(self, batch: Batch) -> Tensor:
        """Signed errors in the planes that are predicted."""
        return (self(batch.states, batch.actions) - batch.next_states)[:, -self.new_planes :]


def split_held_out(memory: Memory) -> tuple[Memory, Memory]:
    """The last tenth is held out whole, since neighbouring rows share frames."""
    cut = len(memory) - max(1, int(HELD_OUT * len(memory)))
    return memory.select(np.arange(cut)), memory.select(np.arange(cut, len(memory)))


def fit_dynamics(
    model: Dynamics, memories: Sequence[Memory], updates: int, seed: int
) -> Iterator[dict[str, float]]:
    """Train on each memory in turn, yielding the loss of every update."""
    rng = np.random.default_rng(seed)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.01, updates)
    for update in range(updates):
        batch = sample(memories[update % len(memories)], 8 if model.pixels else 128, rng)
        errors = model.errors(batch) / model.normaliser.scale
        # Squares alone leave a haze over the still background; L1 alone ignores small objects.
        loss = errors.square().mean() + errors.abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        yield {"update": update + 1, "loss": loss.item()}


@torch.no_grad()
def dynamics_errors(model: Dynamics, memories: Sequence[Memory]) -> dict[str, float]:
    """Mean absolute error of the model, and of copying the last frame, on the same rows."""
    model_total = copy_total = 0.0
    for memory in memories:
        for rows in np.array_split(np.arange(len(memory)), len(memory) // 64 + 1):
            batch = gather(memory, rows)
            change = (batch.next_states - batch.states)[:, -model.new_planes :]
            model_total += model.errors(batch).abs().mean().item() * len(rows)
            copy_total += change.abs().mean().item() * len(rows)
    count = sum(map(len, memories))
    return {"dynamics_error": model_total / count, "copy_last_frame_error": copy_total / count}
