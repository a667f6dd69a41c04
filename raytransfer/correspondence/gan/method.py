"""The paper's method, as the pipeline sees it."""

from typing import Any

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.method import Method, Start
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


class GANMethod(Method):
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
            raise InputError(
                f"a list of sources and a target without an env need the layered generator, not {name}"
            )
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
