"""How well each source's values explain the transitions that a target has shown."""

from typing import NamedTuple

import numpy as np
from numba import njit

from raytransfer.matching.features import Basis
from raytransfer.matching.q_learning import Experience

MOST_RBF_TRANSITIONS = 500
SOURCES_AT_ONCE = 2048


class Evidence(NamedTuple):
    """Transitions, sorted by state and action; `origins` and `results` index `states`."""

    states: np.ndarray
    origins: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    continues: np.ndarray
    results: np.ndarray
    shares: np.ndarray
    """Of the visits to the row's state and action."""


def gather_evidence(experience: Experience, basis: Basis) -> Evidence:
    count = min(int(experience.added[0]), len(experience.outcomes))
    actions, rewards, terminated = experience.outcomes[:count].T
    if not basis.tabular:
        rows = np.unique(np.linspace(0, count - 1, MOST_RBF_TRANSITIONS).astype(int))
        states = np.r_[experience.states[rows], experience.next_states[rows]]
        origins = np.arange(len(rows))
        outcome = (actions[rows].astype(int), rewards[rows], 1 - terminated[rows])
        return Evidence(states, origins, *outcome, origins + len(rows), np.ones(len(rows)))
    # Each state and action counts once, or the many visits near the start would outweigh the rest.
    origins, results = (
        s[:count, 0].astype(int) for s in (experience.states, experience.next_states)
    )
    pairs = origins * int(actions.max() + 1) + actions.astype(int)
    _, rows, groups, visits = np.unique(
        pairs * basis.features + results, return_index=True, return_inverse=True, return_counts=True
    )
    return Evidence(
        np.arange(basis.features)[:, None],
        origins[rows],
        actions[rows].astype(int),
        np.bincount(groups, rewards) / visits,
        1 - np.bincount(groups, terminated) / visits,
        results[rows],
        visits / np.bincount(pairs)[pairs[rows]],
    )


def bellman_residuals(
    weights: np.ndarray, basis: Basis, evidence: Evidence, discount: float
) -> np.ndarray:
    """The mean square, over states and actions, of each source's mean TD error there."""
    parts = []
    for start in range(0, len(weights), SOURCES_AT_ONCE):
        part = weights[start : start + SOURCES_AT_ONCE]
        values = part if basis.tabular else basis.values(part, evidence.states)
        parts.append(_residuals(values, evidence, discount))
    return np.concatenate(parts)


def value_variances(weights: np.ndarray, basis: Basis, evidence: Evidence) -> np.ndarray:
    """The scale against which a residual is small: how much each source's values vary here."""
    values = weights if basis.tabular else basis.values(weights, evidence.states)
    return values[:, evidence.actions, evidence.origins].var(axis=1)


@njit(cache=True, fastmath=True)
def _residuals(values: np.ndarray, evidence: Evidence, discount: float) -> np.ndarray:
    _, origins, actions, rewards, continues, results, shares = evidence
    closes = np.append((np.diff(origins) != 0) | (np.diff(actions) != 0), True)
    totals = np.zeros(len(values))
    for source in range(len(values)):
        target = 0.0
        for row in range(len(origins)):
            best = values[source, 0, results[row]]
            for action in range(1, values.shape[1]):
                best = max(best, values[source, action, results[row]])
            target += shares[row] * (rewards[row] + discount * continues[row] * best)
            if closes[row]:
                totals[source] += (target - values[source, actions[row], origins[row]]) ** 2
                target = 0.0
    return totals / closes.sum()
