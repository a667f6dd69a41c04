"""What training a map needs to know of the source, worked out once."""

from typing import NamedTuple

import torch
from torch import Tensor

from raytransfer.correspondence.learner import frozen
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.correspondence.vectors.transitions import Transitions

# Added to covariances of standardised sensors, which are singular if a sensor repeats others.
JITTER = 1e-4


class Prior(NamedTuple):
    """A Gaussian fitted to the standardised states of one policy in the source."""

    mean: Tensor
    covariance: Tensor
    dynamics: Tensor
    """The next state as a linear function of the state."""

    def denoising(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Wiener's filter: its matrix, and the covariance of the errors that it leaves."""
        total = self.covariance + noise + JITTER * torch.eye(len(noise))
        removed = torch.linalg.solve(total, noise)
        return torch.eye(len(noise)) - removed, noise - noise @ removed


class SourceView:
    """Its standardised states leave out the sensors that never change."""

    def __init__(self, model: VectorModel, random: Transitions, agent: Transitions) -> None:
        self.model, self.random, self.agent = frozen(model), random, agent
        everywhere = torch.cat([random.states, agent.states])
        self.varying = torch.nonzero(everywhere.amax(dim=0) > everywhere.amin(dim=0))[:, 0]
        self.mean, self.scale = random.states.mean(dim=0), torch.zeros(everywhere.shape[1])
        scale = torch.maximum(random.states.std(dim=0), 0.2 * everywhere.std(dim=0))
        self.scale[self.varying] = scale[self.varying]
        self.random_prior, self.agent_prior = self._prior(random), self._prior(agent)
        self.first_states = self.standard(random.states[random.first])

    @property
    def ends_are_failures(self) -> bool:
        """Whether random play ends its episodes far more often than the agent does."""
        return bool(self.agent.terminated.mean() < self.random.terminated.mean() / 5)

    def standard(self, states: Tensor) -> Tensor:
        return (states - self.mean)[:, self.varying] / self.scale[self.varying]

    def raw(self, standard: Tensor) -> Tensor:
        changes = standard * self.scale[self.varying]
        return self.mean.expand(len(standard), -1).index_add(1, self.varying, changes)

    def _prior(self, steps: Transitions) -> Prior:
        states, after = self.standard(steps.states), self.standard(steps.next_states)
        mean, size = states.mean(dim=0), states.shape[1]
        inputs = torch.cat([states - mean, steps.actions - steps.actions.mean(dim=0)], 1).double()
        ridge = 1e-3 * len(inputs) * torch.eye(inputs.shape[1])
        solved = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ (after - states).double())
        covariance = torch.cov(states.T).reshape(size, size)
        return Prior(mean, covariance, torch.eye(size) + solved[:size].float())
