"""The default method: believe a source only as far as the target's own transitions bear it out."""

from dataclasses import replace

import numpy as np

from raytransfer.matching.attempt import Attempt
from raytransfer.matching.q_learning import Learner
from raytransfer.matching.residuals import bellman_residuals, gather_evidence, value_variance

SHORT_EPISODE = 300
SHORTLIST = 3
PROBE_EPISODES = 3
# Of all steps so far, after a first allowance of one short episode for each of the shortlist.
PROBE_SHARE = 0.25
RECENT_EPISODES = 10
CLEAR_GAIN = 0.25
PESSIMISM = 0.3
UNEXPLAINED_SHARE = 0.5


def auto(attempt: Attempt) -> None:
    """Shortlist by Bellman residual; start from a source's values if a short probe supports it."""
    own = attempt.learner
    own.rule = own.rule._replace(explore_prob=0.0)
    # A first episode from zero values can take thousands of steps, and a few hundred tell enough.
    recent = [attempt.try_episode(own, SHORT_EPISODE)]
    # The level never falls, or merely failing sooner than an explorer would pass for a gain.
    level = own_level = recent[0]
    start = own.experience.states[:1].copy()
    probed: set[int] = set()
    for episodes in attempt.rounds():
        for source in _shortlist(attempt):
            allowance = PROBE_SHARE * attempt.steps + SHORTLIST * SHORT_EPISODE
            affordable = attempt.left and attempt.probe_steps <= allowance
            bar = level + CLEAR_GAIN * abs(level)
            promise = own.basis.values(attempt.library.weights[source], start).max()
            if affordable and promise > bar and source not in probed:
                probed.add(source)
                learner, returns = _probe(attempt, source, level)
                if np.mean(returns) > bar:
                    _temper(learner)
                    attempt.learner, attempt.source = learner, source
                    recent, level = returns, float(np.mean(returns))
        recent = [*recent, *attempt.learn(episodes)][-RECENT_EPISODES:]
        level = max(level, float(np.median(recent)))
        if attempt.learner is own:
            own_level = level
        elif len(recent) == RECENT_EPISODES and max(recent) < own_level:
            attempt.learner, attempt.source = own, None
            recent, level = [own_level], own_level


def _temper(learner: Learner) -> None:
    """Lower a table's values, so that what is tried rises above what is only inherited.

    Otherwise the learner leaves a route that works to chase the source's promises elsewhere.
    """
    if learner.basis.tabular:
        learner.weights -= PESSIMISM * np.ptp(learner.weights)


def _shortlist(attempt: Attempt) -> list[int]:
    """The sources of least residual, if it is small beside the spread of their own values."""
    learner, weights = attempt.learner, attempt.library.weights
    evidence = gather_evidence(learner.experience, learner.basis)
    residuals = bellman_residuals(weights, learner.basis, evidence, learner.rule.discount)
    return [
        int(source)
        for source in np.argsort(residuals, kind="stable")[:SHORTLIST]
        if residuals[source]
        < UNEXPLAINED_SHARE * value_variance(weights[source], learner.basis, evidence)
    ]


def _probe(attempt: Attempt, source: int, level: float) -> tuple[Learner, list[float]]:
    """Learn from the source's values for a few episodes, stopping once they do clearly worse."""
    weights = attempt.library.weights[source].copy()
    learner = replace(attempt.learner, weights=weights, rng=attempt.rng)
    returns: list[float] = []
    while attempt.left and len(returns) < PROBE_EPISODES:
        returns.append(attempt.try_episode(learner, SHORT_EPISODE))
        if np.mean(returns) < level - CLEAR_GAIN * abs(level):
            break
    return learner, returns
