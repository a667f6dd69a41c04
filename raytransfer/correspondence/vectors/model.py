"""F for vectors: the next state, the reward and termination, with the size of its own errors."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.correspondence.batches import Batch
from raytransfer.correspondence.soap import Soap, falling
from raytransfer.correspondence.vectors.networks import perceptron
from raytransfer.correspondence.vectors.transitions import Transitions, spread

LEAST_ERROR = 1e-3
TERMINATION_WEIGHT = 0.3
WARMUP_UPDATES = 20


class Prediction(NamedTuple):
    outcomes: Tensor
    """(batch, sensors + 1): the change of state, then the reward."""
    errors: Tensor
    """The mean absolute error to expect of each."""
    termination: Tensor
    """(batch,) logits."""


class VectorModel(nn.Module):
    """A perceptron with three hidden layers of `width`. `actions` counts actions or actuators."""

    input_mean: Tensor
    input_scale: Tensor
    outcome_mean: Tensor
    outcome_scale: Tensor
    """Zero for an outcome that never varies, which is then predicted exactly."""

    def __init__(self, sensors: int, actions: int, width: int) -> None:
        super().__init__()
        self.arguments = {"sensors": sensors, "actions": actions, "width": width}
        self.sensors, self.actions = sensors, actions
        for name, size in (("input", sensors + actions), ("outcome", sensors + 1)):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(size))
        self.network = perceptron(sensors + actions, [width] * 3, 2 * (sensors + 1) + 1)

    def calibrate(self, steps: Transitions) -> None:
        inputs, outcomes = torch.cat([steps.states, steps.actions], dim=1), outcomes_of(steps)
        self.input_mean, self.input_scale = inputs.mean(dim=0), spread(inputs)
        self.outcome_mean, self.outcome_scale = outcomes.mean(dim=0), outcomes.std(dim=0)

    def widened_for(self, steps: Transitions) -> VectorModel:
        """A copy that can learn these steps' outcomes, even those that never varied before."""
        model = deepcopy(self)
        fixed = torch.nonzero(self.outcome_scale == 0)[:, 0]
        model.outcome_scale[fixed] = outcomes_of(steps).std(dim=0)[fixed]
        return model

    def taking(self, matrix: Tensor, offset: Tensor, actions: Tensor) -> VectorModel:
        """A copy for another task's `actions`, which perform `actions @ matrix + offset` here."""
        sensors, state = self.sensors, deepcopy(self.state_dict())
        mean, scale = actions.mean(dim=0), spread(actions)
        weights = state["network.0.weight"]
        slopes = weights[:, sensors:] / self.input_scale[sensors:]
        state["network.0.bias"] += slopes @ (mean @ matrix + offset - self.input_mean[sensors:])
        state["network.0.weight"] = torch.cat([weights[:, :sensors], slopes @ matrix.T * scale], 1)
        state["input_mean"] = torch.cat([self.input_mean[:sensors], mean])
        state["input_scale"] = torch.cat([self.input_scale[:sensors], scale])
        model = VectorModel(**self.arguments | {"actions": len(matrix)})
        model.load_state_dict(state)
        return model

    def predict(self, states: Tensor, actions: Tensor) -> Prediction:
        """`states` are (batch, sensors), and `actions` a Box's values or one-hot."""
        outcomes, errors, termination = self._standard(states, actions)
        scale = self.outcome_scale
        return Prediction(outcomes * scale + self.outcome_mean, errors * scale, termination)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """The next states, as (batch, 1, sensors). Discrete actions are given by number."""
        if actions.ndim == 1:
            actions = functional.one_hot(actions, self.actions).float()
        return states + self.predict(states[:, 0], actions).outcomes[:, None, :-1]

    def errors(self, batch: Batch) -> Tensor:
        """Signed errors in the next states."""
        return self(batch.states, batch.actions) - batch.next_states

    def loss(self, steps: Transitions) -> Tensor:
        """The Laplace likelihood of the outcomes, and the cross-entropy of termination.

        Weighting by the root of the expected error, as in β-NLL, keeps the model from giving up
        on hard steps, such as contacts.
        """
        outcomes, errors, termination = self._standard(steps.states, steps.actions)
        wanted = (outcomes_of(steps) - self.outcome_mean) / self.outcome_scale.clamp(min=1e-12)
        wanted = torch.where(self.outcome_scale > 0, wanted, 0)
        surprise = ((wanted - outcomes).abs() / errors + errors.log()) * errors.detach().sqrt()
        ends = functional.binary_cross_entropy_with_logits(termination, steps.terminated)
        return surprise.mean() + TERMINATION_WEIGHT * ends

    def _standard(self, states: Tensor, actions: Tensor) -> Prediction:
        inputs = (torch.cat([states, actions], dim=1) - self.input_mean) / self.input_scale
        outcomes, errors, termination = cast(Tensor, self.network(inputs)).split(
            self.sensors + 1, dim=1
        )
        # The offsets start it at errors of 0.3 standard deviations, and at rare terminations.
        errors = functional.softplus(errors - 1) + LEAST_ERROR
        return Prediction(outcomes, errors, termination[:, 0] - 4)


def outcomes_of(steps: Transitions) -> Tensor:
    return torch.cat([steps.next_states - steps.states, steps.rewards[:, None]], dim=1)


def train_model(
    model: VectorModel, optimiser: Soap, steps: Transitions, updates: int, batch: int, rate: float
) -> Iterator[float]:
    """Train `model` in place, yielding each update's loss. Draws follow torch's global seed."""
    for update in range(updates):
        loss = model.loss(steps.sample(batch))
        warm = min(1, (update + 1) / WARMUP_UPDATES)
        optimiser.descend(loss, falling(warm * rate, update / updates))
        yield loss.item()
