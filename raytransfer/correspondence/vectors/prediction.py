"""How far a mapped target strays from a polynomial model of the source's dynamics.

Moments depend on which states random play happened to visit, so they give a map only to a few
percent. A smooth task's dynamics hold at every state, and pin the map much more tightly.
"""

from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from raytransfer.correspondence.vectors.moments import Steps, error_whitening, student_weights
from raytransfer.correspondence.vectors.settings import PredictionSettings


class Polynomial:
    """For each action, a robust regression of the change of state on products of the sensors."""

    def __init__(self, steps: Steps, settings: PredictionSettings) -> None:
        size, degree = steps.sensors, settings.degree
        while degree > 1 and comb(size + degree, degree) > settings.most_terms:
            degree -= 1
        # A term lists its factors. Index `size` is the constant 1, which gives the lower degrees.
        self.terms = list(combinations_with_replacement(range(size + 1), degree))
        features, changes = self._features(steps.states), steps.changes
        groups = [np.flatnonzero(taken) for taken in steps.actions.T]
        self.coefficients = np.zeros((len(groups), len(self.terms), size))
        weights, errors = steps.inliers, np.empty_like(changes)
        for _ in range(settings.reweightings):
            for action, rows in enumerate(groups):
                own, ridge = features[rows], 1e-9 * (len(rows) + 1) * np.eye(len(self.terms))
                weighted = (weights[rows] * own).T
                solved = np.linalg.solve(weighted @ own + ridge, weighted @ changes[rows])
                self.coefficients[action], errors[rows] = solved, changes[rows] - own @ solved
            whitening = error_whitening(errors, weights, settings.precision**2)
            weights = student_weights(errors @ whitening)
        self.error_whitening = whitening
        self.derivatives = np.zeros((*self.coefficients.shape[:2], size + 1, size))
        for index, term in enumerate(self.terms):
            for place, sensor in enumerate(term):
                lower = self.terms.index((*term[:place], *term[place + 1 :], size))
                self.derivatives[:, lower, sensor] += self.coefficients[:, index]

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predicted changes, and their derivatives as (rows, sensor varied, sensor predicted)."""
        both = np.concatenate([self.coefficients[:, :, None], self.derivatives[:, :, :-1]], axis=2)
        found = np.empty((len(states), *both.shape[2:]))
        for action, coefficients in enumerate(both):
            rows = actions == action
            found[rows] = np.tensordot(self._features(states[rows]), coefficients, 1)
        return found[:, 0], found[:, 1:]

    def _features(self, states: np.ndarray) -> np.ndarray:
        factors, (first, *others) = _with_ones(states).T.copy(), np.transpose(self.terms)
        features = factors[first]
        for sensors in others:
            features *= factors[sensors]
        return features.T


class Linearised(NamedTuple):
    """Gaps, in standard errors, for maps near `about`: `gaps + slopes @ (map - about)`."""

    about: np.ndarray
    gaps: np.ndarray
    slopes: np.ndarray

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        return self.gaps + (maps - self.about).reshape(len(maps), -1) @ self.slopes.T


class PredictionErrors:
    """A map is a matrix from the whitened target to `source`'s sensors, with its offset last.

    `blocks` is the number of stretches of play that give standard errors.
    """

    def __init__(self, source: Steps, settings: PredictionSettings, blocks: int) -> None:
        self.source, self.settings, self.blocks = source, settings, blocks
        self.model = Polynomial(source, settings)
        predicted, self.derivatives = self.model(source.states, source.actions.argmax(axis=1))
        self.errors = source.changes - predicted

    def ratio(self, mapped: Steps, actions: np.ndarray, rounding: np.ndarray) -> float:
        """The median error on the `mapped` target, as a multiple of that on the source.

        Each row of `rounding` is the mapped rounding error of one target sensor. It is allowed for,
        since a nearly singular mixture magnifies it.
        """
        theirs, own = (
            np.median(np.sum((errors @ self.model.error_whitening) ** 2, axis=1)) + 1
            for errors in (mapped.changes - self.model(mapped.states, actions)[0], self.errors)
        )
        return float(np.sqrt(theirs / (own + np.sum((rounding @ self.model.error_whitening) ** 2))))

    def linearised(self, target: Steps, actions: np.ndarray, about: np.ndarray) -> Linearised:
        """The gradient of the target's robust squared error, less that of the source's own.

        Shrinking every state would shrink the errors too, so the true map does not minimise them.
        It does make that gradient the same in both tasks. `actions` are the source's numbers.
        """
        inputs, moves = _with_ones(target.states), np.pad(target.changes, ((0, 0), (0, 1)))
        predicted, derivatives = self.model(inputs @ about, actions)
        errors, weights = moves @ about - predicted, target.inliers
        for _ in range(self.settings.reweightings):
            whitening = error_whitening(errors, weights, self.settings.precision**2)
            weights = student_weights(errors @ whitening)
        inputs, moves, mapped, errors = (
            np.sqrt(weights) * each for each in (inputs, moves, _with_ones(inputs @ about), errors)
        )
        # (rows, errors, inputs, sensors): each whitened error's slope in each entry of the map.
        slopes = moves[:, None, :, None] * whitening.T[:, None]
        slopes -= inputs[:, None, :, None] * (derivatives @ whitening).mT[:, :, None]
        flat = slopes.reshape(-1, about.size)
        curvatures, axes = np.linalg.eigh(flat.T @ flat)
        known = curvatures > 1e-12 * curvatures[-1]
        roots, axes = np.sqrt(curvatures[known]), axes[:, known]

        columns = flat, (errors @ whitening).ravel()
        stretches = zip(*(np.array_split(each, self.blocks) for each in columns), strict=True)
        gradients = np.stack([white @ slope for slope, white in stretches])
        to_target = np.linalg.lstsq(mapped, inputs)[0]
        expected = len(inputs) * (to_target.T @ self._own_gradient(whitening)).ravel()
        gaps = (gradients.sum(axis=0) - expected) @ axes / roots
        # Neighbouring steps err alike, so the noise is measured between whole stretches of play.
        variance = self.blocks * np.mean(np.var(gradients @ axes / roots, axis=0, ddof=1))
        noise = np.sqrt(max(variance, 1) * (1 + len(inputs) / len(self.errors)))
        return Linearised(about, gaps / noise, (axes * roots).T / noise)

    def _own_gradient(self, whitening: np.ndarray) -> np.ndarray:
        """For one step of the source, on average, under the identity map."""
        white = self.errors @ whitening
        pulls = student_weights(white) * white @ whitening.T
        through_model = np.einsum("tso,to->ts", self.derivatives, pulls)
        gradient = -_with_ones(self.source.states).T @ through_model
        gradient[:-1] += self.source.changes.T @ pulls
        return gradient / len(pulls)


def _with_ones(states: np.ndarray) -> np.ndarray:
    return np.c_[states, np.ones(len(states))]
