"""The tunable numbers of the vector method, a dataclass for each stage."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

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
