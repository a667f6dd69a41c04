"""Which rough map to train: each gets a few updates of the model loss, and the better half more."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.map_training import train_briefly
from raytransfer.correspondence.vectors.procrustes import RoughMap
from raytransfer.correspondence.vectors.settings import LikelihoodSettings
from raytransfer.correspondence.vectors.source_view import SourceView
from raytransfer.correspondence.vectors.transitions import Transitions


class Choice(NamedTuple):
    rough: RoughMap
    looks_unchanged: bool = False
    may_be_unchanged: bool = False
    """Whether the map gains so little that only play can tell."""


@dataclass
class _Entry:
    rough: RoughMap
    fit: MapFit
    handicap: float
    loss: float = 0

    def train(self, updates: int) -> None:
        rate = self.fit.settings.learning_rate
        self.loss = train_briefly(self.fit, updates, rate) + self.handicap


def best_start(
    maps: list[RoughMap],
    unmapped: list[RoughMap],
    source: SourceView,
    random: Transitions,
    continuous: bool,
    settings: LikelihoodSettings,
) -> Choice:
    """The map to start from.

    `unmapped` leave the sensors as they are, if the two tasks have as many.
    """

    def entry(rough: RoughMap, sensors_are_fixed: bool = False) -> _Entry:
        fit = MapFit(source, random, rough.to_source, rough.actions, continuous, settings)
        fit.sensors_are_fixed = sensors_are_fixed
        return _Entry(rough, fit, _handicap(rough.actions, continuous, settings))

    entries = [entry(rough) for rough in maps + unmapped[:1]]
    for updates in settings.trials:
        for each in entries:
            each.train(updates)
        entries = sorted(entries, key=lambda each: each.loss)[: (len(entries) + 1) // 2]
    best, fixed = entries[0], [entry(rough, True) for rough in unmapped]
    for each in fixed:
        each.train(settings.trials[0])
    if not fixed:
        return Choice(best.rough)
    plain = min(fixed, key=lambda each: each.loss)
    if plain.loss > best.loss + settings.doubtful_gain:
        return Choice(best.rough)
    plain.train(settings.trials[-1])
    if _explains_as_much(plain, best, settings):
        return Choice(plain.rough, looks_unchanged=True)
    return Choice(best.rough, may_be_unchanged=True)


def _handicap(actions: np.ndarray, continuous: bool, settings: LikelihoodSettings) -> float:
    """More numbers always fit a little better, and a task's mirror image fits as well."""
    if continuous and np.count_nonzero(actions) > min(actions.shape):
        return settings.mixed_handicap
    return 0 if np.array_equal(actions, np.eye(*actions.shape)) else settings.moved_handicap


@torch.no_grad()
def _explains_as_much(plain: _Entry, best: _Entry, settings: LikelihoodSettings) -> bool:
    """Under other physics a map gains a little by bending the sensors, but does not move far."""
    gain, states = plain.loss - best.loss, plain.fit.random.states
    moved = (best.fit.encoded(states) - plain.fit.encoded(states)).square().mean(dim=0).sqrt()
    is_near = gain < settings.unchanged_gain and moved.max() < settings.unchanged_within
    return bool(is_near or gain < settings.mixed_handicap)
