"""The paper's method, as the pipeline sees it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.frames.geometry import describe_turn
from raytransfer.correspondence.frames.settings import DiagnosisSettings
from raytransfer.correspondence.gan.learner import GANLearner, GANLearnerSettings, PaperLearner
from raytransfer.correspondence.gan.rotation import rotation_layers
from raytransfer.correspondence.learner import Learner, Worker
from raytransfer.correspondence.method import NEEDS_LAYERED, Diagnosis, Method, Settings, Start
from raytransfer.correspondence.pair import Correspondence, find_generator
from raytransfer.correspondence.problem import Problem
from raytransfer.errors import InputError

FROM_LOSS_DEFAULTS: dict[str, dict[str, Any]] = {
    "fast": {"align": False, "updates": 1_500, "batch_size": 1, "learning_rate": 4e-3},
    "paper": {
        "align": False,
        "updates": 50_000,
        "batch_size": 1,
        "learning_rate": 2e-4,
        "memory_steps": 10_000,
    },
}


@dataclass(frozen=True)
class GANSettings(Settings):
    """There is no alignment, so training is the only stage of its own."""

    training: GANLearnerSettings = field(default_factory=GANLearnerSettings)


class GANMethod(Method):
    """Trains both generators from random weights, under the four-term loss."""

    settings: GANSettings
    settings_type = GANSettings
    plays_untrained = False
    maps_actions = False
    # Adversarial training can lose a map that it had found.
    snapshots = 4

    def defaults(self, given: CorrespondenceConfig) -> dict[str, Any]:
        return FROM_LOSS_DEFAULTS[given.size]

    def check(self, can_play: bool, chooses_source: bool) -> None:
        super().check(can_play, chooses_source)
        name = self.config.generator
        find_generator(name, self.config.size)
        if chooses_source or not can_play:
            raise InputError(NEEDS_LAYERED.format(name))
        if self.config.align or not self.config.updates:
            raise InputError(
                f"the {name} generator learns from the loss alone, so it needs "
                "correspondence.align false and correspondence.updates above 0"
            )

    def align(self, problem: Problem) -> list[Start]:
        source, target, *_ = problem.random
        return [
            Start(Correspondence.between(source, target, self.config.generator, self.config.size))
        ]

    def learner(self, start: Start, problem: Problem, seed: int, worker: Worker) -> Learner:
        kind, settings = GANLearner, self.settings.training
        if self.config.size == "paper":
            kind, settings = PaperLearner, replace(settings, discriminator_rate_factor=1.0)
        return kind(start.pair, problem, self.loss, self.config, seed, worker, settings)

    def diagnose(self, pair: Correspondence, problem: Problem) -> Diagnosis:
        """The angle, if the generator has one. What a residual network does has no name."""
        # The map to the source undoes the target's turn.
        angle = -sum(layer.angle.item() for layer in rotation_layers(pair.to_source))
        return Diagnosis(describe_turn(math.degrees(angle), DiagnosisSettings.degrees), {})
