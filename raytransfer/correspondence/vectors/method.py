"""The vector method, as the pipeline sees it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.method import Diagnosis, Method, Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem, RandomPlay, RoughFit, TaskShape
from raytransfer.correspondence.vectors.alignment import Alignment, align_vectors
from raytransfer.correspondence.vectors.delay import find_delay
from raytransfer.correspondence.vectors.diagnosis import diagnose
from raytransfer.correspondence.vectors.learner import VectorLearner
from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.moments import Affine, is_binary
from raytransfer.correspondence.vectors.procrustes import RoughMap, Search
from raytransfer.correspondence.vectors.ranking import Choice, best_start
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.correspondence.vectors.starts import affine_pair, completed, is_rough, source_view
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.correspondence.worker import Worker
from raytransfer.errors import InputError
from raytransfer.hardware import torch_threads

VECTOR_MAP_DEFAULTS: dict[str, Any] = {
    "updates": 2_400,
    "batch_size": 128,
    "learning_rate": 0.02,
    "device": "cpu",
}
MOST_SENSORS = 256
# More random play adds little, and the agent's own play much.
MOST_RANDOM_STEPS = 5_000


class _Searched(NamedTuple):
    search: Search
    maps: list[RoughMap]


class _Found(NamedTuple):
    delay: int
    moments: Alignment
    """It has no fits if the actions are a Box."""
    searched: _Searched | None = None


class VectorMethod(Method):
    """An affine start by the method of moments, trained by the model loss, then corrected."""

    settings_type = VectorSettings
    settings: VectorSettings
    takes_box_actions = True
    plays_in_training = True

    def defaults(self, given: CorrespondenceConfig) -> dict[str, Any]:
        return VECTOR_MAP_DEFAULTS

    def random_steps(self, steps: int) -> int:
        return min(steps // 2, MOST_RANDOM_STEPS)

    def check(self, can_play: bool, chooses_source: bool) -> None:
        super().check(can_play, chooses_source)
        if (self.config.generator, self.config.size) != ("layered", "fast"):
            raise InputError("vectors need the layered generator, at the fast size")

    def why_unfit(self, source: TaskShape, target: TaskShape) -> str | None:
        if reason := super().why_unfit(source, target):
            return reason
        if (sensors := max(source.state_shape[1], target.state_shape[1])) > MOST_SENSORS:
            return f"a vector has {sensors:,} sensors, and transfer maps at most {MOST_SENSORS}"
        return None

    def rough_fit(self, random: RandomPlay) -> RoughFit:
        delay = find_delay(random, self.settings.delay)
        random = random.undelayed(delay)
        if random.target.continuous:
            searched = self._search(random)
            found = _Found(delay, Alignment([], looks_unchanged=False), searched)
            return RoughFit(searched.maps[0].resemblance, found)
        moments = align_vectors(random.source, random.target, random.action_counts, self.settings)
        return RoughFit(moments.fits[0].resemblance, _Found(delay, moments))

    def align(self, problem: Problem) -> list[Start]:
        resemblance, found, _ = problem.rough_fit or self.rough_fit(problem.random)
        fits, looks_unchanged = found.moments
        # The likelihood needs sensors that vary smoothly.
        is_binary_only = is_binary(problem.random.source.frames).all()
        if fits and (fits[0].exact or is_binary_only) and not found.delay:
            return [
                Start(affine_pair(x.to_source, problem.random), x.resemblance, looks_unchanged)
                for x in fits
            ]
        # One thread, so that the start is the same wherever it is found.
        with torch_threads(1):
            return [replace(self._by_likelihood(found, problem), resemblance=resemblance)]

    def learner(self, start: Start, problem: Problem, seed: int, worker: Worker) -> Any:
        return VectorLearner(start, problem, self.loss, self.config, seed, worker, self.settings)

    def finalists(
        self, candidates: dict[str, Correspondence], start: Start, problem: Problem
    ) -> dict[str, Correspondence]:
        """The simplest first. A rough start is not worth steps, if training has bettered it."""
        if is_rough(start) and len(candidates) > 1:
            candidates = {name: pair for name, pair in candidates.items() if name != "start"}
        return dict(sorted(candidates.items(), key=lambda each: each[1].correction is not None))

    def diagnose(self, pair: Correspondence, problem: Problem) -> Diagnosis:
        return diagnose(pair, problem, self.settings.diagnosis)

    def _search(self, random: RandomPlay) -> _Searched:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        search = Search(random, self.settings.procrustes, rng)
        return _Searched(search, search.maps())

    def _by_likelihood(self, found: _Found, problem: Problem) -> Start:
        """The best of the moments' maps of sensors, of a search's, and of no map."""
        delay, (fits, looks_unchanged), searched = found
        random, settings = problem.random.undelayed(delay), self.settings.likelihood
        search, maps = searched or self._search(random)
        source, continuous = source_view(problem), random.target.continuous
        steps = Transitions.of(random.target, random.action_counts[1])
        maps = maps + [search.with_actions(each.to_source)[0] for each in fits]
        unmapped: list[RoughMap] = []
        if (sensors := len(source.mean)) == steps.states.shape[1]:
            unmapped = search.with_actions(Affine(np.eye(sensors), np.zeros(sensors)))
        if looks_unchanged:
            choice = Choice(unmapped[0], looks_unchanged=True)
        else:
            choice = best_start(maps, unmapped, source, steps, continuous, settings)
        rough, arrays = choice.rough, {"actions": choice.rough.actions}
        if choice.may_be_unchanged and len(set(random.action_counts)) == 1:
            arrays["may_be_unchanged"] = np.array(True)
        fit = MapFit(source, steps, rough.to_source, rough.actions, continuous, settings)
        pair = affine_pair(rough.to_source, random)
        start = Start(pair, looks_unchanged=choice.looks_unchanged, arrays=arrays)
        if delay:
            start = replace(start, pair=pair.with_delay(delay, fit.model_of_target()))
        return replace(start, pair=completed(pair, fit, start, problem))
