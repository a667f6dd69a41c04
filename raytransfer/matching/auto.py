"""The default method: use a source only as far as the target's own transitions bear it out."""

import math
from dataclasses import dataclass, replace

import numpy as np

from raytransfer.matching.action_prior import ActionPrior
from raytransfer.matching.attempt import Attempt
from raytransfer.matching.auto_settings import AUTO
from raytransfer.matching.planning import Planner
from raytransfer.matching.residuals import (
    Evidence,
    bellman_residuals,
    gather_evidence,
    value_variances,
)


def auto(attempt: Attempt) -> None:
    """Learn as `planning` does, helped by the sources whose values fit the transitions so far.

    They help in two ways. Actions that they agree are heavily penalised are tried last. And if a
    few episodes from one source's values clearly beat the learner's own, it adopts those values:
    as a table's prior, or as the RBF weights to learn on from.
    """
    own = attempt.learner
    own.rule = own.rule._replace(explore_prob=0.0)
    planner = Planner(attempt) if own.basis.tabular else None
    # A first episode from zero values can take thousands of steps, and a few hundred tell enough.
    recent = [attempt.try_episode(own, AUTO.short_episode)]
    if not attempt.done and not _fitting_sources(
        attempt, gather_evidence(own.experience, own.basis)
    ):
        attempt.finish_first_episode(recent[0])
    # `level` is the best median return so far. If it could fall, a source that merely fails
    # sooner than an exploring learner would look like a gain.
    level = own_level = recent[0]
    prober = Prober(attempt, start=own.experience.states[:1].copy(), next_try={})
    prior = ActionPrior(own)
    for episodes in attempt.rounds():
        evidence = gather_evidence(own.experience, own.basis)
        sources = _fitting_sources(attempt, evidence)
        for source in prober.shortlist(sources):
            if returns := prober.adopt_if_better(source, level):
                recent, level = returns, float(np.mean(returns))
        if planner:
            failing = max(recent[-AUTO.probe_episodes :]) <= _clearly_above(prior.level)
            prior.update(attempt.library.weights, sources, evidence, level, failing)
            planner.update(prior.penalties)

        recent = [*recent, *attempt.learn(episodes)][-AUTO.recent_episodes :]
        level = max(level, float(np.median(recent)))
        if attempt.source is None:
            own_level = level
        elif len(recent) == AUTO.recent_episodes and np.mean(recent) < own_level:
            attempt.learner, attempt.source = own, None
            recent, level = [own_level], own_level
    if planner:
        planner.finish()


@dataclass
class Prober:
    """Tries sources in the target, within a budget of steps and one of return."""

    attempt: Attempt
    start: np.ndarray
    """A state that episodes start in, (1, state size)."""
    next_try: dict[int, float]
    """For each source probed, the episode from which it may be probed again."""
    cost: float = 0.0
    """The return that probes have lost."""

    def shortlist(self, sources: list[int]) -> list[int]:
        """The sources to probe in this round, from those that fit, best first."""
        best = sources[: AUTO.probe_pool]
        due = [source for source in best if self.attempt.done >= self.next_try.get(source, 0)]
        return due[: AUTO.probes_per_round]

    def adopt_if_better(self, source: int, level: float) -> list[float]:
        """Probe `source`. If it is adopted, give the probe's returns, and otherwise none."""
        attempt, bar = self.attempt, _clearly_above(level)
        weights = attempt.library.weights[source]
        predicted = float(attempt.learner.basis.values(weights, self.start).max())
        if predicted <= bar or not self._affordable(predicted, level):
            return []
        self.next_try[source] = math.inf

        # By Q-learning, since planning would soon replace the values that are on trial.
        rule = attempt.learner.rule._replace(backups=0)
        learner = replace(attempt.learner, weights=weights.copy(), rule=rule, rng=attempt.rng)
        max_shortfall = AUTO.shortfall_share * (predicted - level)
        returns: list[float] = []
        while attempt.left and len(returns) < AUTO.probe_episodes:
            done = attempt.done
            total = attempt.try_episode(learner, AUTO.short_episode, max_shortfall, AUTO.grace)
            if attempt.done == done and total <= 0:
                # Cut short with nothing gained, so its small loss is no evidence for the source.
                self.cost -= total
                if -total < AUTO.retry_cost * (predicted - level):
                    # That was cheap, and another try may well find a reward near its goal.
                    self.next_try[source] = AUTO.retry_growth * (done + AUTO.probe_episodes)
                return []
            self.cost += max(predicted - total, 0)
            returns.append(total)
            failures = np.count_nonzero(np.array(returns) <= bar)
            if failures > AUTO.probe_episodes / 2 or np.mean(returns) < level - (bar - level):
                return []
        if np.median(returns) <= bar:
            return []

        attempt.keep_checkpoint(weights)
        attempt.source = source
        if not learner.basis.tabular:
            attempt.learner = learner
        return returns

    def _affordable(self, predicted: float, level: float) -> bool:
        attempt = self.attempt
        steps = AUTO.first_probe_steps + AUTO.probe_step_share * attempt.steps
        regret = predicted * attempt.done - attempt.returns().sum()
        cost = AUTO.first_probe_failures * (predicted - level) + AUTO.probe_regret_share * regret
        return attempt.left > 0 and attempt.probe_steps <= steps and self.cost <= cost


def _clearly_above(level: float) -> float:
    return level + AUTO.clear_gain * abs(level)


def _fitting_sources(attempt: Attempt, evidence: Evidence) -> list[int]:
    """The sources of least Bellman residual, best first, if it passes two tests.

    It must be small beside the spread of the source's values. Smooth values pass that whatever
    their actions do, so it must also be smaller than with the source's actions relabelled.
    """
    basis, discount = attempt.learner.basis, attempt.learner.rule.discount

    def residuals(weights: np.ndarray) -> np.ndarray:
        return bellman_residuals(weights, basis, evidence, discount)

    all_residuals = residuals(attempt.library.weights)
    best = np.argsort(all_residuals, kind="stable")[: AUTO.fitting_sources]
    weights = attempt.library.weights[best]
    variances = value_variances(weights, basis, evidence)
    relabelled = np.mean([residuals(np.roll(weights, by, axis=1)) for by in (1, -1)], axis=0)
    fits = all_residuals[best] < np.minimum(AUTO.unexplained_share * variances, relabelled)
    return best[fits].tolist()
