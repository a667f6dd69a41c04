"""Layered correspondences between frames, from two memories and nothing else."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from raytransfer.correspondence.frames.completion import Completion
from raytransfer.correspondence.frames.fitting import Explanation, Fit, sample_frames
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.frames.registration import Registration, Scenes
from raytransfer.correspondence.pair import Correspondence
from raytransfer.tasks.memory import Memory

TRIAL_ROUNDS = 2
ROUNDS = 6
# Starts that explain nearly as much as the best can be told apart only by play.
NEAR_TIE = 0.97
SCENERY_SHARE = 0.3
# Numbers of frames: for clutter; and from each source memory, as partners and for the inverse.
CLUTTERED, KNOWN, PAIRED = 800, 6_000, 250
IN_VIEW_FROM = 0.6


class Candidate(NamedTuple):
    pair: Correspondence
    fit: Fit
    explained: float
    """The part of the target's variance that the source's frames account for."""
    resemblance: float


def find_candidates(source: Memory, target: Memory, searching: bool = True) -> list[Candidate]:
    """Roughly fitted, between two random-policy memories: the best, then any near ties."""
    scenes = Scenes(source, target)
    found = [_try(scenes, each, source, target) for each in scenes.register(searching)]
    found.sort(key=lambda each: -each.explained)
    return found[:1] + [x for x in found[1:] if x.explained > NEAR_TIE * found[0].explained]


def complete(candidate: Candidate, sources: list[Memory], target: Memory) -> Tensor:
    """Finish the map to the target, and invert it. Gives the target's clutter."""
    fit = candidate.fit
    while fit.rounds < ROUNDS:
        fit.improve()
    to_target, to_source = fit.generator, cast(LayeredGenerator, candidate.pair.to_source)
    channels = to_target.channels
    hidden = fit.scenes.hidden(fit.camera, fit.gain)
    to_target.appearance.slopes *= ~hidden
    to_source.input.background.copy_(to_target.output.background)
    to_source.grid.copy_(fit.camera.inverse_grid(to_source.size))
    frames = torch.cat([sample_frames(each, channels, PAIRED) for each in sources]).float()
    backgrounds = [each.background[-channels:] for each in (to_source.input, to_source.output)]
    noise = fit.noise * torch.randn(len(frames), *fit.noise.shape)
    inputs = to_source.moved(to_target(frames) + noise - backgrounds[0])
    in_view = to_source.moved((~hidden).float()[None, None])[0, 0] > IN_VIEW_FROM
    weights = in_view.float().expand_as(inputs)
    to_source.appearance.fit(inputs, frames - backgrounds[1], weights, to_source.backgrounds())
    known = [sample_frames(each, channels, KNOWN) for each in sources]
    examples = torch.cat([each[::3] for each in known]) - backgrounds[1]
    cast(Completion, to_source.completion).fit(examples, ~in_view)
    return fit.explain(sample_frames(target, channels, CLUTTERED), known).clutter


def _try(scenes: Scenes, start: Registration, source: Memory, target: Memory) -> Candidate:
    pair = Correspondence.between(source, target, "layered", "fast").eval()
    fit = Fit(cast(LayeredGenerator, pair.to_target), scenes, start, source, target)
    for _ in range(TRIAL_ROUNDS):
        fit.improve()
    explanation = fit.explain(fit.frames, [fit.known])
    left = explanation.clutter.square().mean() / (explanation.seen.var(dim=0).mean() + 1e-9)
    return Candidate(pair, fit, 1 - left.item(), _resemblance(explanation, fit))


def _resemblance(explanation: Explanation, fit: Fit) -> float:
    """From 0 to 1: whether the source's moving things are found, how closely, and its scenery."""
    energy, usual = explanation.explained.square(), fit.usual()[1]
    found = torch.minimum(explanation.explained.var(dim=0), usual).sum() / (usual.sum() + 1e-9)
    closeness = (energy * (1 - explanation.misfit).relu()).sum() / (energy.sum() + 1e-9)
    scenery = fit.scenes.background_correlation(fit.camera) ** 0.5
    share = SCENERY_SHARE * fit.scenes.has_scenery
    return (1 - share) * (found * closeness**2).item() + share * scenery
