"""Moments of a vector task's random play, which an affine map changes in a known way."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory

MOST_ROWS = 20_000
BLOCKS = 8
REWEIGHTINGS = 10


class Moments(NamedTuple):
    dynamics: Tensor
    """The change of state as a linear function of the state: without jolts, and with them."""
    effects: Tensor
    """The change that each action adds."""
    means: Tensor
    """Under each column of `Steps.marks`, as are `covariances`."""
    covariances: Tensor

    def mapped(self, matrix: Tensor, offset: Tensor, inverse: Tensor) -> "Moments":
        """Those of `states @ matrix + offset`. There may be a batch of maps."""
        each, back = matrix.unsqueeze(-3), inverse.unsqueeze(-3)
        dynamics = back @ self.dynamics @ each
        effects = self.effects @ matrix - offset @ dynamics[..., 0, :, :]
        return Moments(
            dynamics, effects, self.means @ matrix + offset, each.mT @ self.covariances @ each
        )


class Steps(NamedTuple):
    states: Tensor
    changes: Tensor
    actions: Tensor
    """One-hot."""
    marks: Tensor
    """Columns of weights: every step, first ones, terminal ones, rewarding ones, and far ones."""
    smooth: Tensor
    """A column of weights that are low for jolts, such as collisions."""

    @classmethod
    def of(cls, memory: Memory, actions: int) -> "Steps":
        memory = memory.select(np.arange(min(len(memory), MOST_ROWS)))
        states, after = (
            torch.from_numpy(memory.frames[each[:, 0]]).double()
            for each in (memory.states, memory.next_states)
        )
        taken = functional.one_hot(torch.from_numpy(memory.actions).long(), actions).double()
        ones = torch.ones(len(memory), 1, dtype=torch.double)
        steps = cls(states, after - states, taken, ones, ones)
        white = steps.mapped(*steps.whitening())
        rewarding = memory.rewards > np.median(memory.rewards)
        marks = torch.from_numpy(np.c_[np.roll(memory.last, 1), memory.terminated, rewarding])
        marks = torch.cat([ones, marks, white.states.norm(dim=1, keepdim=True)], dim=1)
        return steps._replace(marks=marks, smooth=white._smooth_weights())

    def visited(self) -> Tensor:
        """The states before each step, then those after: some occur only at an episode's end."""
        return torch.cat([self.states, self.states + self.changes])

    def mapped(self, matrix: Tensor, offset: Tensor) -> "Steps":
        return self._replace(states=self.states @ matrix + offset, changes=self.changes @ matrix)

    def whitening(self) -> tuple[Tensor, Tensor]:
        """Arguments of `mapped`. Sensors that only repeat others are dropped."""
        spread = self.states.std(dim=0)
        if not spread.any():
            raise InputError("a task's observations never change, so they cannot be aligned")
        spread = spread.where(spread > 0, 1)
        variances, axes = torch.linalg.eigh(torch.atleast_2d((self.states / spread).T.cov()))
        kept = variances > 1e-9
        matrix = axes[:, kept] / variances[kept].sqrt() / spread[:, None]
        return matrix, -self.states.mean(dim=0) @ matrix

    def moments(self) -> Moments:
        size = self.states.shape[1]
        smooth, effects = self._regression(self.smooth).tensor_split([size])
        dynamics = torch.stack([smooth, self._regression(self.marks[:, :1])[:size]])
        # A mark that is never set counts every step.
        weights = (self.marks + 1e-9) / (self.marks + 1e-9).sum(dim=0)
        means = weights.T @ self.states
        seconds = torch.stack([(each * self.states.T) @ self.states for each in weights.T])
        return Moments(dynamics, effects, means, seconds - means[:, None] * means[..., None])

    def errors(self) -> Moments:
        """The standard error of each moment, from leaving out stretches of play in turn."""
        blocks = torch.arange(len(self.states)) * BLOCKS // len(self.states)
        rests = (Steps(*(column[blocks != block] for column in self)) for block in range(BLOCKS))
        moments = zip(*(rest.moments() for rest in rests), strict=True)
        return Moments(*(torch.stack(each).std(dim=0) * (BLOCKS - 1) ** 0.5 for each in moments))

    def _smooth_weights(self) -> Tensor:
        """Those of a regression with Student's t errors, of whitened steps."""
        weights, size = self.smooth, self.states.shape[1]
        inputs = torch.cat([self.states, self.actions], dim=1)
        floor = (1e-3 * self.changes.square().mean() + 1e-12) * torch.eye(size)
        for _ in range(REWEIGHTINGS):
            errors = self.changes - inputs @ self._regression(weights)
            scatter = (weights * errors).T @ errors / len(errors) + floor
            distances = (errors @ scatter.inverse() * errors).sum(dim=1, keepdim=True)
            weights = ((size + 1) / (distances + 1)).clamp(max=1)
        return weights**2

    def _regression(self, weights: Tensor) -> Tensor:
        """Of the change on the state and the action."""
        inputs = torch.cat([self.states, self.actions], dim=1)
        weighted = (weights * inputs).T
        ridge = 1e-6 * len(inputs) * torch.eye(inputs.shape[1])
        return torch.linalg.solve(weighted @ inputs + ridge, weighted @ self.changes)
