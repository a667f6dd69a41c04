"""Moments of a vector task's random play, which an affine map changes in a known way."""

from typing import NamedTuple

import numpy as np

from raytransfer.correspondence.vectors.settings import MomentSettings
from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory


class Affine(NamedTuple):
    """The map `states @ matrix + offset`."""

    matrix: np.ndarray
    offset: np.ndarray

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return states @ self.matrix + self.offset

    def then(self, other: Affine) -> Affine:
        return Affine(self.matrix @ other.matrix, other(self.offset))

    def inverse(self) -> Affine:
        matrix = np.linalg.pinv(self.matrix)
        return Affine(matrix, -self.offset @ matrix)


class Moments(NamedTuple):
    dynamics: np.ndarray
    """(2, sensors, sensors): the change of state as a linear function of the state, fitted
    without the outlier steps and then with them."""
    effects: np.ndarray
    """(actions, sensors): the change that each action adds."""
    means: np.ndarray
    """(subsets, sensors), for each column of `Steps.subsets`, as are `covariances`."""
    covariances: np.ndarray

    def mapped(self, matrix: np.ndarray, offset: np.ndarray) -> Moments:
        """Those of `states @ matrix + offset`, for a batch of maps. Each offset is a row."""
        ridge = 1e-9 * np.eye(matrix.shape[-1])
        inverse = np.linalg.solve(matrix.mT @ matrix + ridge, matrix.mT)
        each = matrix[:, None]
        dynamics = inverse[:, None] @ self.dynamics @ each
        effects = self.effects @ matrix - offset @ dynamics[:, 0]
        return Moments(
            dynamics, effects, self.means @ matrix + offset, each.mT @ self.covariances @ each
        )

    def flat(self) -> np.ndarray:
        """All in one vector; or for a batch, in one row each."""
        batch = self.effects.shape[:-2]
        return np.concatenate([each.reshape(*batch, -1) for each in self], axis=-1)


class Steps(NamedTuple):
    """A task's transitions, a row each."""

    states: np.ndarray
    changes: np.ndarray
    """The next state less the state."""
    actions: np.ndarray
    """One-hot."""
    subsets: np.ndarray
    """Five columns of weights. They pick every step, first steps, terminal steps, steps with more
    than the median reward, and (by their distance) states far from the mean."""
    inliers: np.ndarray
    """A column of weights that are low for outlier steps, such as collisions."""

    @classmethod
    def of(cls, memory: Memory, actions: int, settings: MomentSettings) -> Steps:
        """From a memory of random play in a task with that many `actions`."""
        memory = memory.select(np.arange(min(len(memory), settings.most_steps)))
        states, after = (
            memory.frames[each[:, 0]].astype(float) for each in (memory.states, memory.next_states)
        )
        ones = np.ones((len(memory), 1))
        steps = cls(states, after - states, np.eye(actions)[memory.actions], ones, ones)
        white = steps.mapped(steps.whitening())
        rewarding = memory.rewards > np.median(memory.rewards)
        distances = np.linalg.norm(white.states, axis=1)
        subsets = np.c_[ones, np.roll(memory.last, 1), memory.terminated, rewarding, distances]
        return steps._replace(subsets=subsets, inliers=white._inliers(settings.reweightings))

    @property
    def sensors(self) -> int:
        return self.states.shape[1]

    def visited(self) -> np.ndarray:
        """The states before each step, then those after: some occur only at an episode's end."""
        return np.r_[self.states, self.states + self.changes]

    def rounding(self) -> np.ndarray:
        return _rounding(self.states)

    def mapped(self, affine: Affine) -> Steps:
        return self._replace(states=affine(self.states), changes=self.changes @ affine.matrix)

    def standardising(self) -> Affine:
        return _standardising(self.states)

    def whitening(self) -> Affine:
        return whitening(self.states)

    def moments(self) -> Moments:
        return _from_sums(*self._sums())

    def moments_and_errors(self, blocks: int) -> tuple[Moments, Moments]:
        """With standard errors by the jackknife, which leaves out each of `blocks` stretches."""
        stretches = zip(*(np.array_split(column, blocks) for column in self), strict=True)
        parts = [Steps(*columns)._sums() for columns in stretches]
        totals = [np.sum(each, axis=0) for each in zip(*parts, strict=True)]
        rests = [_from_sums(*map(np.subtract, totals, part, strict=True)) for part in parts]
        errors = (np.std(each, axis=0, ddof=1) for each in zip(*rests, strict=True))
        return _from_sums(*totals), Moments(*(each * (blocks - 1) ** 0.5 for each in errors))

    def _sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums of products, from which every moment follows."""
        inputs = np.c_[self.states, self.actions]
        both = np.c_[inputs, self.changes]
        regressions = np.stack([(self.inliers * inputs).T @ both, inputs.T @ both])
        states = np.c_[self.states, np.ones(len(inputs))]
        # The small constant makes an empty subset stand for every step.
        subsets = np.stack([(weights * states.T) @ states for weights in self.subsets.T + 1e-9])
        return regressions, subsets

    def _inliers(self, rounds: int) -> np.ndarray:
        """Weights from a regression of whitened steps that assumes Student's t errors."""
        weights, inputs = self.inliers, np.c_[self.states, self.actions]
        both = np.c_[inputs, self.changes]
        floor = 1e-3 * np.mean(self.changes**2) + 1e-12
        for _ in range(rounds):
            errors = self.changes - inputs @ _regression((weights * inputs).T @ both)
            weights = student_weights(errors @ error_whitening(errors, weights, floor))
        return weights**2


def whitening(states: np.ndarray) -> Affine:
    """The map to uncorrelated sensors of variance 1. Those that add nothing are dropped."""
    if not np.ptp(states, axis=0).any():
        raise InputError("a task's observations never change, so they cannot be aligned")
    standardising = _standardising(states)
    standard = standardising(states)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    # A sensor that repeats others does so only up to a few rounding errors.
    noise = (3 * _rounding(states) * standardising.matrix.diagonal()) ** 2 @ axes**2
    kept = variances > np.minimum(1e-12 + noise, variances[-1] / 2)
    matrix = axes[:, kept] / np.sqrt(variances[kept])
    return standardising.then(Affine(matrix, np.zeros(kept.sum())))


def _standardising(states: np.ndarray) -> Affine:
    """The map that gives each sensor a mean of 0 and a standard deviation of 1."""
    spread = spreads(states)
    return Affine(np.diag(1 / spread), -states.mean(axis=0) / spread)


def _rounding(states: np.ndarray) -> np.ndarray:
    """About how far each sensor is off for having been stored as float32."""
    return np.finfo(np.float32).eps / 2 * np.sqrt(np.mean(states**2, axis=0))


def spreads(states: np.ndarray) -> np.ndarray:
    """Each sensor's standard deviation, or 1 if it is constant."""
    return np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1)


def is_binary(states: np.ndarray) -> np.ndarray:
    """Whether each sensor takes at most two values."""
    low, high = states.min(axis=0), states.max(axis=0)
    return (np.minimum(states - low, high - states) <= 1e-4 * (high - low)).all(axis=0)


def is_one_hot(states: np.ndarray) -> bool:
    """Whether they encode a `Discrete` observation."""
    return bool(np.isin(states, (0, 1)).all() and (states.sum(axis=1) == 1).all())


def error_whitening(errors: np.ndarray, weights: np.ndarray, floor: float) -> np.ndarray:
    """The matrix that whitens weighted `errors`, once `floor` is added to their variances."""
    scatter = (weights * errors).T @ errors / len(errors) + floor * np.eye(errors.shape[1])
    variances, axes = np.linalg.eigh(scatter)
    return axes / np.sqrt(variances.clip(min=floor))


def student_weights(white_errors: np.ndarray) -> np.ndarray:
    """A column: each row's weight under Student's t with one degree of freedom, at most 1."""
    distances = np.einsum("ij,ij->i", white_errors, white_errors)[:, None]
    return np.minimum((white_errors.shape[1] + 1) / (distances + 1), 1)


def _regression(products: np.ndarray) -> np.ndarray:
    """Ridge coefficients, from the products of the inputs with the inputs and then the outputs."""
    size = len(products)
    gram, cross = products[:, :size], products[:, size:]
    return np.linalg.solve(gram + (1e-6 * gram.trace() / size + 1e-12) * np.eye(size), cross)


def _from_sums(regressions: np.ndarray, subsets: np.ndarray) -> Moments:
    size = subsets.shape[1] - 1
    robust, plain = map(_regression, regressions)
    averages = subsets / subsets[:, -1:, -1:].clip(min=1e-12)
    means = averages[:, -1, :-1]
    covariances = averages[:, :-1, :-1] - means[:, None] * means[..., None]
    return Moments(np.stack([robust[:size], plain[:size]]), robust[size:], means, covariances)
