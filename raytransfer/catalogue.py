"""Every part that a config can name. Listing them imports none of them."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from raytransfer.errors import InputError, suggest


class Part(NamedTuple):
    path: str
    """`module:name`, within this package."""
    summary: str


def _parts(module: str, **summaries: str) -> dict[str, Part]:
    return {name: Part(f"{module}:{name}", summary) for name, summary in summaries.items()}


VARIANTS = {
    **_parts(
        "tasks.variants.camera",
        rotate="Turn frames anticlockwise by this many degrees.",
        flip="Mirror frames: horizontal or vertical.",
        zoom="Magnify frames by this factor; below 1 shrinks them.",
        shift="Move frames by [right, down] pixels.",
        lens="Radial distortion: above 0 is a barrel, below 0 a pincushion. Try 0.15.",
        perspective="Tilt the screen, so that its top is further away. Try 0.2.",
    ),
    **_parts(
        "tasks.variants.looks",
        invert="With true, a negative image.",
        contrast="Stretch brightness about mid-grey by this factor.",
        gamma="Raise brightness to this power.",
        texture="Paint a fixed pattern of this many grey levels on the background.",
        overlay="Draw this many fixed white lines over the frames.",
        noise="Add Gaussian noise of this many grey levels to each frame.",
        distractor="Bounce a square of this many pixels around the frames.",
    ),
    **_parts(
        "tasks.variants.sensors",
        permute_sensors="Reorder a vector: a list of places, or a seed.",
        scale_sensors="Multiply a vector by a number, or by one for each sensor.",
        shift_sensors="Add a number to a vector, or one for each sensor.",
        mix_sensors="Multiply a vector by a square matrix, or by one drawn from this seed.",
    ),
    **_parts(
        "tasks.variants.sensor_faults",
        sensor_noise="Add Gaussian noise to a vector: one standard deviation, or one for each.",
        nuisance_sensors="Append this many useless sensors: half white noise, half slow drifts.",
        saturate_sensors="Read x as limit * tanh(x / limit): a limit, or one for each sensor.",
        angle_to_sin_cos="Replace this sensor, or each of a list, by its sine and its cosine.",
        sin_cos_to_angle="Replace the sensors [sine, cosine], or each such pair, by their angle.",
    ),
    **_parts("tasks.variants.delay", delay="Observations arrive this many steps late."),
    **_parts(
        "tasks.variants.controls",
        actions="Rewire Discrete actions: a list of what each new action does, or a seed.",
    ),
    **_parts(
        "tasks.variants.actuators",
        permute_actuators="Reorder Box actions: a list of what each actuator drives, or a seed.",
        scale_actuators="Multiply Box actions, about their middle, by a number or by one for each.",
        mix_actuators="Multiply Box actions by a square matrix, or by one drawn from this seed.",
    ),
    **_parts(
        "tasks.variants.physics",
        physics="Factors for MuJoCo's gravity, mass, friction, armature, damping and motor.",
    ),
}
GENERATORS = {
    "fast": {
        "layered": Part(
            "correspondence.frames.layered:LayeredGenerator",
            "The default: a smooth warp, an appearance map and a residual; linear for vectors.",
        ),
        "warp": Part(
            "correspondence.frames.affine:WarpGenerator",
            "An affine warp, a contrast and a small residual.",
        ),
        "resnet": Part(
            "correspondence.gan.networks:ResNetGenerator",
            "A residual network that starts from random weights. It cannot move things far.",
        ),
        "rotation": Part(
            "correspondence.gan.networks:RotationGenerator",
            "One learned angle, chosen by loss among many starts.",
        ),
        "resnet_rotation": Part(
            "correspondence.gan.networks:ResNetRotationGenerator",
            "The residual network, then the learned angle.",
        ),
    },
    "paper": {
        "resnet": Part("correspondence.gan.paper_networks:PaperResNet", "Six residual blocks."),
        "rotation": Part("correspondence.gan.paper_networks:PaperRotation", "One learned angle."),
        "resnet_rotation": Part(
            "correspondence.gan.paper_networks:PaperResNetRotation", "Nine blocks, then the angle."
        ),
    },
}
# Stored maps name these too, and configs do not.
OTHER_GENERATORS = {
    "identity": Part("correspondence.generators:Identity", "Leaves states as they are."),
    "vector": Part(
        "correspondence.vectors.networks:VectorGenerator", "The start of a map of vectors."
    ),
    "sensors": Part("correspondence.vectors.networks:SensorMap", "A trained map of vectors."),
}
TRANSFER_METHODS = {
    "frames": Part(
        "correspondence.frames.method:FrameMethod", "Align frames, then learn to denoise them."
    ),
    "vectors": Part(
        "correspondence.vectors.method:VectorMethod", "Fit an affine map, then learn a residual."
    ),
    "gan": Part(
        "correspondence.gan.method:GANMethod", "The paper's: learn from the four-term loss alone."
    ),
}
METHODS = {
    **_parts(
        "matching.auto",
        auto="Shortlist by Bellman residual; start from a source that a short probe supports.",
    ),
    **_parts(
        "matching.planning",
        planning="No transfer; `auto`'s learner. It plans on a table's counts, and is optimistic.",
    ),
    **_parts(
        "matching.methods",
        lsm="Advice from the source that latent structure matching picks.",
        cosine="Advice from the source whose weights have the largest cosine with the target's.",
        prq="Policy reuse: each episode's adviser is drawn by a softmax of its gains.",
        bandit="Each episode's adviser is chosen by UCB1.",
        random_source="Advice from a source drawn at random.",
        hindsight="Advice from the source that does best on this very seed: a ceiling.",
        epsilon_greedy="No transfer; explores at random.",
        greedy="No transfer, and no exploration but what starting from zero values gives.",
    ),
}
LISTED = {
    "Variants": VARIANTS,
    "Transfer methods": TRANSFER_METHODS,
    "Generators": GENERATORS["fast"],
    "Matching methods": METHODS,
}


def find(kind: str, name: str, table: dict[str, Part]) -> Any:
    """A part by its name in `table`, or as `module:name` from outside."""
    if name in table:
        return resolve_name(f"raytransfer.{table[name].path}")
    if ":" not in name:
        raise InputError(f"unknown {kind} {name!r}; {suggest(name, table)}")
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {kind} {name}: {error}") from error
