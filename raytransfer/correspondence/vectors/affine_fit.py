"""Refining a map between vectors until the two tasks' moments and dynamics agree."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from raytransfer.correspondence.vectors.least_squares import cauchy_loss, minimise
from raytransfer.correspondence.vectors.moments import Affine, Moments, Steps, is_binary
from raytransfer.correspondence.vectors.prediction import Linearised, PredictionErrors
from raytransfer.correspondence.vectors.sensor_order import Order
from raytransfer.correspondence.vectors.settings import VectorSettings


class Family(NamedTuple):
    """A set of maps, as functions of a vector of parameters."""

    standard: Callable[[np.ndarray], np.ndarray]
    """For a batch: matrices from the whitened target to the standardised source, offsets last."""
    raw: Callable[[np.ndarray], Affine]
    """For one: the map between the tasks' own sensors."""
    reorders: bool
    """Whether its maps only reorder and rescale the sensors."""


class AffineFit(NamedTuple):
    to_source: Affine
    misfit: float
    """The mean Cauchy loss of the gaps between moments, in units of their standard errors."""
    resemblance: float
    """The share of the source's linear dynamics that the mapped target repeats."""
    pairs: tuple[tuple[int, int], ...]
    """Target actions, each with the source action whose effect it has under this map."""
    family: Family
    parameters: np.ndarray
    exact: bool = False
    """Whether the mapped target differs from the source by no more than sampling explains."""


class AffineFitter:
    """Compares moments in the source's own sensors, standardised but not whitened.

    An exact law, such as that position changes by velocity, concerns particular sensors. In those
    sensors it is a moment with a tiny standard error, and so gets a large weight.
    """

    def __init__(self, source: Steps, target: Steps, settings: VectorSettings) -> None:
        self.source, self.target, self.settings = source, target, settings
        self.standardising, self.whitening = source.standardising(), target.whitening()
        self.unstandardising = Affine(
            np.diag(1 / self.standardising.matrix.diagonal()), source.states.mean(axis=0)
        )
        self.standard = source.mapped(self.standardising)
        self.whitened = target.mapped(self.whitening)
        self.wanted, errors = self.standard.moments_and_errors(settings.moments.blocks)
        # The target's moments are noisy too.
        inflation = (1 + len(source.states) / len(target.states)) ** 0.5
        self.errors = Moments(*(inflation * each for each in errors))
        self.found = self.whitened.moments()
        self.binary = is_binary(source.visited())

    def from_matrix(self, matrix: np.ndarray) -> AffineFit:
        """The best map near `matrix`, which takes the whitened target to the standard source."""
        shape = len(matrix) + 1, matrix.shape[1]

        def raw(parameters: np.ndarray) -> Affine:
            rows = parameters.reshape(shape)
            return self.whitening.then(Affine(rows[:-1], rows[-1])).then(self.unstandardising)

        family = Family(lambda batch: batch.reshape(-1, *shape), raw, reorders=False)
        return self._refined(family, np.pad(matrix, ((0, 1), (0, 0))).ravel())

    def from_order(self, order: Order) -> AffineFit:
        """The best scale and offset for each sensor. A binary sensor's two values fix its own."""
        picks = np.eye(self.target.sensors)[:, order.places] * order.signs
        own, seen = self.source.visited(), self.target.visited() @ picks
        binary = self.binary & is_binary(seen)
        (own_place, own_size), (place, size) = (_place_and_size(x, binary) for x in (own, seen))
        scales = np.divide(own_size, size, out=np.zeros_like(size), where=size > 0)
        picked = self.target.states @ picks
        centre = picked.mean(axis=0)
        from_white = self.whitened.states.T @ (picked - centre) / len(picked)

        def lines(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Each sensor's slope, and its value at the target's mean."""
            stretch, move = (np.where(binary, 0, x) for x in np.split(parameters, 2, axis=-1))
            return scales * (1 + stretch), own_place + scales * (centre - place) + own_size * move

        def standard(batch: np.ndarray) -> np.ndarray:
            slopes, values = lines(batch[:, None])
            matrices = from_white * slopes * self.standardising.matrix.diagonal()
            return np.concatenate([matrices, self.standardising(values)], axis=1)

        def raw(parameters: np.ndarray) -> Affine:
            slopes, values = lines(parameters)
            return Affine(picks * slopes, values - slopes * centre)

        return self._refined(Family(standard, raw, reorders=True), np.zeros(2 * len(scales)))

    def sharpened(self, fit: AffineFit) -> AffineFit:
        """Refined on prediction errors too; or as it was, if they stay above the source's own."""
        if self._prediction is None:
            fits_well = fit.misfit <= self.settings.candidates.exact_misfit
            return fit._replace(exact=fit.family.reorders and fits_well)
        settings, family, parameters = self.settings.prediction, fit.family, fit.parameters
        performs = np.full(self.target.actions.shape[1], -1)
        performs[[theirs for theirs, _ in fit.pairs]] = [own for _, own in fit.pairs]
        actions = performs[self.target.actions.argmax(axis=1)]
        paired = actions >= 0
        if paired.sum() < self.settings.moments.blocks:
            return fit
        target, actions = Steps(*(column[paired] for column in self.whitened)), actions[paired]
        about = family.standard(parameters[None])[0]
        # One odd episode can move the target's moments further than the source's errors suggest.
        mapped = self.whitened.mapped(Affine(about[:-1], about[-1]))
        seen_errors = mapped.moments_and_errors(self.settings.moments.blocks)[1]
        seen_errors, _, own_errors = self._paired(seen_errors, fit.pairs)
        errors = np.maximum(seen_errors.flat(), own_errors)
        about, stage = about[:, ~self.binary], self.settings.refinement.stages[-1]
        for _ in range(settings.rounds):
            linearised = self._prediction.linearised(target, actions, about)
            parameters = self._minimised(family, parameters, fit.pairs, stage, errors, linearised)
            about = family.standard(parameters[None])[0][:, ~self.binary]
            if np.abs(about - linearised.about).max() < settings.settled:
                break
        rounding = self.target.rounding()[:, None] * self.whitening.matrix @ about[:-1]
        mapped = target.mapped(Affine(about[:-1], about[-1]))
        ratio = self._prediction.ratio(mapped, actions, rounding)
        if not ratio <= settings.most_error:
            return fit
        return self._scored(family, parameters)._replace(exact=True)

    def unmapped(self) -> AffineFit:
        """How the target fits as it is. The tasks must have as many sensors as each other."""
        identity = Affine(np.eye(self.source.sensors), np.zeros(self.source.sensors))
        standard = self.whitening.inverse().then(self.standardising)
        family = Family(lambda _: np.vstack(standard)[None], lambda _: identity, reorders=True)
        return self._scored(family, np.zeros(0))

    def distance(self, first: AffineFit, second: AffineFit) -> float:
        """The most that they differ on any sensor: root mean square, in its standard deviations."""
        apart = first.to_source(self.target.states) - second.to_source(self.target.states)
        return float(np.sqrt(np.mean((apart @ self.standardising.matrix) ** 2, axis=0).max()))

    @cached_property
    def _prediction(self) -> PredictionErrors | None:
        """Of the sensors that are not binary, since a polynomial cannot follow a jump."""
        settings, sensors = self.settings.prediction, self.source.sensors
        if self.binary.all() or max(sensors, self.whitened.sensors) > settings.most_sensors:
            return None
        picks = np.eye(sensors)[:, ~self.binary]
        smooth = self.standard.mapped(Affine(picks, np.zeros(picks.shape[1])))
        return PredictionErrors(smooth, settings, self.settings.moments.blocks)

    def _refined(self, family: Family, parameters: np.ndarray) -> AffineFit:
        matrix = family.standard(parameters[None])[0, :-1]
        if matrix.size <= self.settings.refinement.most_numbers:
            pairs = self._pairs(self.found.effects @ matrix)
            errors = self._paired(self.found, pairs)[2]
            for stage in self.settings.refinement.stages:
                parameters = self._minimised(family, parameters, pairs, stage, errors)
        return self._scored(family, parameters)

    def _minimised(
        self,
        family: Family,
        start: np.ndarray,
        pairs: tuple[tuple[int, int], ...],
        stage: tuple[float, float],
        errors: np.ndarray,
        prediction: Linearised | None = None,
    ) -> np.ndarray:
        found, wanted, _ = self._paired(self.found, pairs)
        (floor, reach), goal = stage, wanted.flat()

        def residuals(batch: np.ndarray) -> np.ndarray:
            maps = family.standard(batch)
            gaps = (found.mapped(maps[:, :-1], maps[:, -1:]).flat() - goal) / (errors + floor)
            if prediction is None:
                return gaps / reach
            return np.c_[gaps, prediction(maps[..., ~self.binary])] / reach

        settings = self.settings.refinement
        return minimise(residuals, start, len(goal), settings.steps, settings.tolerance)

    def _scored(self, family: Family, parameters: np.ndarray) -> AffineFit:
        """On the mapped steps themselves: whitening drops a sensor seen only as episodes end."""
        to_source = self._with_exact_binary_sensors(family.raw(parameters), family)
        found = self.target.mapped(to_source.then(self.standardising)).moments()
        pairs = self._pairs(found.effects)
        found, wanted, errors = self._paired(found, pairs)
        gaps, (floor, reach) = found.flat() - wanted.flat(), self.settings.refinement.stages[-1]
        # A source with few sensors fits some part of many a larger target, so that counts less.
        share = min(1, self.source.sensors / self.whitened.sensors) ** 0.5
        resemblance = share * _resemblance(np.maximum(np.abs(gaps) - errors, 0), wanted)
        misfit = cauchy_loss(gaps / (reach * (errors + floor)))
        return AffineFit(to_source, misfit, resemblance, pairs, family, parameters)

    def _with_exact_binary_sensors(self, to_source: Affine, family: Family) -> Affine:
        """Round each binary sensor to its nearer value and refit it; keep those that are exact."""
        if family.reorders or not self.binary.any():
            return to_source
        own, seen = self.source.visited()[:, self.binary], self.target.visited()
        low, high = own.min(axis=0), own.max(axis=0)
        values = to_source(seen)[:, self.binary]
        inputs, solver = self._white_visited
        for _ in range(self.settings.refinement.steps):
            rounded = np.where(values > (low + high) / 2, high, low)
            coefficients = solver @ rounded
            values = inputs @ coefficients
        exact = np.abs(values - rounded).max(axis=0) < 1e-2 * np.ptp(rounded, axis=0)
        # Two sensors that were rounded to the same values cannot both be right.
        exact &= np.sum(cdist(rounded.T, rounded.T, "cityblock") == 0, axis=1) == 1
        refitted = self.whitening.then(Affine(coefficients[:-1, exact], coefficients[-1, exact]))
        matrix, offset = to_source.matrix.copy(), to_source.offset.copy()
        columns = np.flatnonzero(self.binary)[exact]
        matrix[:, columns], offset[columns] = refitted
        return Affine(matrix, offset)

    @cached_property
    def _white_visited(self) -> tuple[np.ndarray, np.ndarray]:
        """With a column of ones; and its pseudo-inverse."""
        inputs = np.pad(self.whitened.visited(), ((0, 0), (0, 1)), constant_values=1)
        return inputs, np.linalg.pinv(inputs.T @ inputs) @ inputs.T

    def _pairs(self, effects: np.ndarray) -> tuple[tuple[int, int], ...]:
        theirs, own = linear_sum_assignment(cdist(effects, self.wanted.effects, "sqeuclidean"))
        return tuple(zip(theirs.tolist(), own.tolist(), strict=True))

    def _paired(
        self, found: Moments, pairs: tuple[tuple[int, int], ...]
    ) -> tuple[Moments, Moments, np.ndarray]:
        """The target's moments, the source's, and their errors, for the paired actions alone."""
        theirs, own = np.transpose(pairs)
        wanted, errors = (x._replace(effects=x.effects[own]) for x in (self.wanted, self.errors))
        return found._replace(effects=found.effects[theirs]), wanted, errors.flat()


def _resemblance(unexplained: np.ndarray, wanted: Moments) -> float:
    """From the gaps in the dynamics and in the actions' effects that noise does not explain.

    The better of the two fits of the dynamics counts. Collisions spoil the plain fit, and in a
    grid world the robust fit takes every move for an outlier.
    """
    size = wanted.dynamics[0].size
    *dynamics, effects, _ = np.split(unexplained, np.cumsum([size, size, wanted.effects.size]))
    missed = min(
        np.linalg.norm(np.r_[gaps, effects])
        / (np.linalg.norm(np.r_[whole, wanted.effects]) + 1e-12)
        for gaps, whole in zip(dynamics, wanted.dynamics, strict=True)
    )
    return max(1 - float(missed), 0) ** 2


def _place_and_size(states: np.ndarray, binary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sensor's mean and standard deviation; for a binary one, its lower value and range."""
    return (
        np.where(binary, states.min(axis=0), states.mean(axis=0)),
        np.where(binary, np.ptp(states, axis=0), states.std(axis=0)),
    )
