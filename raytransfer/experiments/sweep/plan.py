"""What a sweep will run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raytransfer.config.schema import TuneConfig
from raytransfer.config.sweeps import Point, most_needed
from raytransfer.errors import InputError
from raytransfer.experiments.plans import MOST_LISTED, SourcePlan, TransferPlan

if TYPE_CHECKING:
    from raytransfer.experiments.match.plan import MatchPlan

type TrialPlan = SourcePlan | TransferPlan | MatchPlan


@dataclass(frozen=True)
class SweepPlan:
    written: dict[str, Any]
    tune: TuneConfig
    points: list[Point]
    trials: list[TrialPlan]
    outgrown: dict[str, Any] | None = None
    """The config in its folder, if it adds trials to that one's."""

    def __post_init__(self) -> None:
        if any(isinstance(plan, TransferPlan) and not plan.target.live for plan in self.trials):
            raise InputError("a sweep compares scores, so its target needs an env")
        if self.tune.asha and not all(map(_scores_as_it_trains, self.trials)):
            raise InputError(
                "tune.asha compares scores during training, which only DQN gives, and a transfer "
                "with correspondence.play_every"
            )

    @property
    def sources(self) -> list[SourcePlan]:
        """Those that the driver trains first, once for each trial that uses them."""
        return [
            s
            for plan in self.trials
            if not isinstance(plan, SourcePlan)
            for s in plan.to_train_first
        ]

    @property
    def targets(self) -> int:
        """How many different ones its transfers meet."""
        transfers = (plan for plan in self.trials if isinstance(plan, TransferPlan))
        return len({plan.config.target.model_dump_json() for plan in transfers})

    @property
    def resources(self) -> dict[str, int]:
        most = most_needed([plan.as_trial for plan in self.trials])
        cpus = [most["CPU"], *(plan.resources["CPU"] for plan in self.sources)]
        return most | {"CPU": max(cpus)}

    @property
    def driver_needs_gpu(self) -> bool:
        return any(plan.driver_needs_gpu for plan in self.sources)

    @property
    def labels(self) -> list[str]:
        """A name for each trial's point, the same on every seed."""
        return [_label(point, plan) for point, plan in zip(self.points, self.trials, strict=True)]

    def describe(self) -> list[str]:
        count, most = len(self.trials), self.resources
        listed = zip(self.labels[:MOST_LISTED], self.trials, strict=False)
        return [
            f"{count:,} trials of a {self.written['experiment']} experiment on Ray Tune"
            + (", with ASHA" if self.tune.asha else ""),
            *(f"  {label}; seed {plan.config.seed}" for label, plan in listed),
            *([f"  and {count - MOST_LISTED:,} more"] if count > MOST_LISTED else []),
            f"Each trial: up to {most['CPU']} CPUs and {most['GPU']} GPUs",
        ]


def _scores_as_it_trains(plan: TrialPlan) -> bool:
    if isinstance(plan, TransferPlan):
        return bool(plan.finetune or plan.config.correspondence.play_every)
    return isinstance(plan, SourcePlan)


def _label(point: Point, plan: TrialPlan) -> str:
    values = {key: value for key, value in point.items() if key != "seed"}
    label = ", ".join(v if key == "case" else f"{key} {v}" for key, v in values.items())
    if isinstance(plan, TransferPlan) and any(key.split(".")[0] == "loss" for key in values):
        loss = plan.config.loss
        if not (loss.q or loss.model):
            label += " (CycleGAN)" if loss.cycle else " (GAN)"
    return label or "all seeds"
