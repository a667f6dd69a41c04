"""Blind affine alignment of two vector tasks, by the method of moments.

Under random play, corresponding tasks have the same linear dynamics, and the same means and
covariances overall, at an episode's start and at its end. Once whitened, they differ only by an
orthogonal matrix. The best such matrices are refined into affine maps. Maps that only reorder and
rescale the sensors are fitted too.
"""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from raytransfer.correspondence.distinct import distinct
from raytransfer.correspondence.vectors.affine_fit import AffineFit, AffineFitter
from raytransfer.correspondence.vectors.moments import Affine, Steps, is_binary, is_one_hot, spreads
from raytransfer.correspondence.vectors.orthogonal import search_orthogonal
from raytransfer.correspondence.vectors.sensor_order import Order, likely_orders, nearest_order
from raytransfer.correspondence.vectors.settings import CandidateSettings, VectorSettings
from raytransfer.tasks.memory import Memory


class Alignment(NamedTuple):
    fits: list[AffineFit]
    """The best, then near ties."""
    looks_unchanged: bool
    """Whether the target's states fit the source's about as well with no map."""


def align_vectors(
    source: Memory, target: Memory, counts: tuple[int, int], settings: VectorSettings
) -> Alignment:
    """Align two memories of random play, in tasks with `counts` actions.

    The random starts follow torch's global seed.
    """
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    if encoded := _as_one_hot(source, target):
        encoding, target = encoded
        fits, _ = _align(source, target, counts, settings, rng)
        return Alignment([x._replace(to_source=encoding.then(x.to_source)) for x in fits], False)
    return _align(source, target, counts, settings, rng)


def _as_one_hot(source: Memory, target: Memory) -> tuple[Affine, Memory] | None:
    """If the source is one-hot and the target mixes such sensors: a map that makes it one-hot.

    Only the order of the states is then left to find.
    """
    if not is_one_hot(source.frames) or is_binary(target.frames).all():
        return None
    states, labels = np.unique(target.frames, axis=0, return_inverse=True)
    inputs, size = np.c_[states, np.ones(len(states))], source.frames.shape[1]
    if len(states) > size or np.linalg.matrix_rank(inputs) < len(states):
        return None
    rows = np.linalg.pinv(inputs) @ np.eye(len(states), size)
    return Affine(rows[:-1], rows[-1]), replace(target, frames=np.eye(size)[labels])


def _align(
    source: Memory,
    target: Memory,
    counts: tuple[int, int],
    settings: VectorSettings,
    rng: np.random.Generator,
) -> Alignment:
    own = Steps.of(source, counts[0], settings.moments)
    seen = Steps.of(target, counts[1], settings.moments)
    fitter = AffineFitter(own, seen, settings)
    fits = [fitter.from_matrix(matrix) for matrix in _starting_matrices(fitter, rng)]
    fits += [fitter.from_order(order) for order in _starting_orders(fitter, fits, rng)]
    unmapped = fitter.unmapped() if own.sensors == seen.sensors else None

    rules = settings.candidates
    fits = _sharpened_best(fits, fitter)
    unchanged = unmapped is not None and _looks_unchanged(unmapped, fits, fitter)
    unmoved = tuple((action, action) for action in range(min(counts)))
    ranked = _ranked(fits, unmapped.pairs if unmapped and unchanged else unmoved, rules)
    return Alignment(distinct(ranked, fitter.distance, rules.same_within)[: rules.most], unchanged)


def _ranked(
    fits: list[AffineFit], preferred: tuple[tuple[int, int], ...], rules: CandidateSettings
) -> list[AffineFit]:
    """Maps that only reorder come first: with fewer parameters, they are the more exact.

    A task's mirror image fits as well as the task does, with other actions. Such a tie goes to
    the map that pairs the actions in the `preferred` way.
    """

    def rank(fit: AffineFit) -> tuple[bool, bool, float]:
        best = min(x.misfit for x in fits if x.family.reorders == fit.family.reorders)
        ties = fit.misfit <= best + max(rules.tie, rules.tie_share * best)
        return not fit.family.reorders, not (ties and fit.pairs == preferred), fit.misfit

    return sorted(fits, key=rank)


def _starting_matrices(fitter: AffineFitter, rng: np.random.Generator) -> list[np.ndarray]:
    """From the whitened target to the standardised source."""
    settings, whitening = fitter.settings, fitter.standard.whitening()
    white = fitter.standard.mapped(whitening).moments_and_errors(settings.moments.blocks)
    found = search_orthogonal(*white, fitter.found, settings.search, rng)
    return [matrix @ whitening.inverse().matrix for matrix in found]


def _starting_orders(
    fitter: AffineFitter, fits: list[AffineFit], rng: np.random.Generator
) -> list[Order]:
    source, target = fitter.source, fitter.target
    if target.sensors < source.sensors:
        return []
    orders = {Order(tuple(range(source.sensors)), (1,) * source.sensors)}
    orders.update(likely_orders(source, target, fitter.settings.order, rng))
    orders.update(nearest_order(fit.to_source.matrix, target) for fit in fits)
    return sorted(orders)


def _sharpened_best(fits: list[AffineFit], fitter: AffineFitter) -> list[AffineFit]:
    """The best and its near ties. An exact map beats any other."""
    rules = fitter.settings.candidates
    promising = sorted(
        _near_ties(fits, rules), key=lambda fit: (not fit.family.reorders, fit.misfit)
    )
    rough: list[AffineFit] = []
    exact: list[AffineFit] = []
    for fit in promising:
        # General maps that pair the actions alike would all be sharpened into the same one.
        if all(fit.pairs != other.pairs or fit.family.reorders for other in exact):
            fit = fitter.sharpened(fit)
            (exact if fit.exact else rough).append(fit)
    return exact or rough


def _near_ties(fits: list[AffineFit], rules: CandidateSettings) -> list[AffineFit]:
    best = min(map(attrgetter("misfit"), fits))
    return [fit for fit in fits if fit.misfit <= best + max(rules.near_tie, rules.tie_share * best)]


def _looks_unchanged(unmapped: AffineFit, fits: list[AffineFit], fitter: AffineFitter) -> bool:
    """An exact map settles it. Without one, the task differs by noise, physics or more."""
    rules = fitter.settings.candidates
    if fits[0].exact:
        return any(fitter.distance(unmapped, fit) <= rules.unchanged_within for fit in fits)
    own, seen = fitter.source.states[:, ~fitter.binary], fitter.target.states[:, ~fitter.binary]
    ratios = spreads(seen) / spreads(own)
    shifts = np.abs(seen.mean(axis=0) - own.mean(axis=0)) / spreads(own)
    if np.any(np.r_[ratios, 1 / ratios, shifts] > rules.unchanged_spread):
        return False
    return unmapped.misfit <= rules.unchanged_ratio * min(fit.misfit for fit in fits)
