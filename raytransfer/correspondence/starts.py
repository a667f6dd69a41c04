"""Where a correspondence starts, for each kind of generator and observation."""

from dataclasses import asdict
from typing import Any, NamedTuple, cast

from torch import Tensor

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.actions.effects import match_actions
from raytransfer.correspondence.frames.alignment import IDENTITY, align
from raytransfer.correspondence.frames.layered_start import complete, find_candidates
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.vectors.affine_fit import AffineFit
from raytransfer.correspondence.vectors.alignment import align_vectors
from raytransfer.correspondence.vectors.networks import VectorGenerator
from raytransfer.tasks.memory import Memory


class Start(NamedTuple):
    pair: Correspondence
    results: dict[str, Any]
    """For the run's summary."""
    clutter: Tensor | None = None


class Memories(NamedTuple):
    source: Memory
    """Random play, as the target's is."""
    expert: Memory
    target: Memory
    actions: tuple[int, int]
    """How many the source has, and the target."""


def find_starts(memories: Memories, settings: CorrespondenceConfig) -> list[Start]:
    """The best start, then any that only play can tell from it."""
    source, expert, target, actions = memories
    if settings.generator == "warp":
        return [
            Start(
                Correspondence.starting_at(each, source, target),
                {"alignment": asdict(each) | {"theta": each.theta.tolist()}},
            )
            for each in (align(source, target) if settings.align else [IDENTITY])
        ]
    if settings.generator != "layered":
        return [
            Start(Correspondence.between(source, target, settings.generator, settings.size), {})
        ]
    if source.pixels:
        starts = [
            Start(
                each.pair,
                {"resemblance": each.resemblance},
                complete(each, [source, expert], target),
            )
            for each in find_candidates(source, target, settings.align)
        ]
    else:
        starts = [
            _from_affine(fit, source, target) for fit in align_vectors(source, target, actions)
        ]
    for start in starts:
        start.pair.wiring = match_actions(source, target, start.pair.to_source, actions).wiring
    return starts


def resemblance(source: Memory, target: Memory, actions: tuple[int, int]) -> float:
    """From 0 to 1, how like the source's random play the target's can be made. Trains nothing."""
    if source.pixels:
        return find_candidates(source, target)[0].resemblance
    return align_vectors(source, target, actions)[0].resemblance


def _from_affine(fit: AffineFit, source: Memory, target: Memory) -> Start:
    pair = Correspondence.between(source, target, "layered", "fast").eval()
    inverse = fit.matrix.pinverse()
    cast(VectorGenerator, pair.to_source).start_at(fit.matrix, fit.offset)
    cast(VectorGenerator, pair.to_target).start_at(inverse, -fit.offset @ inverse)
    return Start(pair, {"resemblance": fit.resemblance})
