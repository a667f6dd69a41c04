"""Rough maps of sensors and actions together, by alternating Procrustes steps.

Once whitened, corresponding tasks differ by one orthogonal matrix between their sensors and one
between their actions. Given either, the other has a closed form. Unlike `alignment.py`, this takes
Box actions and many sensors; the model loss then makes its maps exact.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from raytransfer.correspondence.problem import RandomPlay
from raytransfer.correspondence.vectors.delay import recent_actions
from raytransfer.correspondence.vectors.moments import Affine, spreads, whitening
from raytransfer.correspondence.vectors.orthogonal import nearest_orthogonal
from raytransfer.correspondence.vectors.settings import ProcrustesSettings
from raytransfer.correspondence.vectors.transitions import Transitions


class RoughMap(NamedTuple):
    to_source: Affine
    actions: np.ndarray
    """(target actions, source actions), between standardised actions."""
    misfit: float
    """0 if every statistic agrees, and near 1 for unrelated tasks."""

    @property
    def resemblance(self) -> float:
        return max(1 - self.misfit, 0) ** 2


class _Statistics(NamedTuple):
    """Of whitened random play. Each is scaled to its weight."""

    whitening: Affine
    matrices: np.ndarray
    """The linear dynamics over one step and over several, and the covariance of their errors."""
    vectors: np.ndarray
    """The mean first state, the reward's slope, and the direction of skew."""
    responses: np.ndarray
    """(lags, actions, sensors): what each action adds to the state, so many steps later."""


class Search:
    """Between the random play of two tasks."""

    def __init__(
        self, random: RandomPlay, settings: ProcrustesSettings, rng: np.random.Generator
    ) -> None:
        self._random, self._settings, self._rng = random, settings, rng
        source, self._target = map(Transitions.of, random[:2], random.action_counts, strict=True)
        self._own = _statistics(source, whitening(source.states.double().numpy()), settings)

    def maps(self) -> list[RoughMap]:
        """The best maps that pair the actions differently, the best first."""
        own, settings, found = self._own, self._settings, []
        views = [whitening(self._target.states.double().numpy())]
        if (sensors := own.vectors.shape[1]) < views[0].matrix.shape[1]:
            views.append(self._controlled(views[0], sensors))
        for view in views:
            seen = _statistics(self._target, view, settings)
            found += _search(own, seen, self._random.target.continuous, settings, self._rng)
        return sorted(found, key=lambda each: each.misfit)

    def with_actions(self, to_source: Affine) -> list[RoughMap]:
        """A given map of sensors with the best permutation of actions, then the best mixture."""
        own, continuous = self._own, self._random.target.continuous
        seen = _statistics(self._target, to_source.then(own.whitening), self._settings)
        overlap = (seen.responses @ own.responses.mT).sum(axis=0)
        actions = [_nearest_permutation(overlap, continuous)]
        if continuous and len(overlap) > 1:
            actions.append(seen.responses[0] @ np.linalg.pinv(own.responses[0]))
        return [RoughMap(to_source, each, np.inf) for each in actions]

    def _controlled(self, view: Affine, sensors: int) -> Affine:
        """`view`, cut down to the directions that recent actions explain best: no nuisance."""
        memory, actions = self._random.target, self._random.action_counts[1]
        recent = np.hstack(list(recent_actions(memory, actions, self._settings.controlling_lags)))
        after = view(self._target.next_states.double().numpy())
        explained = recent @ np.linalg.lstsq(recent, after, rcond=1e-6)[0]
        axes = np.linalg.eigh(explained.T @ explained)[1][:, -sensors:]
        return view.then(Affine(axes, np.zeros(sensors)))


def _search(
    own: _Statistics,
    seen: _Statistics,
    continuous: bool,
    settings: ProcrustesSettings,
    rng: np.random.Generator,
) -> list[RoughMap]:
    size = max(own.vectors.shape[1], seen.vectors.shape[1])
    count = max(min(settings.starts, settings.work // size**3), 2)
    shape = count, seen.responses.shape[1], own.responses.shape[1]
    actions, sensors = nearest_orthogonal(rng.normal(size=shape)), None
    for _ in range(settings.steps):
        sensors, overlap = _step(own, seen, sensors, actions)
        actions = nearest_orthogonal(overlap)
    assert sensors is not None
    mixed = _best(own, seen, sensors, actions, 1) if continuous and shape[1] > 1 else []
    for _ in range(settings.steps // 2):
        actions = np.stack([_nearest_permutation(each, continuous) for each in overlap])
        sensors, overlap = _step(own, seen, sensors, actions)
    return _best(own, seen, sensors, actions, settings.kept) + mixed


def _step(
    own: _Statistics, seen: _Statistics, sensors: np.ndarray | None, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Better matrices between sensors, and how well each pair of actions then agrees."""
    pulls = (seen.responses.mT @ actions[:, None] @ own.responses).sum(axis=1)
    pulls += seen.vectors.T @ own.vectors
    if sensors is not None:
        each = sensors[:, None]
        both = seen.matrices @ each @ own.matrices.mT + seen.matrices.mT @ each @ own.matrices
        # These terms are quadratic, so the step is damped to keep it from overshooting.
        pulls += both.sum(axis=1) / 2 + 0.05 * sensors
    sensors = nearest_orthogonal(pulls)
    return sensors, (seen.responses @ sensors[:, None] @ own.responses.mT).sum(axis=1)


def _nearest_permutation(overlap: np.ndarray, signed: bool) -> np.ndarray:
    matrix = np.zeros_like(overlap)
    pairs = linear_sum_assignment(np.abs(overlap) if signed else overlap, maximize=True)
    if signed:
        matrix[pairs] = np.where(overlap[pairs] < 0, -1, 1)
        return matrix
    # Every Discrete action performs something, even if another does the same.
    performs = overlap.argmax(axis=1)
    performs[pairs[0]] = pairs[1]
    return np.eye(overlap.shape[1])[performs]


def _best(
    own: _Statistics, seen: _Statistics, sensors: np.ndarray, actions: np.ndarray, kept: int
) -> list[RoughMap]:
    each = sensors[:, None]
    gaps = (
        each.mT @ seen.matrices @ each - own.matrices,
        seen.vectors @ sensors - own.vectors,
        seen.responses @ each - actions[:, None] @ own.responses,
    )
    misfits = np.sum([np.square(gap).reshape(len(gap), -1).sum(axis=1) for gap in gaps], axis=0)
    misfits = misfits / sum(np.square(part).sum() for part in own[1:])
    order = np.argsort(misfits)
    firsts = np.unique(actions[order], axis=0, return_index=True)[1]
    unwhitening, centre = own.whitening.inverse(), np.zeros(sensors.shape[2])
    return [
        RoughMap(
            seen.whitening.then(Affine(sensors[i], centre)).then(unwhitening),
            actions[i],
            float(misfits[i]),
        )
        for i in order[np.sort(firsts)[:kept]]
    ]


def _statistics(steps: Transitions, view: Affine, settings: ProcrustesSettings) -> _Statistics:
    states, after = (view(each.double().numpy()) for each in (steps.states, steps.next_states))
    actions, size = steps.actions.double().numpy(), states.shape[1]
    inputs = np.c_[states, actions / spreads(actions)]
    inputs -= inputs.mean(axis=0)
    outputs = np.c_[after, steps.rewards.numpy()]
    outputs -= outputs.mean(axis=0)
    solved = np.linalg.lstsq(inputs, outputs, rcond=1e-6)[0]
    dynamics, effects = solved[:size, :size], solved[size:, :size]
    errors = (outputs - inputs @ solved)[:, :size]
    variances, axes = np.linalg.eigh(errors.T @ errors / len(errors))
    # Its logarithm, since exact laws tell as much as the large errors do.
    surprise = axes * np.log(variances.clip(min=0) + 1e-4) @ axes.T
    powers = [np.linalg.matrix_power(dynamics, lag) for lag in range(settings.lags)]
    matrices = _traceless(dynamics), _traceless(surprise), np.linalg.matrix_power(dynamics, 4)
    skew = np.mean(states * np.square(states).sum(axis=1, keepdims=True), axis=0)
    first = states[steps.first.numpy()].mean(axis=0)
    return _Statistics(
        view,
        np.stack([_unit(each) for each in matrices]),
        np.stack([0.5 * _unit(first, 0.5), 0.5 * _unit(solved[:size, size]), _unit(skew, 2) / 4]),
        np.stack([0.6 * _unit(effects @ power) for power in powers]),
    )


def _traceless(matrix: np.ndarray) -> np.ndarray:
    """A multiple of the identity looks the same under every orthogonal matrix."""
    return matrix - np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def _unit(values: np.ndarray, least: float = 1e-6) -> np.ndarray:
    """Of norm 1, unless it is below `least`, and so may be only noise."""
    return values / max(float(np.linalg.norm(values)), least)
