"""The tunable numbers of the frame method, one dataclass a stage.

Distances between warps are in a frame's coordinates, which run from -1 to 1.
"""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raytransfer.correspondence.learner import Beta, Share
from raytransfer.correspondence.method import Settings

Blurs = Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)]
Spill = Annotated[float, Field(ge=0, le=1 / 3)]


@dataclass(frozen=True)
class ActivitySettings:
    """Measuring where each task's frames change."""

    transitions: PositiveInt = 6_000
    """The most transitions over which the change between frames is averaged."""
    sampled_transitions: PositiveInt = 1_500
    """The most from which each pixel's noise and range of levels are found."""
    blur: Spill = 0.2
    """The share that each pixel first gives to each neighbour, to damp noise."""
    noise_margin: NonNegativeFloat = 3.5
    """Differences from the background within this many standard deviations of noise are zero."""
    range_margin: NonNegativeFloat = 1.2
    """How many such margins are taken off a pixel's range."""
    range_tails: Annotated[
        tuple[Annotated[float, Field(ge=0, lt=0.5)], ...], Field(min_length=1)
    ] = (0.03, 0.045, 0.07)
    """A pixel's range leaves out each of these shares at both ends, and the results are averaged.
    So it shows a paddle, which is often there, but not a ball that passes now and then."""
    level_step: PositiveFloat = 4.0
    """The search for hidden pixels groups them by background level, in steps of this size."""
    hidden_share: Share = 0.02
    """A group is hidden if it should hold over this share of all activity, and shows too little."""
    hidden_ratio: Share = 0.1
    """Too little is under this share of what it should hold."""


@dataclass(frozen=True)
class Level:
    """One resolution of the coarse-to-fine search for an affine warp."""

    side: Annotated[int, Field(ge=2)]
    """The most pixels a side to which the activity maps are shrunk."""
    steps: PositiveInt
    """Adam's steps."""
    rate: PositiveFloat
    """Adam's first learning rate."""
    survivors: PositiveInt
    """How many distinct warps go on."""


@dataclass(frozen=True)
class AlignmentSettings:
    """Searching for the affine warp under which the two tasks' activity maps correlate best."""

    angles: PositiveInt = 16
    """Evenly spaced starting angles. Each is tried mirrored or not, and at two scales."""
    levels: Annotated[tuple[Level, ...], Field(min_length=1)] = (
        Level(14, 40, 0.03, 24),
        Level(28, 50, 0.01, 8),
    )
    """The resolutions, from coarse to fine."""
    last_level: Level = Level(84, 80, 0.004, 4)
    """One more for the `warp` generator, which has no registration to follow."""
    betas: tuple[Beta, Beta] = (0.8, 0.95)
    """Adam's."""
    final_rate_share: Share = 0.05
    """Within a level, the learning rate falls to this share of its first value."""
    blur: Spill = 1 / 6
    """The share that each shrunk pixel gives to each neighbour, to smooth the correlation."""
    same_within: NonNegativeFloat = 0.15
    """Warps are the same if no entry of their matrices differs by more than this."""
    near_tie: NonNegativeFloat = 0.15
    """For the `warp` generator, warps within this of the best correlation are left to selection
    by evaluation. A nearly symmetric scene gives several."""


@dataclass(frozen=True)
class CameraSettings:
    """The Gaussian prior on a camera's parameters, and the steps that fit them."""

    affine_prior: PositiveFloat = 1.0
    """The standard deviation of one step's change in the affine part, which has no prior mean."""
    tilt_prior: PositiveFloat = 0.2
    """The standard deviation of the homography's two perspective terms."""
    lens_prior: PositiveFloat = 0.1
    """That of the radial distortion."""
    lens_centre_prior: PositiveFloat = 0.005
    """That of the two terms which move the lens off centre."""
    polynomial_prior: PositiveFloat = 0.05
    """That of the polynomial's terms of degree 2."""
    polynomial_decay: PositiveFloat = 0.7
    """The factor by which it shrinks with each further degree."""
    damping: Share = 0.65
    """The share of each Gauss-Newton step that is taken. Whole steps overshoot, since differences
    between pixels understate the gradients of sharp images."""


@dataclass(frozen=True)
class RegistrationSettings:
    """Fitting cameras to the activity maps and to the backgrounds' edges."""

    coarse_blurs: Blurs = (0.06, 0.05, 0.05, 0.04, 0.04, 0.03, 0.03, 0.03)
    """The Gaussian blur at each step of every start, as a share of the frame's longer side."""
    fine_blurs: Blurs = (0.02, 0.02, 0.02, 0.015, 0.015, 0.01, 0.01, 0.005, 0.005, 0.0, 0.0)
    """The same for the further steps of the survivors."""
    polynomial_blurs: Blurs = (0.03, 0.03, 0.03)
    """The same for the first steps with the polynomial, which `fine_blurs` follow."""
    start_tilt: NonNegativeFloat = 0.25
    """The perspective term of the tilted starts."""
    start_scale: PositiveFloat = 0.8
    """The scale of the shrunk starts."""
    survivors: PositiveInt = 7
    """How many distinct cameras go on from the coarse steps."""
    most_cameras: PositiveInt = 3
    """How many at most go on to fitting."""
    same_when_coarse: NonNegativeFloat = 0.02
    """After the coarse steps, cameras are the same if their mean distance is within this."""
    same_when_fine: NonNegativeFloat = 0.1
    """The same after the fine steps."""
    near_tie: Annotated[float, Field(gt=1)] = 2.0
    """Only cameras within this factor of the least misfit go on."""
    polynomial_gain: Share = 0.25
    """The share of the misfit that the polynomial must remove to be kept, since it fits chance."""
    pixels_per_sample: PositiveFloat = 30.0
    """Neighbouring errors are correlated, so this many count as one against the camera's prior."""


@dataclass(frozen=True)
class AppearanceSettings:
    """Fitting each pixel's brightness curve. Penalties are relative to the weight of the data."""

    bend_penalty: PositiveFloat = 1e-4
    """The ridge penalty on a curve's departure from a straight line."""
    variety_penalty: PositiveFloat = 3e-4
    """That on differences between the curves of different pixels."""
    mix_penalty: PositiveFloat = 1e-3
    """That on the matrix which mixes colours."""
    background_levels: PositiveInt = 6
    """At how many levels of each task's background a curve may take a shape of its own."""


@dataclass(frozen=True)
class FittingSettings:
    """Fitting the map to the target, by matching tiles of target frames to the source's.

    Numbers of frames are for 84x84 grey ones. Of larger frames, down to a third as many are used.
    """

    trial_rounds: PositiveInt = 2
    """Rounds of matching and refitting for every camera."""
    rounds: PositiveInt = 6
    """Rounds in all for the best, and for its near ties."""
    near_tie: Share = 0.97
    """Fits that explain over this share of what the best does are left to selection by
    evaluation."""
    tiles_a_side: PositiveInt = 7
    """Frames are cut into the square of this many tiles."""
    target_frames: Annotated[int, Field(ge=6)] = 300
    """Target frames to explain."""
    source_frames: Annotated[int, Field(ge=6)] = 2_500
    """Source frames to explain them with."""
    frames_per_sample: PositiveFloat = 100.0
    """A task's frames are correlated, so this many count as one against the camera's prior."""
    chance_gain: NonNegativeFloat = 14.0
    """A match must beat an empty tile by this many variances of the noise, as the best of so many
    does by chance."""
    tolerance_in_noise: NonNegativeFloat = 3.0
    """A pixel counts as background within this many standard deviations of its noise, plus:"""
    tolerance_in_peaks: NonNegativeFloat = 0.15
    """This share of a usual frame's largest difference from the background."""
    scenery_share: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The weight in `resemblance` of the backgrounds' likeness, if the source's is not blank."""


@dataclass(frozen=True)
class InversionSettings:
    """Building the map to the source from the map to the target."""

    paired_frames: Annotated[int, Field(ge=6)] = 250
    """Frames from each source memory on which the inverse brightness curves are fitted."""
    source_frames: Annotated[int, Field(ge=6)] = 6_000
    """Frames from each, to fit the completion of hidden pixels and to match tiles once more."""
    clutter_frames: Annotated[int, Field(ge=6)] = 800
    """Target frames whose clutter is kept for denoising."""
    in_view_from: Share = 0.6
    """A source pixel is in view if the target shows more than this share of it."""
    completion_penalty: PositiveFloat = 1.0
    """The completion's ridge penalty, in squared grey levels."""


@dataclass(frozen=True)
class DenoisingSettings:
    """Training the residual network of a layered map.

    The logged `total` is `adversarial`, plus each weight of `loss` times the logged term of that
    name. `model` has the unit that it has under `training`. The round trip has an exact answer
    here, so its two terms have smaller units, and count for more.
    """

    cycle_scale: PositiveFloat = 30.0
    """The unit of `cycle` is the size of the source's foreground, divided by this."""
    q_scale: PositiveFloat = 30.0
    """The unit of `q` is the standard deviation of the agent's outputs, divided by this."""
    q_unit_states: PositiveInt = 128
    """The agent's states on which that standard deviation is measured."""
    square_from: PositiveFloat = 10.0
    """The cycle error is the absolute error, plus its square over this many grey levels."""
    absolute_ramp_share: Share = 0.5
    """The share of the updates over which the absolute part rises from zero. Early on, it would
    erase small objects along with the noise."""
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    """Adam's, in place of `training.betas`."""
    warm_up: PositiveInt = 20
    """Updates over which the learning rate rises from zero. The weights do not ramp."""
    shift_error: NonNegativeFloat = 0.1
    """The fitted map is inexact, so training shifts it by this standard deviation in pixels."""
    blur_error: NonNegativeFloat = 0.04
    """Likewise for its blur."""
    contrast_error: NonNegativeFloat = 0.08
    """Likewise for its contrast, as a share."""
    comparison_states: PositiveInt = 192
    """The agent's states on whose round trips the start and the trained map are compared."""


@dataclass(frozen=True)
class DiagnosisSettings:
    """The smallest differences between the two tasks that count as changes."""

    frames: Annotated[int, Field(ge=6)] = 150
    """Frames of each task on which contrast and noise are measured."""
    degrees: PositiveFloat = 1.0
    """Of a turn."""
    scale: PositiveFloat = 0.025
    """Of a zoom, as a share. A stretch must be twice this."""
    pixels: PositiveFloat = 1.0
    """Of a shift."""
    bend: PositiveFloat = 0.4
    """Of a lens or a tilt: the root mean square, in pixels, of what no affine warp explains."""
    contrast: PositiveFloat = 0.15
    """Of a change in contrast, as a share. Heavy noise alone can bias the fit by a tenth."""
    unchanged_contrast: PositiveFloat = 0.04
    """The same, when deciding without play whether the target needs a map at all."""
    levels: PositiveFloat = 4.0
    """Of a change in brightness, in grey levels."""
    noise: PositiveFloat = 2.0
    """Of the standard deviation of added noise, in grey levels."""
    area: Share = 0.03
    """Of the share of the view that is hidden, or that has another background."""
    colour: Share = 0.05
    """Of the share of the foreground's variance that only a mix of colours explains."""
    extra_movement: PositiveFloat = 1.0
    """Of how much more moves in the target than the source explains, as a share of the latter."""
    clutter: Share = 0.1
    """Of the share of the target's variance that no source frame explains."""


@dataclass(frozen=True)
class FrameSettings(Settings):
    """The `warp` generator goes from `alignment` straight to `training`."""

    activity: ActivitySettings = field(default_factory=ActivitySettings)
    alignment: AlignmentSettings = field(default_factory=AlignmentSettings)
    camera: CameraSettings = field(default_factory=CameraSettings)
    registration: RegistrationSettings = field(default_factory=RegistrationSettings)
    appearance: AppearanceSettings = field(default_factory=AppearanceSettings)
    fitting: FittingSettings = field(default_factory=FittingSettings)
    inversion: InversionSettings = field(default_factory=InversionSettings)
    denoising: DenoisingSettings = field(default_factory=DenoisingSettings)
    diagnosis: DiagnosisSettings = field(default_factory=DiagnosisSettings)
