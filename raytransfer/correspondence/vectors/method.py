"""The vector method, as the pipeline sees it."""

from typing import Any, cast

import torch

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.method import Diagnosis, Method, Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem, RandomPlay, TaskShape
from raytransfer.correspondence.vectors.affine_fit import AffineFit
from raytransfer.correspondence.vectors.alignment import Alignment, align_vectors
from raytransfer.correspondence.vectors.diagnosis import diagnose
from raytransfer.correspondence.vectors.networks import VectorGenerator
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.errors import InputError

VECTOR_MAP_DEFAULTS: dict[str, Any] = {"updates": 400, "batch_size": 64, "learning_rate": 2e-4}
MOST_SENSORS = 256


class VectorMethod(Method):
    """An affine map by the method of moments, then a learned residual."""

    settings_type = VectorSettings
    settings: VectorSettings

    def defaults(self, given: CorrespondenceConfig) -> dict[str, Any]:
        return VECTOR_MAP_DEFAULTS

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

    def resemblance(self, random: RandomPlay) -> float:
        return self._align(random).fits[0].resemblance

    def align(self, problem: Problem) -> list[Start]:
        fits, looks_unchanged = self._align(problem.random)
        return [_start(fit, problem.random, looks_unchanged) for fit in fits]

    def diagnose(self, pair: Correspondence, problem: Problem) -> Diagnosis:
        return diagnose(pair, problem, self.settings.diagnosis)

    def _align(self, random: RandomPlay) -> Alignment:
        return align_vectors(random.source, random.target, random.action_counts, self.settings)


def _start(fit: AffineFit, random: RandomPlay, looks_unchanged: bool) -> Start:
    pair = Correspondence.between(random.source, random.target, "vector").eval()
    cast(VectorGenerator, pair.to_source).start_at(*map(torch.tensor, fit.to_source))
    cast(VectorGenerator, pair.to_target).start_at(*map(torch.tensor, fit.to_source.inverse()))
    return Start(pair, fit.resemblance, looks_unchanged)
