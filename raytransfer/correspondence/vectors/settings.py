"""The tunable numbers of the vector method, a dataclass for each stage."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from raytransfer.config.schema import Probability
from raytransfer.correspondence.learner import Share
from raytransfer.correspondence.method import Settings


@dataclass(frozen=True)
class MomentSettings:
    """Measuring the moments of each task's random play."""

    most_steps: Annotated[int, Field(ge=100)] = 20_000
    """Steps beyond this many are not used."""
    blocks: Annotated[int, Field(ge=2)] = 8
    """Stretches of play whose disagreement gives each standard error."""
    reweightings: NonNegativeInt = 10
    """Rounds of the robust regression that finds outlier steps."""


@dataclass(frozen=True)
class SearchSettings:
    """The search for an orthogonal matrix between the two whitened tasks."""

    starts_a_sensor: PositiveInt = 12
    """Random starting matrices for each sensor."""
    most_starts: PositiveInt = 128
    """However many sensors there are."""
    work: PositiveInt = 4_000_000
    """A limit on starts times the cube of the number of sensors. Two starts are always made."""
    steps: PositiveInt = 120
    """Of gradient descent, from each start."""
    learning_rate: PositiveFloat = 0.3
    """At the first step, before it is divided by the root of the number of sensors."""
    same_within: NonNegativeFloat = 0.5
    """Two matrices count as one if their difference has at most this spectral norm."""
    kept: PositiveInt = 4
    """The best distinct matrices that go on to be refined."""


@dataclass(frozen=True)
class OrderSettings:
    """The search for a map that only reorders and rescales the sensors."""

    quantiles: PositiveInt = 9
    """How many describe the distribution of a sensor, and of its change."""
    most_starts: PositiveInt = 60
    """Randomly perturbed first assignments."""
    work: PositiveInt = 50_000_000
    """A limit on starts times the cube of the number of sensors."""
    rounds: PositiveInt = 12
    """The most reassignments from each start."""
    kept: PositiveInt = 3
    """The best orders that go on to be refined."""


@dataclass(frozen=True)
class RefinementSettings:
    """Robust least squares on the gaps between the two tasks' moments."""

    stages: Annotated[tuple[tuple[PositiveFloat, PositiveFloat], ...], Field(min_length=1)] = (
        (1e-3, 100.0),
        (1e-4, 20.0),
        (1e-4, 2.0),
    )
    """Each is a floor under the standard errors, and the gap in standard errors beyond which a
    moment counts as an outlier. Loose stages come first, so that a rough start is not trapped."""
    steps: PositiveInt = 15
    """The most Levenberg-Marquardt steps in a stage."""
    tolerance: NonNegativeFloat = 1e-3
    """A stage ends when a step lowers its loss by less than this share."""
    most_numbers: NonNegativeInt = 24 * 24
    """A matrix with more entries is not refined, since each step would take too long."""


@dataclass(frozen=True)
class PredictionSettings:
    """The last refinement, on the errors of a polynomial model of the source's dynamics."""

    most_sensors: NonNegativeInt = 12
    """It is skipped for tasks with more."""
    degree: PositiveInt = 3
    """Of the polynomial, if `most_terms` allows."""
    most_terms: PositiveInt = 100
    """The degree is lowered until the polynomial has no more terms than this."""
    reweightings: PositiveInt = 4
    """Rounds of the robust regression that fits it."""
    rounds: PositiveInt = 10
    """The most Gauss-Newton steps."""
    settled: NonNegativeFloat = 1e-3
    """They end when no entry of the standardised map moves by more than this."""
    precision: PositiveFloat = 1e-4
    """Errors below this share of a sensor's standard deviation are taken for rounding."""
    most_error: PositiveFloat = 2.0
    """The result is kept if the target's errors end within this multiple of the source's own."""


@dataclass(frozen=True)
class CandidateSettings:
    """Which of the fitted maps become starts."""

    most: PositiveInt = 4
    """Starts to offer."""
    near_tie: NonNegativeFloat = 0.15
    """A map is offered if its misfit is within this of the best."""
    same_within: NonNegativeFloat = 0.1
    """Two maps count as one if no sensor differs by more standard deviations than this."""
    tie: NonNegativeFloat = 0.08
    """A map within this of the best misfit comes first if it leaves the actions as they are."""
    tie_share: NonNegativeFloat = 0.4
    """Large misfits are noisier, so `tie` and `near_tie` are at least this share of the best."""
    exact_misfit: NonNegativeFloat = 0.4
    """Where no polynomial model is fitted, a reordering with at most this misfit is exact."""
    unchanged_within: NonNegativeFloat = 0.2
    """Sensors look unchanged if an exact map moves none by more standard deviations than this."""
    unchanged_ratio: PositiveFloat = 2.4
    """With no exact map, they do if their misfit is within this multiple of the best map's, and
    `unchanged_spread` holds."""
    unchanged_spread: PositiveFloat = 2.5
    """No sensor's standard deviation has changed by a larger factor, nor its mean by more
    standard deviations."""


@dataclass(frozen=True)
class DelaySettings:
    """Finding by how many steps the target's sensors or actuators lag."""

    most: NonNegativeInt = 10
    """The longest delay that is looked for."""
    clear_share: PositiveFloat = 0.3
    """An action's first effect is at the least lag with this share of the strongest effect."""


@dataclass(frozen=True)
class ProcrustesSettings:
    """The search for rough maps of sensors and actions together."""

    starts: PositiveInt = 128
    """Random matrices between the actions."""
    work: PositiveInt = 8_000_000
    """A limit on starts times the cube of the number of sensors. Two starts are always made."""
    steps: Annotated[int, Field(ge=2)] = 26
    """From each start. Half as many follow, with the actions only permuted and negated."""
    lags: PositiveInt = 6
    """Steps over which an action's effect is followed."""
    controlling_lags: PositiveInt = 24
    """Past actions that tell the sensors that matter from nuisance sensors."""
    kept: PositiveInt = 6
    """The best maps that pair the actions differently."""


@dataclass(frozen=True)
class LikelihoodSettings:
    """The model loss, which ranks the starts and trains the map. Losses are in nats a sensor."""

    degrees: PositiveFloat = 3.0
    """Of Student's t. Few, so that steps which the model gets wrong count for little."""
    precision: PositiveFloat = 1e-4
    """Errors below this share of a sensor's standard deviation are taken for rounding."""
    first_noise: PositiveFloat = 0.01
    """The sensors' noise before it is learned, in standard deviations."""
    first_mismatch: PositiveFloat = 0.1
    """The same for the model's errors in the target, in standard deviations of a step's change."""
    moments_weight: NonNegativeFloat = 1.0
    """Of the gaps in the means and spreads of random play."""
    termination_weight: NonNegativeFloat = 3.0
    """Of the likelihood of termination, beside that of the next state."""
    first_weight: NonNegativeFloat = 0.7
    """Of the gap in the mean first state."""
    batch: PositiveInt = 128
    """Steps in an update, while starts are ranked."""
    learning_rate: PositiveFloat = 0.02
    """While starts are ranked."""
    trials: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (60, 120, 200)
    """Updates in each round of ranking. The better half of the starts go on."""
    moved_handicap: NonNegativeFloat = 0.03
    """Added to the loss of a start that permutes or negates the actions."""
    mixed_handicap: NonNegativeFloat = 0.1
    """Added to that of one that mixes actuators. The same gain is asked of a map of sensors."""
    unchanged_gain: NonNegativeFloat = 0.5
    """Sensors also look unchanged if the best map gains less than this, and `unchanged_within`."""
    unchanged_within: NonNegativeFloat = 0.5
    """It moves no sensor by more standard deviations than this."""
    doubtful_gain: NonNegativeFloat = 2.0
    """If the best map gains less than this, play without it gets a round first."""
    same_actions_within: NonNegativeFloat = 0.05
    """Behind unchanged sensors, actuators whose gains are this near to 1 count as unchanged."""
    nonlinear_trial: PositiveInt = 300
    """Updates that a nonlinear map gets to prove itself, after each phase."""
    nonlinear_gain: NonNegativeFloat = 0.5
    """It is kept if it lowers the loss by this much."""
    most_stretch: NonNegativeFloat = 0.5
    """With sensors to spare, the most credit that its network gets for stretching volumes."""
    least_noise: NonNegativeFloat = 0.03
    """Sensors with less noise than this, in standard deviations, are not denoised."""
    straying: NonNegativeFloat = 0.2
    """The denoiser sees the agent's states scattered by this many of their standard deviations."""


@dataclass(frozen=True)
class RoundSettings:
    """Play in the target between phases of training. It comes out of `selection_steps`."""

    most: NonNegativeInt = 5
    """Phases of training the map that follow the first."""
    steps: PositiveInt = 600
    """In a round, roughly: episodes are played to their end."""
    least_steps: PositiveInt = 200
    """No round is played with fewer left."""
    horizon: PositiveInt = 1_000
    """Steps after which an episode is cut short."""
    selection_share: Share = 0.2
    """Of `selection_steps`, that are left for selection."""
    later_rate: Share = 0.25
    """The learning rate of the later phases, as a share of the first's."""
    settled: NonNegativeFloat = 0.05
    """Training the map ends once a phase lowers its loss by less than this."""
    least_progress: PositiveFloat = 1.2
    """The factor by which a map must beat no map; and after half of the steps, its own best."""
    good: PositiveFloat = 0.85
    """A round that recovers this share needs neither a nonlinear map nor a correction."""
    solved: PositiveFloat = 0.98
    """Training ends once the latest rounds all recover this share of the source's gain."""
    proving_steps: PositiveInt = 2_000
    """The fewest steps that those rounds must have, and that a settled map must have played."""


@dataclass(frozen=True)
class CorrectionSettings:
    """Rounds of learning a correction of the agent's actions, as changed physics needs."""

    rounds: NonNegativeInt = 14
    """The most. Each tunes the model, learns in it, and plays."""
    steadying_rounds: NonNegativeInt = 3
    """The fewest for a body that falls under noisy sensors, even with no steps left to play."""
    play_noise: NonNegativeFloat = 0.05
    """On Box actions in the target, as a share of half their range."""
    model_updates: PositiveInt = 120
    """In a round; the first has twice as many."""
    model_batch: PositiveInt = 256
    """Steps in such an update."""
    model_rate: PositiveFloat = 1e-3
    """At a round's first update."""
    iterations: PositiveInt = 40
    """Of PPO, in a round."""
    value_iterations: NonNegativeInt = 6
    """In which only the value learns, before the first."""
    rate: PositiveFloat = 8e-4
    """The correction's learning rate. It falls over the second half of the steps."""
    noise: PositiveFloat = 0.5
    """On imagined Box actions, as a share of half their range."""
    noise_fall: Probability = 0.3
    """The share of that noise which is gone by the end."""
    source_share: Probability = 0.5
    """Of the imagined rollouts, that start from the agent's states at home."""
    survival_bonus: NonNegativeFloat = 1.5
    """Added to imagined rewards, in units of their size, where episodes end by failing."""


@dataclass(frozen=True)
class ImaginationSettings:
    """One iteration of PPO in the model of the target."""

    copies: PositiveInt = 256
    """Rollouts at once."""
    horizon: PositiveInt = 32
    """Steps of each."""
    carried_share: Probability = 0.6
    """Of the rollouts that have not ended, that go on into the next iteration."""
    white_noise: NonNegativeFloat = 0.8
    """Added to each prediction, in units of the error that the model expects."""
    drifting_noise: NonNegativeFloat = 0.4
    """The same, for noise that changes slowly."""
    drift_memory: Probability = 0.9
    """Its correlation from one step to the next."""
    pessimism: NonNegativeFloat = 3.0
    """Rewards are lowered by this times the expected error, as in MOPO."""
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.995
    """Of rewards."""
    trace: Probability = 0.95
    """The λ of the returns."""
    epochs: PositiveInt = 2
    """Passes over the rollouts."""
    batches: PositiveInt = 8
    """In a pass."""
    clip: Share = 0.2
    """PPO's bound on the change of an action's probability."""
    loyalty: NonNegativeFloat = 0.02
    """Weight of the distance from the agent's own action."""
    value_rate: PositiveFloat = 2e-3
    """The value's learning rate."""


@dataclass(frozen=True)
class DiagnosisSettings:
    """Putting a map into words."""

    negligible: NonNegativeFloat = 0.12
    """The simplest formula for a sensor is given that errs by no more than this share of its
    standard deviation. It allows for the error of the map itself."""
    new_below: NonNegativeFloat = 0.5
    """A target sensor is new if the source's explain less than this share of its variance."""
    most_phrases: Annotated[int, Field(ge=2)] = 6
    """Further changes are only counted."""


@dataclass(frozen=True)
class VectorSettings(Settings):
    moments: MomentSettings = field(default_factory=MomentSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    order: OrderSettings = field(default_factory=OrderSettings)
    refinement: RefinementSettings = field(default_factory=RefinementSettings)
    prediction: PredictionSettings = field(default_factory=PredictionSettings)
    candidates: CandidateSettings = field(default_factory=CandidateSettings)
    diagnosis: DiagnosisSettings = field(default_factory=DiagnosisSettings)
    delay: DelaySettings = field(default_factory=DelaySettings)
    procrustes: ProcrustesSettings = field(default_factory=ProcrustesSettings)
    likelihood: LikelihoodSettings = field(default_factory=LikelihoodSettings)
    rounds: RoundSettings = field(default_factory=RoundSettings)
    correction: CorrectionSettings = field(default_factory=CorrectionSettings)
    imagination: ImaginationSettings = field(default_factory=ImaginationSettings)
