"""Trying last the actions that the sources agree are heavily penalised, such as hitting a wall.

Sources with other goals than the target's still know what to avoid.
"""

import numpy as np

from raytransfer.matching.auto_settings import AUTO
from raytransfer.matching.q_learning import Learner
from raytransfer.matching.residuals import Evidence


class ActionPrior:
    """Penalties for a planner's prior, which are withdrawn if those actions may be needed."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.penalties: np.ndarray | None = None
        """(actions, states): the value of each penalised action, and 0 for the others."""
        self.level = 0.0
        """The learner's level of return when the prior was applied."""
        self._pending = True
        self._predicted = np.zeros_like(learner.weights)
        self._tried = self._steps_at_last_new = 0

    def update(
        self,
        library: np.ndarray,
        sources: list[int],
        evidence: Evidence,
        level: float,
        failing: bool,
    ) -> None:
        """Apply the prior once the evidence confirms it, or withdraw it. Each happens once.

        Parameters
        ----------
        library : all the sources' tables, (sources, actions, states).
        sources : those that fit the target.
        evidence : the target's transitions so far.
        level : the learner's level of return.
        failing : whether its last returns are no better than when the prior was applied.
        """
        experience = self.learner.experience
        steps = int(experience.added[0])
        if (actions_tried := np.count_nonzero(self.learner.model.tried)) > self._tried:
            self._tried, self._steps_at_last_new = int(actions_tried), steps

        if self._pending:
            met, tried = _record_of(self._predicted, evidence)
            if met >= max(AUTO.confirmations, AUTO.confirmed_share * tried):
                self._pending, self.penalties, self.level = False, self._predicted, level
            elif sources and (met == 0 or met < AUTO.confirmed_share * tried):
                # Among many sources some fit the past by chance, so only predictions are evidence.
                self._predicted = _agreed_penalties(library[sources])
                self._predicted[evidence.actions, evidence.origins] = 0
        elif self.penalties is not None and steps > AUTO.stall_growth * self._steps_at_last_new:
            *_, terminated = experience.outcomes[(steps - 1) % len(experience.outcomes)]
            if failing or not terminated:
                # Nothing else is left to try, so the way on may be where the sources had a wall.
                self.penalties = None


def _agreed_penalties(tables: np.ndarray) -> np.ndarray:
    """The median value of each penalised action, and 0 for the others; (actions, states)."""
    values = np.median(tables, axis=0)
    far_below_best = values < values.max(axis=0) - AUTO.penalty_share * np.ptp(values)
    return np.where(far_below_best & (values < 0), values, 0)


def _record_of(penalties: np.ndarray, evidence: Evidence) -> tuple[float, float]:
    """How many of the penalties have been met, at half strength or more, and how many tried."""
    predicted = penalties[evidence.actions, evidence.origins]
    tried = predicted < 0
    met = tried & (evidence.rewards < predicted / 2)
    return evidence.shares[met].sum(), evidence.shares[tried].sum()
