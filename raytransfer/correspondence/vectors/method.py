"""The vector method, as the pipeline sees it."""

from typing import Any, cast

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.method import Method, Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem, RandomPlay, TaskShape
from raytransfer.correspondence.vectors.affine_fit import AffineFit
from raytransfer.correspondence.vectors.alignment import align_vectors
from raytransfer.correspondence.vectors.networks import VectorGenerator
from raytransfer.errors import InputError

VECTOR_MAP_DEFAULTS: dict[str, Any] = {"updates": 400, "batch_size": 64, "learning_rate": 2e-4}
MOST_SENSORS = 256


class VectorMethod(Method):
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
        return align_vectors(random.source, random.target, random.action_counts)[0].resemblance

    def align(self, problem: Problem) -> list[Start]:
        random = problem.random
        fits = align_vectors(random.source, random.target, random.action_counts)
        return [_start(fit, random) for fit in fits]


def _start(fit: AffineFit, random: RandomPlay) -> Start:
    pair = Correspondence.between(random.source, random.target, "vector").eval()
    inverse = fit.matrix.pinverse()
    cast(VectorGenerator, pair.to_source).start_at(fit.matrix, fit.offset)
    cast(VectorGenerator, pair.to_target).start_at(inverse, -fit.offset @ inverse)
    return Start(pair, fit.resemblance)
