"""The frame method, as the pipeline sees it."""

from typing import Any

import torch

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.frames.affine import starting_at
from raytransfer.correspondence.frames.alignment import IDENTITY, align
from raytransfer.correspondence.frames.denoising import RestoringLearner, round_trip_error
from raytransfer.correspondence.frames.layered_start import complete, find_candidates
from raytransfer.correspondence.learner import Learner, Worker
from raytransfer.correspondence.method import Method, Start
from raytransfer.correspondence.pair import Correspondence, find_generator
from raytransfer.correspondence.problem import Problem, RandomPlay

WARP_DEFAULTS: dict[str, Any] = {"updates": 200, "learning_rate": 1e-3}


class FrameMethod(Method):
    @property
    def _is_warp(self) -> bool:
        return self.config.generator == "warp"

    @property
    def maps_actions(self) -> bool:  # type: ignore[override]
        return not self._is_warp

    def defaults(self, given: CorrespondenceConfig) -> dict[str, Any]:
        return WARP_DEFAULTS if given.generator == "warp" else {}

    def check(self, can_play: bool, chooses_source: bool) -> None:
        super().check(can_play, chooses_source)
        find_generator(self.config.generator, self.config.size)

    def resemblance(self, random: RandomPlay) -> float:
        return find_candidates(random.source, random.target)[0].resemblance

    def align(self, problem: Problem) -> list[Start]:
        source, target, *_ = problem.random
        if self._is_warp:
            found = align(source, target) if self.config.align else [IDENTITY]
            return [Start(starting_at(each, source, target)) for each in found]
        starts = []
        for each in find_candidates(source, target, self.config.align):
            clutter = complete(each, [source, problem.agent_memory], target)
            arrays = {"clutter": clutter.round().short().numpy()}
            starts.append(Start(each.pair, each.resemblance, arrays=arrays))
        return starts

    def learner(self, start: Start, problem: Problem, seed: int, worker: Worker) -> Learner:
        if self._is_warp:
            return super().learner(start, problem, seed, worker)
        learner = RestoringLearner(start.pair, problem, self.loss, self.config, seed, worker)
        learner.clutter = torch.tensor(start.arrays["clutter"])
        return learner

    def finalists(
        self, candidates: dict[str, Correspondence], start: Start, problem: Problem
    ) -> dict[str, Correspondence]:
        if self._is_warp:
            return candidates
        clutter = torch.tensor(start.arrays["clutter"])
        best = min(
            candidates, key=lambda name: round_trip_error(candidates[name], problem, clutter)
        )
        return {best: candidates[best]}
