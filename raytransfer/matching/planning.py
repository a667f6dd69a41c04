"""Learning a table by value iteration on its counted transitions, and exploring by optimism.

Each action value is the mean of its Bellman targets and a few imagined visits that paid an
optimistic prior, much as in R-max. Untried actions draw the learner, and so do seldom tried ones.
"""

from dataclasses import dataclass

import numpy as np

from raytransfer.matching.attempt import Attempt
from raytransfer.matching.methods import greedy
from raytransfer.matching.model import STATES, Model, is_counting, sweep

# Until some reward is positive, any positive prior draws the learner to untried actions.
LEAST_OPTIMISM = 1e-6


@dataclass(frozen=True)
class PlanningSettings:
    prior_count: float = 0.03
    """The visits that the prior counts for, times the square root of the mean visits to an action.
    It grows so that an action which was unlucky once is tried again."""
    source_count: float = 1.0
    """The visits that a source's values count for, when measuring how much too low they are."""
    error_quantile: float = 0.9
    """This quantile of those errors is added to them, to make the prior optimistic."""
    backups: int = 1
    """States backed up after each step, beside the one left and the one reached."""
    new_backups: int = 100
    """The same, after a transition that is the first of its kind."""
    sweeps: int = 20
    """Backups of every visited state when the prior changes, which is once a round."""


PLANNING = PlanningSettings()


def planning(attempt: Attempt) -> None:
    """No transfer: the learner that `auto` uses. On RBF features it is `greedy`."""
    if not attempt.learner.basis.tabular:
        greedy(attempt)
        return
    planner = Planner(attempt)
    for episodes in attempt.rounds():
        planner.update()
        attempt.learn(episodes)
    planner.finish()


class Planner:
    """Gives an attempt's learner a model to plan on, and keeps that model's prior."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.learner = attempt, attempt.learner
        self.model = self.learner.model = Model.empty(*self.learner.weights.shape)
        self.learner.rule = self.learner.rule._replace(
            explore_prob=0.0, backups=PLANNING.backups, new_backups=PLANNING.new_backups
        )
        self.update()

    def update(self, penalties: np.ndarray | None = None) -> None:
        """Set the prior from the rewards so far and the attempt's source, and plan with it.

        Parameters
        ----------
        penalties : (actions, states), negative where an action should have that as its prior.
        """
        attempt, model = self.attempt, self.model
        best = max(model.best_reward, attempt.returns().max(initial=LEAST_OPTIMISM))
        prior = np.full_like(model.prior, best)
        if attempt.source is not None:
            values = attempt.library.weights[attempt.source]
            # Where the source is untested, it may be too low by as much as it is elsewhere.
            self._plan(values, PLANNING.source_count)
            errors = (self.learner.weights - values)[model.tried]
            bonus = max(np.quantile(errors, PLANNING.error_quantile), 0)
            prior = np.minimum(values + bonus, max(best, values.max()))
        if penalties is not None:
            prior = np.where(penalties < 0, penalties, prior)
        self._plan(prior, PLANNING.prior_count * np.sqrt(model.mean_visits))

    def finish(self) -> None:
        """Plan without optimism, for the policy that the trial keeps."""
        weights, prior = self.learner.weights, self.model.prior
        self.attempt.keep_checkpoint(weights)
        # Untried actions keep their order, which is all that unvisited states have to go by.
        self._plan(prior - prior.max() + weights[self.model.tried].min(), 0.0)

    def _plan(self, prior: np.ndarray, prior_count: float) -> None:
        learner, model = self.learner, self.model
        if not is_counting(model):
            return
        learner.rule = learner.rule._replace(prior_count=float(prior_count))
        model.prior[:] = prior
        np.copyto(learner.weights, model.prior, where=~model.tried)
        backups = PLANNING.sweeps * model.sizes[STATES]
        sweep(model, learner.weights, backups, learner.rule.discount, learner.rule.prior_count)
