"""What a method of finding a correspondence provides to the pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from raytransfer.analysis.verdict import VerdictSettings
from raytransfer.config.schema import CorrespondenceConfig, LossConfig, overridden, with_defaults
from raytransfer.correspondence.actions.effects import ActionSettings
from raytransfer.correspondence.learner import Learner, LearnerSettings, Worker
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem, RandomPlay, RoughFit, TaskShape
from raytransfer.correspondence.selection import SelectionSettings
from raytransfer.correspondence.shortlist import ShortlistSettings
from raytransfer.errors import InputError

# Both rest on a resemblance, which the other generators do not give.
NEEDS_LAYERED = "a list of sources and a target without an env need the layered generator, not {}"


@dataclass(frozen=True)
class Settings:
    """The tunable numbers of each stage. A method with more stages adds them in a subclass."""

    actions: ActionSettings = field(default_factory=ActionSettings)
    shortlist: ShortlistSettings = field(default_factory=ShortlistSettings)
    training: LearnerSettings = field(default_factory=LearnerSettings)
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    verdict: VerdictSettings = field(default_factory=VerdictSettings)


@dataclass(frozen=True)
class Start:
    """A correspondence before it is trained."""

    pair: Correspondence
    resemblance: float | None = None
    """From 0 to 1: how like the source's random play it makes the target's."""
    looks_unchanged: bool = False
    """Whether the target's states fit the source's as well without it. Play overrules this."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Whatever else the method's training needs."""


class Diagnosis(NamedTuple):
    changes: list[str]
    """How the target differs from the source, such as "turned 143°"."""
    arrays: dict[str, np.ndarray]
    """For the report's figures."""


class Method:
    """Subclass it, write `align`, and name the class as `correspondence.method`.

    The pipeline gathers the target's steps, maps actions, runs the training loop, chooses by play
    and saves. All but `align` have defaults.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    plays_untrained: ClassVar[bool] = True
    """Whether a start is a candidate as it is."""
    maps_actions: ClassVar[bool] = True
    """Whether the pipeline matches actions by their effects; otherwise they keep their numbers."""
    takes_box_actions: ClassVar[bool] = False
    """If so, its starts bring their own `ActuatorMap`."""
    plays_in_training: ClassVar[bool] = False
    """Whether its learner gets `problem.player`, and names its own `candidates`."""
    snapshots: ClassVar[int] = 1
    """How many maps, evenly spaced through training, become candidates."""

    def __init__(self, config: CorrespondenceConfig, loss: LossConfig) -> None:
        self.config = with_defaults(config, self.defaults(config))
        self.loss = loss
        self.settings = overridden(self.settings_type(), config.settings, "correspondence.settings")

    def defaults(self, given: CorrespondenceConfig) -> dict[str, Any]:
        """Values of `correspondence` keys that suit this method, where the user gave none."""
        return {}

    def random_steps(self, steps: int) -> int:
        """How many of `adapt`'s target `steps` are random play."""
        return steps // 2

    def check(self, can_play: bool, chooses_source: bool) -> None:
        """Raise an InputError if the config cannot work, whichever the source."""
        if self.config.play_every and not can_play:
            raise InputError("correspondence.play_every needs a target with an env")

    def why_unfit(self, source: TaskShape, target: TaskShape) -> str | None:
        """The reason that this method cannot map `target` onto `source`, if there is one."""
        if source.pixels != target.pixels:
            vectors, frames = ("source", "target") if target.pixels else ("target", "source")
            return f"the {vectors} gives vectors, and the {frames} frames"
        if source.continuous != target.continuous:
            own, theirs = source.action_space, target.action_space
            return f"the source has actions {own}, and the target {theirs}"
        if source.continuous and not self.takes_box_actions:
            return "Box actions are mapped between vectors only, and by the default method"
        if source.state_shape[0] != target.state_shape[0]:
            return (
                f"the source sees {source.state_shape[0]} frames or channels at once, and the "
                f"target gives {target.state_shape[0]}; stack and colour its frames alike"
            )
        if source.actions != target.actions and not self.maps_actions:
            return (
                f"the source has {source.actions} actions, and the target has {target.actions}; "
                f"the {self.config.generator} generator does not map actions"
            )
        return None

    def rough_fit(self, random: RandomPlay) -> RoughFit:
        """To rank several sources cheaply. By default they all tie."""
        return RoughFit(1.0)

    def align(self, problem: Problem) -> list[Start]:
        """The best start, then any that only play can tell from it."""
        raise NotImplementedError

    def learner(self, start: Start, problem: Problem, seed: int, worker: Worker) -> Learner:
        """Trains `start.pair` in place, by default under the four-term loss of eq. 8."""
        settings = self.settings.training
        return Learner(start.pair, problem, self.loss, self.config, seed, worker, settings)

    def finalists(
        self, candidates: dict[str, Correspondence], start: Start, problem: Problem
    ) -> dict[str, Correspondence]:
        """Of the start and the trained maps, those that are worth target steps."""
        return candidates

    def diagnose(self, pair: Correspondence, problem: Problem) -> Diagnosis:
        """What `pair` says has changed in the observations."""
        return Diagnosis([], {})
