"""Layered correspondences between frames, from the two tasks' memories and nothing else."""

from typing import NamedTuple, cast

import torch

from raytransfer.correspondence.frames.completion import Completion
from raytransfer.correspondence.frames.fitting import Explanation, Fit, sample_frames
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.frames.registration import Registration, Scenes
from raytransfer.correspondence.frames.settings import FrameSettings
from raytransfer.correspondence.pair import Correspondence
from raytransfer.tasks.memory import Memory


class Candidate(NamedTuple):
    """A pair whose map to the target is roughly fitted, and whose map to the source is not."""

    pair: Correspondence
    fit: Fit
    explained: float
    """The share of the target's variance that the source's frames account for."""
    resemblance: float


def find_candidates(
    source: Memory, target: Memory, settings: FrameSettings, searching: bool = True
) -> list[Candidate]:
    """The best candidate between two tasks' random play, then any that nearly tie with it.

    If it is not `searching`, the warp starts from the identity.
    """
    scenes = Scenes(source, target, settings)
    found = [_candidate(scenes, each, source, target) for each in scenes.register(searching)]
    best, *others = sorted(found, key=lambda each: -each.explained)
    least = settings.fitting.near_tie * best.explained
    return [best, *(each for each in others if each.explained > least)]


def complete(
    candidate: Candidate, sources: list[Memory], target: Memory, settings: FrameSettings
) -> Explanation:
    """Finish the candidate's map to the target, and set its map to the source to the inverse.

    Gives the finished map's explanation of `target`'s frames by those of all the `sources`.
    """
    fit, inversion = candidate.fit, settings.inversion
    while fit.rounds < settings.fitting.rounds:
        fit.improve()
    to_target, to_source = fit.generator, cast(LayeredGenerator, candidate.pair.to_source)
    channels = to_target.channels
    hidden = fit.scenes.hidden(fit.camera, fit.gain)
    to_target.appearance.slopes.masked_fill_(hidden, 0)
    to_source.input.background.copy_(to_target.output.background)
    to_source.grid.copy_(fit.camera.inverse_grid(to_source.size))

    # The inverse curves are a regression from source frames, drawn with noise, to themselves.
    paired = [sample_frames(each, channels, inversion.paired_frames) for each in sources]
    frames = torch.cat(paired).float()
    target_background = to_source.input.background[-channels:]
    source_background = to_source.output.background[-channels:]
    noise = fit.noise * torch.randn(len(frames), *fit.noise.shape)
    inputs = to_source.moved(to_target(frames) + noise - target_background)
    in_view = to_source.moved((~hidden).float()[None, None])[0, 0] > inversion.in_view_from
    weights = in_view.float().expand_as(inputs)
    to_source.appearance.fit(
        inputs, frames - source_background, weights, to_source.backgrounds(), settings.appearance
    )

    known = [sample_frames(each, channels, inversion.source_frames) for each in sources]
    examples = torch.cat([each[::3] for each in known]) - source_background
    cast(Completion, to_source.completion).fit(examples, ~in_view, inversion.completion_penalty)
    return fit.explain(sample_frames(target, channels, inversion.clutter_frames), known)


def _candidate(scenes: Scenes, start: Registration, source: Memory, target: Memory) -> Candidate:
    pair = Correspondence.between(source, target, "layered", "fast").eval()
    fit = Fit(cast(LayeredGenerator, pair.to_target), scenes, start, source, target)
    for _ in range(fit.settings.trial_rounds):
        fit.improve()
    explanation = fit.explain(fit.target_frames, [fit.source_frames])
    return Candidate(pair, fit, 1 - explanation.clutter_share, _resemblance(explanation, fit))


def _resemblance(explanation: Explanation, fit: Fit) -> float:
    """From 0 to 1: how much of the source's movement is found, how closely, and its scenery."""
    energy, expected = explanation.explained.square(), fit.drawn_moments()[1]
    found = torch.minimum(explanation.explained.var(dim=0), expected).sum() / (
        expected.sum() + 1e-9
    )
    closeness = (energy * (1 - explanation.misfit).relu()).sum() / (energy.sum() + 1e-9)
    scenery = fit.scenes.background_correlation(fit.camera) ** 0.5
    share = fit.settings.scenery_share if fit.scenes.has_scenery else 0.0
    return (1 - share) * (found * closeness**2).item() + share * scenery
