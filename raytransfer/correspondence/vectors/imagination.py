"""Training the correction by PPO on rollouts of a model of the target.

The agent is only called, so it may be any function. Rollouts are short and start from real states,
as in MBPO, since a model's errors add up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.actions.correction import WIDTH, Correction
from raytransfer.correspondence.soap import Average, Soap
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.correspondence.vectors.networks import perceptron
from raytransfer.correspondence.vectors.settings import ImaginationSettings


class Scene(NamedTuple):
    """Where imagined episodes are played."""

    model: VectorModel
    """It takes the target's actions."""
    starts: Callable[[int], Tensor]
    """Draws so many real states."""
    low: Tensor
    """Imagined states are kept above this, and below `high`."""
    high: Tensor
    reward_unit: float
    bonus: float
    """Added to each reward, in that unit."""


class _Rollouts(NamedTuple):
    features: Tensor
    actions: Tensor
    log_chances: Tensor
    returns: Tensor
    advantages: Tensor


class Imagination:
    """Trains `correction` in place. Draws follow torch's global seed.

    Args:
        correction: With its scales set.
        agent: From (batch, 1, sensors) to its output for the target's actions.
        settings: The tunable numbers.
        average: Makes gradients the same on all workers.
    """

    def __init__(
        self,
        correction: Correction,
        agent: Callable[[Tensor], Tensor],
        settings: ImaginationSettings,
        average: Average,
    ) -> None:
        self.correction, self.agent, self.settings = correction, agent, settings
        self.value = perceptron(len(correction.state_mean), [WIDTH] * 2, 1)
        self._policy_optimiser = Soap(correction.parameters(), average=average)
        self._value_optimiser = Soap(self.value.parameters(), average=average)

    def parts(self) -> list[Any]:
        """All that has a `state_dict`."""
        return [self.correction, self.value, self._policy_optimiser, self._value_optimiser]

    def train(self, scene: Scene, iterations: int, rate: float, noise: float) -> float:
        """Gives the value's last error. With a `rate` of 0, only the value learns.

        `noise` is the standard deviation of Box actions, as a share of half their range.
        """
        settings, sensors = self.settings, len(self.correction.state_mean)
        states, error = scene.starts(settings.copies), torch.zeros(())
        for _ in range(iterations):
            rollouts, states = self._imagine(scene, states, noise)
            for _ in range(settings.epochs):
                for rows in torch.randperm(len(rollouts.returns)).tensor_split(settings.batches):
                    batch = _Rollouts(*(column[rows] for column in rollouts))
                    if rate:
                        self._policy_optimiser.descend(self._policy_loss(batch, noise), rate)
                    values = self.value(batch.features[:, :sensors])[:, 0]
                    error = functional.mse_loss(values, batch.returns * (1 - settings.discount))
                    self._value_optimiser.descend(error, settings.value_rate)
        return error.item()

    @torch.no_grad()
    def _imagine(self, scene: Scene, states: Tensor, noise: float) -> tuple[_Rollouts, Tensor]:
        """A rollout from each of `states`, and the states for the next ones to start from."""
        settings, correction, steps = self.settings, self.correction, []
        # A model errs alike on neighbouring steps, and white noise would average itself away.
        drift = torch.randn(len(states), states.shape[1] + 1)
        for _ in range(settings.horizon):
            features = correction.features(states, self.agent(states[:, None]))
            outputs = correction.corrected(features)
            actions, taken = self._draw(outputs, noise)
            outcomes, errors, termination = scene.model.predict(states, taken)
            white, fresh = torch.randn(2, *drift.shape)
            drift = settings.drift_memory * drift + (1 - settings.drift_memory**2) ** 0.5 * fresh
            outcomes += errors * (settings.white_noise * white + settings.drifting_noise * drift)
            doubt = (errors / scene.model.outcome_scale.clamp(min=1e-12)).mean(dim=1)
            rewards = outcomes[:, -1] / scene.reward_unit + scene.bonus
            rewards -= settings.pessimism * doubt
            log_chances = self._log_chances(outputs, actions, noise)
            steps.append((features, actions, log_chances, rewards, torch.sigmoid(-termination)))
            states = (states + outcomes[:, :-1]).clamp(scene.low, scene.high)
        features, actions, log_chances, rewards, goes_on = map(
            torch.stack, zip(*steps, strict=True)
        )

        visited = torch.cat([features[..., : states.shape[1]], correction.standard(states)[None]])
        values = self.value(visited)[..., 0] / (1 - settings.discount)
        returns = lambda_returns(rewards, settings.discount * goes_on, values, settings.trace)
        # Termination is a chance, so each rollout is followed for as long as one draw allows.
        survival = torch.cat([torch.ones(1, len(states)), goes_on.cumprod(dim=0)])
        is_alive = torch.rand(len(states)) < survival
        advantages = (returns - values[:-1])[is_alive[:-1]]
        rollouts = _Rollouts(
            *(each[is_alive[:-1]] for each in (features, actions, log_chances, returns)),
            (advantages - advantages.mean()) / (advantages.std() + 1e-8),
        )  # type: ignore[call-arg]
        carries_on = is_alive[-1] & (torch.rand(len(states)) < settings.carried_share)
        return rollouts, torch.where(carries_on[:, None], states, scene.starts(len(states)))

    def _draw(self, outputs: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """Actions as the policy's distribution has them, and as the model takes them."""
        correction = self.correction
        if correction.continuous:
            actions = outputs + noise * torch.randn_like(outputs)
            return actions, actions.clamp(-1, 1) * correction.half_range + correction.middle
        chosen = torch.multinomial(outputs.softmax(dim=1), 1)[:, 0]
        actions = functional.one_hot(chosen, outputs.shape[1]).float()
        return actions, actions

    def _log_chances(self, outputs: Tensor, actions: Tensor, noise: float) -> Tensor:
        """Up to a constant."""
        if self.correction.continuous:
            return ((actions - outputs) / noise).square().sum(dim=1) / -2
        return (outputs.log_softmax(dim=1) * actions).sum(dim=1)

    def _policy_loss(self, batch: _Rollouts, noise: float) -> Tensor:
        settings, correction = self.settings, self.correction
        outputs = correction.corrected(batch.features)
        log_ratios = self._log_chances(outputs, batch.actions, noise) - batch.log_chances
        ratios = log_ratios.clamp(max=3).exp()
        clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
        loss = -torch.minimum(ratios * batch.advantages, clipped * batch.advantages).mean()
        proposed = batch.features[:, len(correction.state_mean) :]
        if not correction.continuous:
            return loss + settings.loyalty * functional.cross_entropy(outputs, proposed)
        # Far past a bound, no draw would come back within it.
        beyond = (outputs - outputs.clamp(-1.1, 1.1)).square().mean()
        return loss + settings.loyalty * functional.mse_loss(outputs, proposed) + 0.1 * beyond


def lambda_returns(rewards: Tensor, discounts: Tensor, values: Tensor, trace: float) -> Tensor:
    """TD(λ) targets. All are (steps, batch), but `values` has one more step."""
    returns = [values[-1]]
    for step in reversed(range(len(rewards))):
        later = (1 - trace) * values[step + 1] + trace * returns[-1]
        returns.append(rewards[step] + discounts[step] * later)
    return torch.stack(returns[:0:-1])
