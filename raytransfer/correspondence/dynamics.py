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
from raytransfer.correspondence.adam import Adam
from raytransfer.correspondence.batches import Batch, gather, sample
from raytransfer.tasks.memory import Memory

# The model's architecture. Stored weights depend on these, so they are not settings.
PATCH = 4
WIDTH = 48
LEAK = 0.1

Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class DynamicsSettings:
    """Training the environment model."""

    learning_rate: PositiveFloat = 1e-2
    """Adam's, at the first update."""
    final_rate: Share = 0.01
    """The rate falls linearly to this share of its first value."""
    betas: tuple[Share, Share] = (0.9, 0.99)
    """Adam's decay rates."""
    frame_batch: PositiveInt = 8
    """Transitions in an update, for frames."""
    vector_batch: PositiveInt = 128
    """Transitions in an update, for vectors."""
    held_out: Share = 0.1
    """The share of each memory that is kept back to measure the model's error."""


DEFAULTS = DynamicsSettings()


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
        self.decoder = nn.Sequential(nn.LeakyReLU(LEAK), hidden, nn.LeakyReLU(LEAK), last)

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
    train = _train_on_frames if model.pixels else _train_on_vectors
    losses = train(model, memories, rates.tolist(), np.random.default_rng(seed), settings)
    for update, loss in enumerate(losses, start=1):
        yield {"update": update, "loss": loss}


def _train_on_frames(
    model: Dynamics,
    memories: Sequence[Memory],
    rates: list[float],
    rng: np.random.Generator,
    settings: DynamicsSettings,
) -> Iterator[float]:
    optimiser = torch.optim.Adam(model.parameters(), betas=settings.betas, fused=True)
    for rate, memory in zip(rates, cycle(memories), strict=False):
        errors = model.errors(sample(memory, settings.frame_batch, rng)) / model.normaliser.scale
        loss = errors.square().mean() + errors.abs().mean()
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


def _train_on_vectors(
    model: Dynamics,
    memories: Sequence[Memory],
    rates: list[float],
    rng: np.random.Generator,
    settings: DynamicsSettings,
) -> Iterator[float]:
    """In NumPy: for a network this small, torch's overhead is most of an update."""
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    # The parameters become views of `flat`, so that one step of Adam moves them all.
    nn.utils.vector_to_parameters(flat, model.parameters())
    weights, vector = [each.detach().numpy() for each in model.parameters()], flat.numpy()
    adam, tables = Adam(vector, settings.betas), [_scaled(model, each) for each in memories]
    for rate, table in zip(rates, cycle(tables), strict=False):
        rows = rng.integers(len(table[0]), size=settings.vector_batch)
        loss, gradient = _loss_and_gradient(weights, *(column[rows] for column in table))
        vector += adam.step(gradient, rate)
        yield loss
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()


def _scaled(model: Dynamics, memory: Memory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The network's inputs, the one-hot actions, and the outputs that it should give."""
    states, actions, next_states = gather(memory, np.arange(len(memory)))
    changes = (next_states - states) / model.normaliser.scale
    taken = np.eye(model.action_codes.num_embeddings, dtype=np.float32)[actions.numpy()]
    return model.normaliser(states)[:, 0].numpy(), taken, changes[:, 0].numpy()


def _loss_and_gradient(
    weights: list[np.ndarray], inputs: np.ndarray, actions: np.ndarray, wanted: np.ndarray
) -> tuple[float, np.ndarray]:
    """`Dynamics.forward` on vectors, then backpropagation, in the order of its parameters."""
    codes, first, first_bias, second, second_bias, last, last_bias = weights
    encoded, gains = inputs @ first.T + first_bias, actions @ codes
    gated = encoded * gains
    first_slopes = np.maximum(np.sign(gated), LEAK)
    first_output = gated * first_slopes
    hidden = first_output @ second.T + second_bias
    second_slopes = np.maximum(np.sign(hidden), LEAK)
    second_output = hidden * second_slopes
    errors = second_output @ last.T + last_bias - wanted
    signs = np.sign(errors)

    by_output = (2 * errors + signs) / errors.size
    by_hidden = by_output @ last * second_slopes
    by_gated = by_hidden @ second * first_slopes
    by_encoded, ones = by_gated * gains, np.ones(len(inputs), np.float32)
    gradients = (
        actions.T @ (by_gated * encoded),
        *(by_encoded.T @ inputs, ones @ by_encoded),
        *(by_hidden.T @ first_output, ones @ by_hidden),
        *(by_output.T @ second_output, ones @ by_output),
    )
    loss = np.vdot(errors, errors + signs) / errors.size
    return float(loss), np.concatenate(gradients, axis=None)


@torch.no_grad()
def dynamics_errors(model: Dynamics, memories: Sequence[Memory]) -> dict[str, float]:
    """Mean absolute error of the model, and of copying the last frame, over all of `memories`."""
    model_total = copy_total = 0.0
    for memory in memories:
        for rows in np.array_split(np.arange(len(memory)), len(memory) // 64 + 1):
            batch = gather(memory, rows)
            change = (batch.next_states - batch.states)[:, -model.new_planes :]
            model_total += model.errors(batch).abs().mean().item() * len(rows)
            copy_total += change.abs().mean().item() * len(rows)
    count = sum(map(len, memories))
    return {"dynamics_error": model_total / count, "copy_last_frame_error": copy_total / count}
