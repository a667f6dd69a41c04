"""A table's transitions as counts, and the backups of value iteration on them."""

from typing import NamedTuple

import numpy as np

from raytransfer.tasks.compiled import uncounted

MOST_OUTCOMES = 2_000_000
NONE = 0
"""Row 0 holds no outcome, so it ends a list."""
# The columns of `Model.outcomes`, and the entries of `Model.sizes`.
NEXT_ROW, NEXT_STATE, TERMINATED, COUNT = range(4)
ROWS, STATES, TURN = range(3)


class Model(NamedTuple):
    """Each state and action has a linked list of its outcomes, and a prior for its value."""

    first_rows: np.ndarray
    """(states, actions): where each list starts."""
    outcomes: np.ndarray
    rewards: np.ndarray
    """The sum over each outcome's occurrences."""
    states: np.ndarray
    """Those acted in, in the order of their first visit."""
    sizes: np.ndarray
    """The rows and states in use, and whose turn it is to be backed up."""
    prior: np.ndarray
    """(actions, states): the value of an action that has not been tried."""

    @classmethod
    def empty(cls, actions: int, states: int) -> Model:
        rows = min(2 * actions * states**2, MOST_OUTCOMES) + 2
        return cls(
            np.zeros((states, actions), np.int32),
            np.zeros((rows, 4), np.int64),
            np.zeros(rows),
            np.zeros(states, np.int64),
            np.array([1, 0, 0]),
            np.zeros((actions, states), np.float32),
        )

    @property
    def tried(self) -> np.ndarray:
        """A mask, (actions, states)."""
        return self.first_rows.T != NONE

    @property
    def mean_visits(self) -> float:
        """To the actions that have been tried; 1 before any."""
        visits = self.outcomes[: self.sizes[ROWS], COUNT].sum()
        return visits / np.count_nonzero(self.first_rows) if visits else 1.0

    @property
    def best_reward(self) -> float:
        """The highest mean reward of any outcome."""
        rows = slice(1, self.sizes[ROWS])
        return (self.rewards[rows] / self.outcomes[rows, COUNT]).max(initial=-np.inf)


NO_MODEL = Model.empty(0, 0)


@uncounted
def is_counting(model: Model) -> bool:
    """A model that is full stops, and its learner goes on by Q-learning."""
    return len(model.states) > 0 and model.sizes[ROWS] < len(model.rewards)


@uncounted
def count(
    model: Model, state: int, action: int, reward: float, next_state: int, terminated: bool
) -> bool:
    """Add a transition, and give whether it is the first of its kind."""
    first_rows, outcomes, sizes = model.first_rows, model.outcomes, model.sizes
    row = first_rows[state, action]
    while row != NONE and (
        outcomes[row, NEXT_STATE] != next_state or outcomes[row, TERMINATED] != terminated
    ):
        row = outcomes[row, NEXT_ROW]
    is_new = row == NONE
    if is_new:
        is_visited = False
        for other in range(first_rows.shape[1]):
            is_visited |= first_rows[state, other] != NONE
        if not is_visited:
            model.states[sizes[STATES]] = state
            sizes[STATES] += 1
        row = sizes[ROWS]
        sizes[ROWS] += 1
        outcomes[row, NEXT_ROW] = first_rows[state, action]
        outcomes[row, NEXT_STATE], outcomes[row, TERMINATED] = next_state, terminated
        first_rows[state, action] = row
    outcomes[row, COUNT] += 1
    model.rewards[row] += reward
    return is_new


@uncounted
def back_up(
    model: Model, weights: np.ndarray, state: int, discount: float, prior_count: float
) -> None:
    """Set each Q(state, a) to the mean of its Bellman targets and `prior_count` of its prior."""
    outcomes = model.outcomes
    for action in range(len(weights)):
        row = model.first_rows[state, action]
        if row == NONE:
            continue
        total, visits = prior_count * model.prior[action, state], prior_count
        while row != NONE:
            total += model.rewards[row]
            visits += outcomes[row, COUNT]
            if not outcomes[row, TERMINATED]:
                best = weights[0, outcomes[row, NEXT_STATE]]
                for other in range(1, len(weights)):
                    best = max(best, weights[other, outcomes[row, NEXT_STATE]])
                total += outcomes[row, COUNT] * discount * best
            row = outcomes[row, NEXT_ROW]
        weights[action, state] = total / visits


@uncounted
def sweep(
    model: Model, weights: np.ndarray, backups: int, discount: float, prior_count: float
) -> None:
    """Back up the visited states in turn, newest first, from where the last sweep stopped."""
    sizes = model.sizes
    for _ in range(backups):
        sizes[TURN] = (sizes[TURN] or sizes[STATES]) - 1
        back_up(model, weights, model.states[sizes[TURN]], discount, prior_count)
