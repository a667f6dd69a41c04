"""The frame method, as the pipeline sees it."""

from dataclasses import replace
from typing import Any

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.frames.activity import activity_maps
from raytransfer.correspondence.frames.affine import starting_at
from raytransfer.correspondence.frames.alignment import IDENTITY, align
from raytransfer.correspondence.frames.denoising import CLUTTER, DenoisingLearner, round_trip_error
from raytransfer.correspondence.frames.diagnosis import describe_changes
from raytransfer.correspondence.frames.layered_start import complete, find_candidates
from raytransfer.correspondence.frames.settings import FrameSettings
from raytransfer.correspondence.learner import Learner, Worker
from raytransfer.correspondence.method import NEEDS_LAYERED, Diagnosis, Method, Start
from raytransfer.correspondence.pair import Correspondence, find_generator
from raytransfer.correspondence.problem import Problem, RandomPlay, RoughFit
from raytransfer.errors import InputError

WARP_DEFAULTS: dict[str, Any] = {"updates": 200, "learning_rate": 1e-3}


class FrameMethod(Method):
    """Aligns the two tasks' frames, fits a layered map, and trains it to denoise.

    With `generator: warp` it stops at the affine alignment, and takes `Method`'s own training and
    finalists from there.
    """

    settings: FrameSettings
    settings_type = FrameSettings

    @property
    def _is_layered(self) -> bool:
        return self.config.generator == "layered"

    @property
    def maps_actions(self) -> bool:  # type: ignore[override]
        return self._is_layered

    def defaults(self, given: CorrespondenceConfig) -> dict[str, Any]:
        return WARP_DEFAULTS if given.generator == "warp" else {}

    def check(self, can_play: bool, chooses_source: bool) -> None:
        super().check(can_play, chooses_source)
        name = self.config.generator
        find_generator(name, self.config.size)
        if name not in ("layered", "warp"):
            raise InputError(f"the frames method takes the layered or warp generator, not {name}")
        if name == "warp" and (chooses_source or not can_play):
            raise InputError(NEEDS_LAYERED.format(name))

    def rough_fit(self, random: RandomPlay) -> RoughFit:
        found = find_candidates(random.source, random.target, self.settings, self.config.align)
        return RoughFit(found[0].resemblance, found)

    def align(self, problem: Problem) -> list[Start]:
        return self._layered_starts(problem) if self._is_layered else self._warp_starts(problem)

    def learner(self, start: Start, problem: Problem, seed: int, worker: Worker) -> Learner:
        if not self._is_layered:
            return super().learner(start, problem, seed, worker)
        return DenoisingLearner(start, problem, self.loss, self.config, seed, worker, self.settings)

    def finalists(
        self, candidates: dict[str, Correspondence], start: Start, problem: Problem
    ) -> dict[str, Correspondence]:
        """Layered maps can be compared without play, by their round trips."""
        if not self._is_layered:
            return super().finalists(candidates, start, problem)
        errors = {
            name: round_trip_error(pair, start, problem, self.settings.denoising)
            for name, pair in candidates.items()
        }
        best = min(errors, key=errors.__getitem__)
        return {best: candidates[best]}

    def diagnose(self, pair: Correspondence, problem: Problem) -> Diagnosis:
        return Diagnosis(describe_changes(pair, problem.random, self.settings.diagnosis), {})

    def _layered_starts(self, problem: Problem) -> list[Start]:
        source, target, *_ = problem.random
        starts = []
        for found in (problem.rough_fit or self.rough_fit(problem.random)).found:
            explanation = complete(found, [source, problem.agent_memory], target, self.settings)
            unchanged = self._looks_unchanged(found.pair, problem, explanation.clutter_share)
            arrays = {CLUTTER: explanation.clutter.round().short().numpy()}
            starts.append(Start(found.pair, found.resemblance, unchanged, arrays))
        return starts

    def _warp_starts(self, problem: Problem) -> list[Start]:
        source, target, *_ = problem.random
        if not self.config.align:
            return [Start(starting_at(IDENTITY, source, target))]
        source_maps, target_maps = activity_maps(source, target, self.settings.activity)
        starts = []
        for found in align(source_maps, target_maps, self.settings.alignment):
            pair = starting_at(found, source, target)
            unchanged = self._looks_unchanged(pair, problem, 1 - (found.correlation or 0))
            starts.append(Start(pair, looks_unchanged=unchanged))
        return starts

    def _looks_unchanged(self, pair: Correspondence, problem: Problem, unexplained: float) -> bool:
        """`unexplained` runs from 0, if the source accounts for all that the target shows, to 1."""
        settings = self.settings.diagnosis
        settings = replace(settings, contrast=settings.unchanged_contrast)
        return unexplained < settings.clutter and not describe_changes(
            pair, problem.random, settings
        )
