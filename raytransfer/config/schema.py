"""Every key of an experiment, with its default and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from raytransfer.errors import InputError, suggest

Probability = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Device = Literal["auto", "cpu", "cuda"]
# Tags make an error speak of the one form that was written, not of every form allowed.
Name = Annotated[str, Tag("<name>")]
NAME_OR_SECTION = Discriminator(lambda value: "<name>" if isinstance(value, str) else "<section>")
ONE_OR_LIST = Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<one>")
# Left out of a saved config unless it is used.
IF_GIVEN = Field(exclude_if=lambda value: not value)
MOST_MEMORY_STEPS = 200_000
MOST_TARGET_STEPS = 400_000
T = TypeVar("T")
OneOrMore = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class TaskConfig(Section):
    env: str
    """A Gymnasium id, or `module:Id`."""
    env_kwargs: dict[str, JsonValue] = {}
    """Arguments of the environment."""
    variants: list[dict[str, JsonValue]] = []
    """Changes to observations or actions, applied in order, such as `{rotate: 90}`."""

    @model_validator(mode="before")
    @classmethod
    def _id_alone(cls, value: Any) -> Any:
        return {"env": value} if isinstance(value, str) else value

    @field_validator("env")
    @classmethod
    def _one_name_for_atari(cls, env: str) -> str:
        return env.removeprefix("ale_py:") if env.startswith("ale_py:ALE/") else env


class SourceConfig(TaskConfig):
    policy: Annotated[str | None, IF_GIVEN] = None
    """Your own agent, in place of training one: a saved file or folder, or `module:callable`."""
    q: Annotated[str | None, IF_GIVEN] = None
    """As `policy`, for an agent that gives action values."""
    allow_pickle: Annotated[bool, IF_GIVEN] = False
    """Let `policy` or `q` be unpickled, which runs any code in it."""

    @model_validator(mode="after")
    def _one_agent(self) -> SourceConfig:
        if self.policy and self.q:
            raise ValueError("should have policy or q, not both")
        return self

    @property
    def agent(self) -> str | None:
        """The user's own agent, under whichever key it was given."""
        return self.policy or self.q


class TargetConfig(TaskConfig):
    env: str = ""
    """A Gymnasium id, or `module:Id`. With `transitions` it may be left out."""
    transitions: Annotated[str | None, IF_GIVEN] = None
    """A .npz file of recorded steps to learn from, in place of random play."""

    @model_validator(mode="after")
    def _has_steps(self) -> TargetConfig:
        if not self.env and (self.env_kwargs or self.variants or not self.transitions):
            raise ValueError("should have an env, or transitions alone")
        return self


class DQNConfig(Section):
    steps: int = Field(default=600_000, ge=1)
    """The most environment steps to train for."""
    stop_score: float | None = None
    """Stop once the mean of the latest training episodes reaches this."""
    runners: int = Field(default=1, ge=1, le=1024)
    """Remote EnvRunners, a CPU each. A sweep's trial runs a single one itself."""
    envs_per_runner: int = Field(default=16, ge=1, le=1024)
    """Environments that a runner steps as one batch."""
    fragment_length: int = Field(default=32, ge=1, le=4096)
    """Steps that each environment takes between weight updates of its runner."""
    replay_steps: int = Field(default=100_000, ge=1)
    """Size of the replay buffer."""
    warmup_steps: int = Field(default=4_000, ge=0)
    """Steps before the first update."""
    batch_size: int = Field(default=64, ge=1, le=8192)
    """Transitions in an update."""
    steps_per_update: float = Field(default=16, gt=0)
    """Environment steps for each update."""
    n_step: int = Field(default=5, ge=1, le=100)
    """Rewards summed before bootstrapping."""
    discount: Probability = 0.99
    """Discount factor."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Adam's rate at the start. It falls linearly to a tenth at `steps`."""
    target_update_steps: int = Field(default=1_600, ge=1)
    """Environment steps between copies to the target network."""
    explore_steps: int = Field(default=20_000, ge=0)
    """Steps over which the chance of a random action falls from 1 to `explore_prob`."""
    explore_prob: Probability = 0.04
    """Chance of a random action after `explore_steps`."""
    augmentation: float = Field(default=1, ge=0, le=1.5)
    """Strength of the blur, shift, contrast and noise added to training frames."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Scores are never clipped."""
    device: Device = "auto"
    """Where the learner runs; `auto` takes the driver's GPU if it has one."""


ATARI_DQN_DEFAULTS: dict[str, Any] = {"clip_rewards": True}
VECTOR_DQN_DEFAULTS: dict[str, Any] = {
    "steps": 150_000,
    "envs_per_runner": 8,
    "warmup_steps": 1_000,
    "batch_size": 128,
    "steps_per_update": 8.0,
    "target_update_steps": 500,
    "explore_prob": 0.02,
    "augmentation": 0.0,
}


class FinetuneConfig(DQNConfig):
    """The `dqn` keys default to the values that trained the source, or else to the task's."""

    start: Literal["transfer", "source_q", "scratch"] = "transfer"
    """Q_S through the frozen correspondence; or a baseline: Q_S on unmapped frames, or nothing."""
    goal: float | None = None
    """A score. With one, the run measures `steps_to_goal`."""
    check_every: int = Field(default=20_000, ge=1)
    """Steps between the evaluations that look for `goal`. Nothing is learned or chosen by them."""


# A good policy is collapsed by exploring, by a high rate, and by learning from too few episodes.
TRANSFERRED_DQN_DEFAULTS: dict[str, Any] = {
    "steps": 100_000,
    "envs_per_runner": 4,
    "fragment_length": 128,
    "warmup_steps": 10_000,
    "learning_rate": 1e-4,
    "explore_steps": 0,
    "explore_prob": 0.01,
}


class DynamicsConfig(Section):
    memory_steps: int = Field(default=10_000, ge=100, le=MOST_MEMORY_STEPS)
    """Size of each source memory: the agent's, and the random policy's."""
    updates: int = Field(default=1_500, ge=1)
    """Updates of the environment model."""


class EvaluationConfig(Section):
    episodes: int = Field(default=20, ge=2, le=100_000)
    """Episodes behind each score."""
    explore_prob: Probability = 0.01
    """Chance of a random action while playing."""
    max_steps: int = Field(default=27_000, ge=1)
    """Steps after which an episode is cut short."""


class LossConfig(Section):
    cycle: Weight = 1.0
    """Weight of the cycle-consistency loss (eq. 5)."""
    q: Weight = 1.0
    """Weight of the Q loss (eq. 6)."""
    model: Weight = 1.0
    """Weight of the model loss (eq. 7)."""


class CorrespondenceConfig(Section):
    memory_steps: int = Field(default=5_000, ge=100, le=MOST_MEMORY_STEPS)
    """Random-policy target steps to learn from."""
    selection_steps: int = Field(default=5_000, ge=0, le=MOST_TARGET_STEPS)
    """The most steps of the agent's play: to choose a map by, and on vectors also to learn from."""
    generator: str = "layered"
    """A name from `raytransfer list`, or `module:name`."""
    size: Literal["fast", "paper"] = "fast"
    """With `paper`, the published networks and settings, which want a GPU."""
    align: bool = True
    """Search for the start of a map between frames; otherwise begin at the identity."""
    updates: int = Field(default=600, ge=0)
    """Updates under the four-term loss."""
    batch_size: int = Field(default=4, ge=1, le=1024)
    """States from each task in an update, for each worker."""
    learning_rate: float = Field(default=4e-3, gt=0)
    """Adam's rate for the generators. At the `fast` size the discriminators' is twice this."""
    play_every: int = Field(default=0, ge=0, multiple_of=10)
    """Updates between rounds of target episodes, whose best map is kept. The paper's is 1,000."""
    play_games: int = Field(default=5, ge=1, le=1000)
    """Episodes in such a round."""
    workers: int = Field(default=1, ge=1, le=1024)
    """Ray Train workers. A sweep's trial does the work of a single one itself."""
    device: Device = "auto"
    """Where workers run; `auto` takes GPUs if the cluster has one for each."""
    shortlist: int = Field(default=3, ge=1, le=100)
    """Of several sources, the most that get a correspondence."""
    method: Annotated[str | None, IF_GIVEN] = None
    """A name from `raytransfer list`, or `module:Class`. By default it follows from `generator`."""
    settings: Annotated[dict[str, JsonValue], IF_GIVEN] = {}
    """Other values for the tunable numbers that a run saves in `settings.json`."""
    always_map: Annotated[bool, IF_GIVEN] = False
    """Apply the best map even if the unchanged agent plays better, to study the map itself."""


class Experiment(Section):
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seed of everything random; with several seeds, the first."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """The most training that a failure can cost. A run may resume with another value."""
    step_seconds: float = Field(default=20, gt=0, exclude_if=lambda seconds: seconds == 20)
    """Time limit of an environment's `step`; making or resetting it gets ten times as long."""
    allow_code: Annotated[bool, IF_GIVEN] = False
    """Call the functions that a source's run folder names. Set it only for folders you trust."""
    dqn: DQNConfig = DQNConfig()
    dynamics: DynamicsConfig = DynamicsConfig()
    evaluation: EvaluationConfig = EvaluationConfig()


class SourceExperiment(Experiment):
    experiment: Literal["source"] = "source"
    source: SourceConfig
    """The task to train on. A top-level `env` is short for `source.env`."""


OneSource = Annotated[Name | Annotated[SourceConfig, Tag("<section>")], NAME_OR_SECTION]
Sources = Annotated[list[OneSource], Field(min_length=1, max_length=1000), Tag("<list>")]


class TargetExperiment(Experiment):
    source: Annotated[Annotated[OneSource, Tag("<one>")] | Sources, ONE_OR_LIST]
    """A bundled name, a source run, a library, a task with or without `policy`; or a list."""
    target: TargetConfig
    """The new task."""
    loss: LossConfig = LossConfig()
    correspondence: CorrespondenceConfig = CorrespondenceConfig()


class TransferExperiment(TargetExperiment):
    experiment: Literal["transfer"] = "transfer"


class FinetuneExperiment(TargetExperiment):
    experiment: Literal["finetune"] = "finetune"
    finetune: FinetuneConfig = FinetuneConfig()


class Range(Section):
    low: int | float
    """Included."""
    high: int | float
    """Included. Between two integers, only integers are drawn."""
    log: bool = False
    """Draw the logarithm evenly."""

    @model_validator(mode="after")
    def _in_order(self) -> Range:
        if self.low > self.high:
            raise ValueError("low should not exceed high")
        if self.log and self.low <= 0:
            raise ValueError("low should be above 0 on a log scale")
        return self


Choices = Annotated[
    Annotated[list[JsonValue], Field(min_length=1), Tag("<list>")]
    | Annotated[Range, Tag("<range>")],
    Discriminator(lambda value: "<range>" if isinstance(value, dict | Range) else "<list>"),
]


class Family(Section):
    env: str
    """A Gymnasium id, or `module:Id`."""
    env_kwargs: dict[str, JsonValue] = {}
    """Arguments that all its tasks share."""
    vary: dict[str, Choices] = {}
    """Arguments that differ: a list to go through, or `{low, high}` to draw from."""
    count: int | None = Field(default=None, ge=1)
    """How many tasks; by default, one for each combination of the lists."""


class SourceFamily(Family):
    trainer: Literal["q_learning", "dqn"] = "q_learning"
    """With `dqn`, each task becomes an RLlib source run, under the `dqn` keys."""


class TargetFamily(Family):
    name: str | None = None
    """What results call this group of targets."""


class LearnerConfig(Section):
    trainer: Literal["q_learning", "dqn"] = Field(
        default="q_learning", exclude_if=lambda name: name == "q_learning"
    )
    """With `dqn`, RLlib's DQN learns each target, under the `dqn` keys."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """By default 0.3 for a table and 0.01 for RBF features."""
    discount: Probability = 0.99
    """Discount factor, for sources and targets alike."""
    max_steps: int = Field(default=1_000, ge=1)
    """Steps after which a target's episode is cut short."""
    goal: float | None = Field(default=None, exclude_if=lambda goal: goal is None)
    """A score. With one, DQN's trials measure `steps_to_goal`."""
    check_every: int = Field(default=4_000, ge=1, exclude_if=lambda steps: steps == 4_000)
    """Steps between the evaluations that look for `goal`. Nothing is learned or chosen by them."""


class SourceTraining(Section):
    steps: int = Field(default=200_000, ge=4)
    """Q-learning steps for each source."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """At the start; by default 0.5 for a table and 0.02 for RBF features."""
    explore_prob: Probability = 0.3
    """Chance of a random action."""
    max_steps: int = Field(default=200, ge=1)
    """Steps after which an episode is cut short."""


class MatchingConfig(Section):
    n_components: int = Field(default=2, ge=1, le=50)
    """Dimension of LSM's embedding."""
    mu: Probability = 0.8
    """LSM's weight of alignment against reconstruction."""
    rematch_growth: float = Field(default=1.3, ge=1)
    """Match again each time the episodes so far have grown by this factor."""


class MatchExperiment(Experiment):
    experiment: Literal["match"] = "match"
    source: OneOrMore[Annotated[Name | Annotated[SourceFamily, Tag("<section>")], NAME_OR_SECTION]]
    """Families to train, files of weights, earlier match runs, and source runs."""
    target: OneOrMore[TargetFamily]
    """Families of new tasks."""
    methods: OneOrMore[str] = ["auto", "lsm", "epsilon_greedy", "greedy"]
    """Names from `raytransfer list`, or `module:name`."""
    explore_prob: OneOrMore[Probability] = [0.1]
    """Chances of exploring, or of taking advice; each method is run at each."""
    seeds: int = Field(default=5, ge=1, le=100_000)
    """How many seeds, counting up from `seed`."""
    episodes: int = Field(default=500, ge=1, le=10_000_000)
    """Episodes on each target, probes included."""
    learner: LearnerConfig = LearnerConfig()
    source_training: SourceTraining = SourceTraining()
    matching: MatchingConfig = MatchingConfig()


class TuneConfig(Section):
    samples: int = Field(default=1, ge=1)
    """Draws from the sweep's ranges. Each is tried at every point of its lists."""
    asha: bool = False
    """Stop the training of trials that lag behind. They are still scored."""
    grace: float = Field(default=0.25, gt=0, lt=1)
    """The share of its training that every trial gets before ASHA may stop it."""


class SweepKeys(Section):
    """The keys that turn any experiment into a Ray Tune run."""

    sweep: dict[str, Choices] = {}
    """Dotted keys, each with a list to go through, or `{low, high}` to draw from."""
    cases: dict[str, dict[str, JsonValue]] = {}
    """Named sets of dotted keys that change together. Each is tried at every point of `sweep`."""
    seeds: int = Field(default=1, ge=1)
    """Seeds for each point, counting up from `seed`. A match runs its own within a trial."""
    tune: TuneConfig = TuneConfig()


Config = SourceExperiment | TransferExperiment | FinetuneExperiment | MatchExperiment
EXPERIMENTS: dict[str, type[Config]] = {
    "source": SourceExperiment,
    "transfer": TransferExperiment,
    "finetune": FinetuneExperiment,
    "match": MatchExperiment,
}


def with_defaults[S: BaseModel](section: S, defaults: Mapping[str, Any]) -> S:
    """`section`, with `defaults` in place of the schema's wherever the user gave no value."""
    return type(section)(**{**defaults, **section.model_dump(exclude_unset=True)})


def overridden[T](settings: T, changes: Mapping[str, Any], key: str) -> T:
    """A copy of a dataclass of dataclasses, with the user's nested `changes`, found under `key`."""
    if not changes:
        return settings
    known, values = vars(settings), {}
    hints = get_type_hints(type(settings), include_extras=True)
    for name, value in changes.items():
        if name not in known:
            raise InputError(f"unknown key '{key}.{name}'; {suggest(name, known)}")
        if is_dataclass(known[name]) and isinstance(value, Mapping):
            values[name] = overridden(known[name], value, f"{key}.{name}")
            continue
        try:
            values[name] = TypeAdapter(hints[name]).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key}.{name}: {error.errors()[0]['msg']}, not {value!r}") from None
    return replace(settings, **values)  # type: ignore[type-var]


def describe_task(env: str, env_kwargs: Mapping[str, Any], variants: Sequence[Any]) -> str:
    details = [f"{name}={value}" for name, value in sorted(env_kwargs.items())]
    details += [f"{name} {value}" for variant in variants for name, value in variant.items()]
    return env + (f" ({', '.join(details)})" if details else "")
