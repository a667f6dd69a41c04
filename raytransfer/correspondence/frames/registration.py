"""From affine alignments of two tasks' activity to cameras, which can also bend."""

from typing import NamedTuple

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.frames.activity import hiding
from raytransfer.correspondence.frames.alignment import (
    Level,
    activity_maps,
    correlation,
    invert,
    moments,
    search,
)
from raytransfer.correspondence.frames.camera import Camera, Evidence
from raytransfer.tasks.memory import Memory

LEVELS = (Level(14, 40, 0.03, 24), Level(28, 50, 0.01, 8))
# Each step's blur, as a share of the frame's side.
COARSE_BLURS = (0.06, 0.05, 0.05, 0.04, 0.04, 0.03, 0.03, 0.03)
FINE_BLURS = (0.02, 0.02, 0.02, 0.015, 0.015, 0.01, 0.01, 0.005, 0.005, 0.0, 0.0)
NEARLY_SAME, SAME = 0.02, 0.1
# Neighbouring errors are alike, so this many pixels weigh as one against the camera's prior.
PIXELS_AS_ONE = 30
# Cameras within this factor of the least misfit go on to the fit of single frames.
NEAR_TIE = 2.0
SURVIVORS, MOST_CAMERAS = 7, 3
TILTS = torch.tensor([[0.25, 0], [-0.25, 0], [0, 0.25], [0, -0.25]])
SHRUNK = 0.8
MIRRORS = torch.tensor([[-1.0, 1], [1, -1], [-1, -1]])
# The polynomial would fit chance, so it must remove this share of what a camera leaves.
CLEAR_GAIN = 0.25


class Registration(NamedTuple):
    camera: Camera
    misfit: float
    """How far the correlations of activity and of background edges fall short of 1."""
    gain: float
    """The size of changes in the target, over that in the source."""


class Scenes:
    """Two tasks' activity and backgrounds, from random play."""

    def __init__(self, source: Memory, target: Memory) -> None:
        self.source, self.target = (maps.activity for maps in activity_maps(source, target))
        self.source_background, self.target_background = (
            torch.from_numpy(memory.background.mean(axis=0))[None] for memory in (source, target)
        )
        self.has_scenery = bool(self.source_background.std() > 1)

    def register(self, searching: bool = True) -> list[Registration]:
        """Distinct cameras, the best first. Without a search, it starts from the identity."""
        thetas = self._starts() if searching else torch.eye(2, 3)[None]
        starts = [Camera.affine(theta, self.target.shape[2:]) for theta in invert(thetas)]
        starts += [camera.tilted(tilt) for camera in (starts[0], *starts[-2:]) for tilt in TILTS]
        found = _distinct([self._bend(camera, COARSE_BLURS) for camera in starts], NEARLY_SAME)
        found = _distinct([self._bend(each.camera, FINE_BLURS) for each in found[:SURVIVORS]], SAME)
        near = [each for each in found if each.misfit < NEAR_TIE * found[0].misfit]
        return _distinct([self._freed_if_better(each) for each in near[:MOST_CAMERAS]], SAME)

    def _starts(self) -> Tensor:
        """The affine search's best, and simpler warps that are like the first of them."""
        thetas, _ = search(self.source, self.target, LEVELS)
        linear, centre = thetas[0, :, :2], moments(self.source)[0]
        left, scales, right = torch.linalg.svd(linear)
        # A nearly symmetric scene hides the right start behind its mirror image, and stripes let
        # a wrong stretch pass.
        linears = torch.cat([linear * MIRRORS[:, None], (left @ right * scales.mean())[None]])
        shifts = thetas[0, :, 2] + linear @ centre - linears @ centre
        anchored = torch.cat([linears, shifts[..., None]], dim=2)
        turns = torch.stack(
            [left @ right, left @ right * SHRUNK, left @ right * SHRUNK * MIRRORS[0]]
        )
        return torch.cat([thetas, anchored, functional.pad(turns, (0, 1))])

    def _freed_if_better(self, plain: Registration) -> Registration:
        free = self._bend(plain.camera.freed(), COARSE_BLURS[-3:] + FINE_BLURS)
        return free if free.misfit < (1 - CLEAR_GAIN) * plain.misfit else plain

    def background_evidence(self, camera: Camera, blur: float = 0) -> Evidence:
        """Edges that stand still, such as walls. Those that the source lacks count for little."""
        predicted, wanted, inside = self._edges(camera, blur)
        predicted = predicted * (predicted * wanted).sum() / (predicted.square().sum() + 1e-6)
        errors, near = wanted - predicted, _smoothed(predicted.square(), 1 + blur)
        variance = (near * errors.square()).sum() / (near.sum() + 1e-6) + 1
        weights = inside / (1 + errors.square() / (variance + 4 * near))
        return Evidence(predicted, errors, weights / (_as_one(blur) * variance))

    def background_correlation(self, camera: Camera) -> float:
        if not self.has_scenery:
            return 0.0
        predicted, wanted, _ = self._edges(camera, 0.7)
        return abs(functional.cosine_similarity(predicted.flatten(), wanted.flatten(), 0).item())

    def hidden(self, camera: Camera, gain: float) -> Tensor:
        """Target pixels that cover what the source has there."""
        expected = gain * self._busy(self._view(camera))
        return hiding(self.target_background[0], self._busy(self.target), expected)

    def _busy(self, maps: Tensor) -> Tensor:
        """The range of levels if the source has any, since a distractor adds least to that."""
        return maps[0, int(self.source[0, 1].any())]

    def _edges(self, camera: Camera, blur: float) -> tuple[Tensor, Tensor, Tensor]:
        moved = functional.grid_sample(
            self.source_background[None], camera.grid[None], "bilinear", "border", False
        )
        # The source's own border is an edge only in a target that has been shrunk or turned.
        inside = (camera.grid.abs().amax(dim=-1) < 0.95).float()[None]
        both = torch.cat([moved[0] * inside, self.target_background * inside, inside])
        fine, coarse = (_smoothed(both, width) for width in (blur, 2 + 2 * blur))
        edges = (fine[:2] / (fine[2] + 1e-6) - coarse[:2] / (coarse[2] + 1e-6)) * inside
        return edges[:1], edges[1:], inside

    def _view(self, camera: Camera) -> Tensor:
        return functional.grid_sample(self.source, camera.grid[None], align_corners=False)

    def _bend(self, camera: Camera, blurs: tuple[float, ...]) -> Registration:
        """Lucas and Kanade's method, from coarse to fine."""
        for share in blurs:
            blur = share * max(camera.size)
            evidence = self._activity_evidence(camera, blur), self.background_evidence(camera, blur)
            camera = camera.refined(evidence)
        covered = self._view(camera)
        busy, seen = self._busy(covered), self._busy(self.target)
        gain = (busy * seen).sum() / (busy.square().sum() + 1e-9)
        alike = correlation(self.target, covered).nan_to_num(-1)
        unlike = (1.02 - alike.item()) * (1.02 - self.background_correlation(camera))
        return Registration(camera, unlike**0.5, gain.item())

    def _activity_evidence(self, camera: Camera, blur: float) -> Evidence:
        whole, visible = self._view(camera)[0, :-1], self.target[0, -1:]
        maps = _smoothed(torch.cat([whole, whole * visible, self.target[0, :-1]]), blur)
        whole, predicted, wanted = (maps - maps.mean(dim=(1, 2), keepdim=True)).chunk(3)
        sums = [(predicted * x).sum(dim=(1, 2), keepdim=True) for x in (wanted, predicted)]
        gains = (sums[0] / (sums[1] + 1e-9)).relu()
        errors = wanted - gains * predicted
        variances = errors.square().mean(dim=(1, 2), keepdim=True) + 1e-9
        weights = _smoothed(visible, blur) / (_as_one(blur) * variances)
        return Evidence(gains * whole, errors, weights)


def _as_one(blur: float) -> float:
    return PIXELS_AS_ONE * (1 + blur**2)


def _smoothed(maps: Tensor, blur: float) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(maps.numpy(), blur, axes=(1, 2)))


def _distinct(found: list[Registration], within: float) -> list[Registration]:
    distinct: list[Registration] = []
    for each in sorted(found, key=lambda each: each.misfit):
        gaps = ((each.camera.grid - other.camera.grid).abs().mean() for other in distinct)
        if all(gap > within for gap in gaps):
            distinct.append(each)
    return distinct
