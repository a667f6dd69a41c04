"""Fitting the map from source to target, by explaining the target's frames with the source's.

Source frames are drawn as the target would show them. Each tile of a target frame is matched to
the nearest drawn tile at the same place. The warp and the appearance are refitted to the matches,
and it all repeats. What no match explains is clutter, such as noise or a distractor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.frames.activity import noise_level, spread
from raytransfer.correspondence.frames.appearance import typical_peak
from raytransfer.correspondence.frames.camera import Evidence
from raytransfer.correspondence.frames.images import blurred
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.frames.registration import Registration, Scenes
from raytransfer.tasks.memory import Memory

# Numbers of frames are given for frames of this many values.
USUAL_SIZE = 84 * 84
# Drawing more frames than this at once only costs memory.
DRAWN_AT_ONCE = 250
# At a third, `blurred` is a box filter. Much below zero, its sharpening rings.
SPILL_RANGE = (-0.1, 0.33)


class Explanation(NamedTuple):
    """Target frames and their matches: foregrounds of shape (n, channels, height, width)."""

    seen: Tensor
    matches: Tensor
    """The source's tiles, warped."""
    predicted: Tensor
    """`matches`, with the target's appearance."""
    misfit: Tensor
    """Around each pixel, the squared error beyond the noise, over the squared prediction."""

    @property
    def explained(self) -> Tensor:
        """The prediction where it fits, and zero where the target shows what the source lacks."""
        return self.predicted.where(self.misfit < 1, 0)

    @property
    def clutter(self) -> Tensor:
        return self.seen - self.explained

    @property
    def clutter_share(self) -> float:
        """The share of the target's variance that is left unexplained."""
        return (self.clutter.square().mean() / (self.seen.var(dim=0).mean() + 1e-9)).item()


def sample_frames(memory: Memory, channels: int, count: int) -> Tensor:
    """`count` frames as bytes, (n, channels, height, width); if large, down to a third as many."""
    share = np.clip(USUAL_SIZE / (channels * memory.frames[0].size), 1 / 3, 1)
    rows = spread(len(memory), int(share * count))
    return torch.from_numpy(memory.frames[memory.next_states[rows, -channels:]])


class Fit:
    """Improves `generator`, which maps the source to the target, in place, from `start`."""

    def __init__(
        self,
        generator: LayeredGenerator,
        scenes: Scenes,
        start: Registration,
        source: Memory,
        target: Memory,
    ) -> None:
        self.generator, self.camera, self.gain = generator, start.camera, start.gain
        self.scenes, self.settings = scenes, scenes.settings.fitting
        self.source_frames = sample_frames(source, generator.channels, self.settings.source_frames)
        self.target_frames = sample_frames(target, generator.channels, self.settings.target_frames)
        self.noise = noise_level(self._seen(self.target_frames))
        """The standard deviation at each target pixel: (channels, height, width)."""
        self.rounds = 0
        generator.grid.copy_(self.camera.grid)
        generator.output.background.copy_(self._background().clone())

    def improve(self) -> None:
        """One round: match tiles, then refit the appearance, the background and the warp."""
        generator, first = self.generator, self.rounds == 0
        seen, matches, predicted, misfit = self.explain(
            self.target_frames, [self.source_frames], first
        )
        weights = (1 - misfit / (2 if first else 1)).relu() ** 4
        # Where the match is empty the misfit is unbounded, yet those pixels show the background.
        is_background = (seen - predicted).abs() <= self._tolerance()
        weights = weights.where(matches.abs() > 0.5, is_background)
        offsets = generator.appearance.fit(
            matches, seen, weights, generator.backgrounds(), self.scenes.settings.appearance
        )
        predicted = generator.appearance(matches)
        if first:
            # Where the two tasks' medians disagree the first matches are wrong, so compare means.
            offsets = seen.mean(dim=0) - self.drawn_moments()[0]
            offsets = offsets.where(offsets.abs() > self._tolerance() / 2, 0)
        generator.output.background += offsets
        self._refine_warp(predicted, seen - offsets - predicted, weights)
        self.rounds += 1

    def drawn_moments(self) -> tuple[Tensor, Tensor]:
        """Each pixel's mean and variance over the source's random play, drawn as the target."""
        frames = self.source_frames[:: len(self.source_frames) // 400 + 1]
        drawn = self.generator.appearance(self._moved(frames))
        return drawn.mean(dim=0), drawn.var(dim=0)

    def explain(
        self, frames: Tensor, sources: Sequence[Tensor], unsigned: bool = False
    ) -> Explanation:
        """Match the tiles of target `frames` to those of any frame in `sources`.

        `unsigned` compares absolute differences from the background. It is for the first round,
        when the appearance is not yet known and may be inverted.
        """
        seen, appearance = self._seen(frames), self.generator.appearance
        wanted, draw = seen, appearance.forward
        if unsigned:
            wanted, draw = (seen.abs() - self.noise).relu(), lambda images: self.gain * images.abs()
        across = self.settings.tiles_a_side
        tiles = _tiles(wanted, across)
        matches = torch.zeros_like(tiles)
        chance = self.settings.chance_gain * _tiles(self.noise[None].square(), across).mean(dim=2)
        gains = chance.repeat(1, len(seen))
        at_once = DRAWN_AT_ONCE * USUAL_SIZE // sources[0][0].numel() + 1
        for part in (part for each in sources for part in each.split(at_once)):
            moved = self._moved(part)
            _take_nearer(tiles, _tiles(draw(moved), across), _tiles(moved, across), matches, gains)
        matches = _untiled(matches, seen.shape, across)
        predicted = draw(matches)
        excess = _around((wanted - predicted).square() - self.noise.square()).relu()
        misfit = excess / (_around(predicted.square()) + 1e-3)
        return Explanation(
            seen, matches, predicted * seen.sign() if unsigned else predicted, misfit
        )

    def _refine_warp(self, predicted: Tensor, errors: Tensor, weights: Tensor) -> None:
        """One Gauss-Newton step for the blur, and one for the camera."""
        generator = self.generator
        curvature = (blurred(predicted, 0.1) - predicted) / 0.1
        change = (weights * curvature * errors).sum() / ((weights * curvature.square()).sum() + 1)
        generator.spill.copy_((generator.spill + change).clamp(*SPILL_RANGE))
        present = weights.where(predicted.abs() > 1, 0)
        variance = (present * errors.square()).sum() / (present.sum() + 1) + 1
        images = (predicted, errors, weights / (self.settings.frames_per_sample * variance))
        moving = Evidence(*(each.flatten(0, 1) for each in images))
        still = self.scenes.background_evidence(self.camera)
        self.camera = self.camera.refined([moving, still], self.scenes.settings.camera)
        generator.grid.copy_(self.camera.grid)

    def _tolerance(self) -> Tensor:
        """How far each pixel may lie from the background and still count as background."""
        settings, peak = self.settings, typical_peak(self._seen(self.target_frames[::4]))
        return settings.tolerance_in_noise * self.noise + settings.tolerance_in_peaks * peak

    def _background(self) -> Tensor:
        return self.generator.output.background[-self.generator.channels :]

    def _seen(self, frames: Tensor) -> Tensor:
        return frames - self._background()

    def _moved(self, frames: Tensor) -> Tensor:
        generator = self.generator
        return generator.moved(frames - generator.input.background[-generator.channels :])


def _take_nearer(
    tiles: Tensor, drawn: Tensor, moved: Tensor, matches: Tensor, gains: Tensor
) -> None:
    """Update `matches` and `gains` wherever a `drawn` tile is the nearest yet to one of `tiles`.

    A match is stored as its `moved` tile. `gains`, (places, images), are how much nearer each match
    is than an empty tile, in squared distance. The rest are (places, images, values).
    """
    energies = drawn.square().sum(dim=2)
    for place, energy in enumerate(energies):
        (busy,) = energy.nonzero(as_tuple=True)
        if len(busy):
            scores = torch.addmm(-energy[busy], tiles[place], drawn[place, busy].T, alpha=2)
            gain, best = scores.max(dim=1)
            (nearer,) = (gain > gains[place]).nonzero(as_tuple=True)
            gains[place, nearer] = gain[nearer]
            matches[place, nearer] = moved[place, busy[best[nearer]]]


def _tiles(images: Tensor, across: int) -> Tensor:
    """Cut each image into `across` squared tiles: (places, images, values)."""
    count, _, height, width = images.shape
    padded = functional.pad(images, (0, -width % across, 0, -height % across))
    split = padded.unflatten(3, (across, -1)).unflatten(2, (across, -1))
    return split.permute(2, 4, 0, 1, 3, 5).reshape(across**2, count, -1)


def _untiled(tiles: Tensor, shape: Sequence[int], across: int) -> Tensor:
    """The inverse of `_tiles`, for images of this `shape`."""
    count, channels, height, width = shape
    sides = [-(-side // across) for side in (height, width)]
    split = tiles.view(across, across, count, channels, *sides)
    whole = split.permute(2, 3, 0, 4, 1, 5).flatten(4, 5).flatten(2, 3)
    return whole[..., :height, :width].contiguous()


def _around(images: Tensor) -> Tensor:
    """A mean over channels and about five pixels each way."""
    return blurred(blurred(images.mean(dim=1, keepdim=True), 1 / 3), 1 / 3)
