"""Explaining a target's frames with the source's, which gives a layered correspondence.

The source's frames are drawn as the target would show them. Each tile of a target frame then
takes the nearest drawn tile as its partner, the warp and the appearance are fitted to those
partners, and it all repeats. What no partner explains is clutter, such as noise or a distractor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.frames.activity import blurred, noise_level, spread
from raytransfer.correspondence.frames.appearance import typical_peak
from raytransfer.correspondence.frames.camera import Evidence
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.frames.registration import Registration, Scenes
from raytransfer.tasks.memory import Memory

TILES_A_SIDE = 7
# Numbers of frames: of the target's, of the source's, and of those drawn at once.
FITTED, KNOWN, DRAWN = 300, 2_500, 250
USUAL_SIZE = 84 * 84
# Frames of one game are so alike that this many of them weigh as one, against the warp's prior.
FRAMES_AS_ONE = 100
# The best of so many partners gains about this many variances of the noise by chance.
CHANCE_GAIN = 14


class Explanation(NamedTuple):
    """Target frames and their partners, as differences from the background."""

    seen: Tensor
    partners: Tensor
    """The source's, warped."""
    predicted: Tensor
    misfit: Tensor
    """Around each pixel: squared error beyond the noise, over that of the prediction."""

    @property
    def explained(self) -> Tensor:
        """A partner that fits badly is part of something that the source does not have."""
        return self.predicted * (self.misfit < 1)

    @property
    def clutter(self) -> Tensor:
        return self.seen - self.explained


def sample_frames(memory: Memory, channels: int, count: int) -> Tensor:
    """As bytes, (frames, channels, height, width). Of large ones, down to a third as many."""
    share = np.clip(USUAL_SIZE / (channels * memory.frames[0].size), 1 / 3, 1)
    rows = spread(len(memory), int(share * count))
    return torch.from_numpy(memory.frames[memory.next_states[rows, -channels:]])


class Fit:
    """Improves `generator`, which maps the source to the target, in place."""

    def __init__(
        self,
        generator: LayeredGenerator,
        scenes: Scenes,
        start: Registration,
        source: Memory,
        target: Memory,
    ) -> None:
        self.generator, self.camera, self.gain = generator, start.camera, start.gain
        self.scenes = scenes
        self.known = sample_frames(source, generator.channels, KNOWN)
        self.frames = sample_frames(target, generator.channels, FITTED)
        self.noise = noise_level(self._seen(self.frames))
        self.rounds = 0
        generator.grid.copy_(self.camera.grid)
        generator.output.background.copy_(self._background().clone())

    def improve(self) -> None:
        generator, first = self.generator, self.rounds == 0
        seen, partners, predicted, misfit = self.explain(self.frames, [self.known], first)
        weights = (1 - misfit / (2 if first else 1)).relu() ** 4
        # Where nothing is predicted the misfit has no bound, and the background is still wanted.
        weights = weights.where(partners.abs() > 0.5, (seen - predicted).abs().le(self._slack()))
        offsets = generator.appearance.fit(partners, seen, weights, generator.backgrounds())
        predicted = generator.appearance(partners)
        if first:
            # Partners mislead where the two medians differ, and the two means do not.
            offsets = seen.mean(dim=0) - self.usual()[0]
            offsets = offsets * (offsets.abs() > self._slack() / 2)
        generator.output.background += offsets
        self._refine_warp(predicted, seen - offsets - predicted, weights)
        self.rounds += 1

    def usual(self) -> tuple[Tensor, Tensor]:
        """The mean and variance of the source's random play, as it is drawn."""
        drawn = self.generator.appearance(self._moved(self.known[:: len(self.known) // 400 + 1]))
        return drawn.mean(dim=0), drawn.var(dim=0)

    def explain(
        self, frames: Tensor, known: Sequence[Tensor], by_size: bool = False
    ) -> Explanation:
        """`by_size` is for the start, when only the sizes of differences can be compared."""
        seen, appearance = self._seen(frames), self.generator.appearance
        wanted, draw = seen, appearance.forward
        if by_size:
            wanted, draw = (seen.abs() - self.noise).relu(), lambda images: self.gain * images.abs()
        tiles = _tiles(wanted)
        partners = torch.zeros_like(tiles)
        chance = CHANCE_GAIN * _tiles(self.noise[None].square()).mean(dim=2)
        gains = chance.repeat(1, len(seen))
        at_once = DRAWN * USUAL_SIZE // known[0][0].numel() + 1
        for part in (part for each in known for part in each.split(at_once)):
            moved = self._moved(part)
            _take_nearer(tiles, _tiles(draw(moved)), _tiles(moved), partners, gains)
        partners = _untiled(partners, seen.shape)
        predicted = draw(partners)
        excess = _around((wanted - predicted).square() - self.noise.square()).relu()
        misfit = excess / (_around(predicted.square()) + 1e-3)
        return Explanation(
            seen, partners, predicted * seen.sign() if by_size else predicted, misfit
        )

    def _refine_warp(self, predicted: Tensor, errors: Tensor, weights: Tensor) -> None:
        generator = self.generator
        curvature = (blurred(predicted, 0.1) - predicted) / 0.1
        change = (weights * curvature * errors).sum() / ((weights * curvature.square()).sum() + 1)
        generator.spill.copy_((generator.spill + change).clamp(-0.1, 0.33))
        present = weights * (predicted.abs() > 1)
        variance = (present * errors.square()).sum() / (present.sum() + 1) + 1
        images = (predicted, errors, weights / (FRAMES_AS_ONE * variance))
        moving = Evidence(*(each.flatten(0, 1) for each in images))
        self.camera = self.camera.refined([moving, self.scenes.background_evidence(self.camera)])
        generator.grid.copy_(self.camera.grid)

    def _slack(self) -> Tensor:
        return 3 * self.noise + 0.15 * typical_peak(self._seen(self.frames[::4]))

    def _background(self) -> Tensor:
        return self.generator.output.background[-self.generator.channels :]

    def _seen(self, frames: Tensor) -> Tensor:
        return frames - self._background()

    def _moved(self, frames: Tensor) -> Tensor:
        generator = self.generator
        return generator.moved(frames - generator.input.background[-generator.channels :])


def _take_nearer(
    tiles: Tensor, drawn: Tensor, moved: Tensor, partners: Tensor, gains: Tensor
) -> None:
    """`gains` are how much nearer each tile's partner is than an empty tile."""
    energies = drawn.square().sum(dim=2)
    for place, energy in enumerate(energies):
        (busy,) = energy.nonzero(as_tuple=True)
        if len(busy):
            scores = torch.addmm(-energy[busy], tiles[place], drawn[place, busy].T, alpha=2)
            gain, best = scores.max(dim=1)
            (nearer,) = (gain > gains[place]).nonzero(as_tuple=True)
            gains[place, nearer] = gain[nearer]
            partners[place, nearer] = moved[place, busy[best[nearer]]]


def _tiles(images: Tensor) -> Tensor:
    """(tiles, images, values)."""
    count, _, height, width = images.shape
    padded = functional.pad(images, (0, -width % TILES_A_SIDE, 0, -height % TILES_A_SIDE))
    split = padded.unflatten(3, (TILES_A_SIDE, -1)).unflatten(2, (TILES_A_SIDE, -1))
    return split.permute(2, 4, 0, 1, 3, 5).reshape(TILES_A_SIDE**2, count, -1)


def _untiled(tiles: Tensor, shape: Sequence[int]) -> Tensor:
    count, channels, height, width = shape
    sides = [-(-side // TILES_A_SIDE) for side in (height, width)]
    split = tiles.view(TILES_A_SIDE, TILES_A_SIDE, count, channels, *sides)
    whole = split.permute(2, 3, 0, 4, 1, 5).flatten(4, 5).flatten(2, 3)
    return whole[..., :height, :width].contiguous()


def _around(images: Tensor) -> Tensor:
    """A mean over channels and about five pixels each way."""
    return blurred(blurred(images.mean(dim=1, keepdim=True), 1 / 3), 1 / 3)
