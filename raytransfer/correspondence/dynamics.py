"""F, the source's environment model: the next state from a state and an action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.normaliser import Normaliser
from raytransfer.correspondence.batches import Batch, gather, sample
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.tasks.memory import Memory

# The model's architecture. Stored weights depend on these, so they are not settings.
PATCH = 4
WIDTH = 48
LEAK = 0.1

Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class DynamicsSettings:
    """Training the environment model of frames."""

    learning_rate: PositiveFloat = 1e-2
    """Adam's, at the first update."""
    final_rate: Share = 0.01
    """The rate falls linearly to this share of its first value."""
    betas: tuple[Share, Share] = (0.9, 0.99)
    """Adam's decay rates."""
    frame_batch: PositiveInt = 8
    """Transitions in an update."""
    held_out: Share = 0.1
    """The share of each memory that is kept back to measure the model's error."""


DEFAULTS = DynamicsSettings()


class Dynamics(nn.Module):
    """For frames. It predicts a change to the last one; in a stack, the older ones move along."""

    def __init__(self, state_shape: Sequence[int], actions: int, stacked: bool) -> None:
        super().__init__()
        self.arguments = {"state_shape": list(state_shape), "actions": actions, "stacked": stacked}
        self.new_planes = 1 if stacked else state_shape[0]
        self.normaliser = Normaliser(state_shape)
        self.action_codes = nn.Embedding(actions, WIDTH)
        nn.init.normal_(self.action_codes.weight, mean=1, std=0.3)
        # No biases: where nothing differs from the background, nothing changes.
        convolution = partial(nn.Conv2d, bias=False)
        self.encoder = convolution(state_shape[0], WIDTH, 2 * PATCH, PATCH, padding=PATCH)
        hidden = convolution(WIDTH, WIDTH, 3, padding=1)
        last = convolution(WIDTH, self.new_planes * PATCH**2, 1)
        nn.init.zeros_(last.weight)
        self.decoder = nn.Sequential(nn.LeakyReLU(LEAK), hidden, nn.LeakyReLU(LEAK), last)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        foreground = self.normaliser(states).contiguous(memory_format=torch.channels_last)
        features = self.encoder(foreground) * self.action_codes(actions)[..., None, None]
        height, width = states.shape[-2:]
        change = functional.pixel_shuffle(self.decoder(features), PATCH)
        change = change[..., 1 : height + 1, 1 : width + 1]
        newest = states[:, -self.new_planes :] + change * self.normaliser.scale
        return torch.cat([states[:, self.new_planes :], newest], dim=1)

    def errors(self, batch: Batch) -> Tensor:
        """Signed errors in the planes that are predicted."""
        return (self(batch.states, batch.actions) - batch.next_states)[:, -self.new_planes :]


Model = Dynamics | VectorModel


def split_held_out(memory: Memory, settings: DynamicsSettings = DEFAULTS) -> tuple[Memory, Memory]:
    """Rows to train on, and to test on. The end is held out, since neighbours share frames."""
    cut = len(memory) - max(1, int(settings.held_out * len(memory)))
    return memory.select(np.arange(cut)), memory.select(np.arange(cut, len(memory)))


def fit_dynamics(
    model: Dynamics,
    memories: Sequence[Memory],
    updates: int,
    seed: int,
    settings: DynamicsSettings = DEFAULTS,
) -> Iterator[dict[str, float]]:
    """Train `model` in place, yielding the number and the loss of every update.

    The loss is the mean square error plus the mean absolute error. The first alone leaves a haze
    over a still background, and the second alone ignores small objects.

    Args:
        model: on the CPU, with its normaliser calibrated.
        memories: each update draws its batch from the next of these in turn.
        updates: how many steps of Adam to take.
        seed: for the batches.
        settings: the rates and the batch sizes.
    """
    rates = settings.learning_rate * np.linspace(1, settings.final_rate, updates, endpoint=False)
    optimiser = torch.optim.Adam(model.parameters(), betas=settings.betas, fused=True)
    rng = np.random.default_rng(seed)
    for update, (rate, memory) in enumerate(zip(rates.tolist(), cycle(memories)), start=1):
        errors = model.errors(sample(memory, settings.frame_batch, rng)) / model.normaliser.scale
        loss = errors.square().mean() + errors.abs().mean()
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield {"update": update, "loss": loss.item()}


@torch.no_grad()
def dynamics_errors(model: Model, memories: Sequence[Memory]) -> dict[str, float]:
    """Mean absolute error of the model, and of copying the last frame, over all of `memories`."""
    model_total = copy_total = 0.0
    for memory in memories:
        for rows in np.array_split(np.arange(len(memory)), len(memory) // 64 + 1):
            batch = gather(memory, rows)
            errors = model.errors(batch)
            change = (batch.next_states - batch.states)[:, -errors.shape[1] :]
            model_total += errors.abs().mean().item() * len(rows)
            copy_total += change.abs().mean().item() * len(rows)
    count = sum(map(len, memories))
    return {"dynamics_error": model_total / count, "copy_last_frame_error": copy_total / count}
