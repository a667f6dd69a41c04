"""Fitting cameras to two tasks' activity maps and backgrounds, starting from affine alignments."""

from typing import NamedTuple

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.distinct import distinct
from raytransfer.correspondence.frames.activity import CHANGE, RANGE, activity_maps, hidden_pixels
from raytransfer.correspondence.frames.alignment import correlation, moments, search
from raytransfer.correspondence.frames.camera import Camera, Evidence
from raytransfer.correspondence.frames.images import invert
from raytransfer.correspondence.frames.settings import FrameSettings
from raytransfer.tasks.memory import Memory

DIRECTIONS = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
# Signs of x and y: the two mirror images, and the half turn.
MIRRORS = torch.tensor([[-1.0, 1], [1, -1], [-1, -1]])


class Registration(NamedTuple):
    camera: Camera
    misfit: float
    """How far the correlations of activity and of background edges fall short of 1."""
    gain: float
    """The size of changes in the target, over that in the source."""


class Scenes:
    """Two tasks' activity maps and grey backgrounds, from the random play of each."""

    def __init__(self, source: Memory, target: Memory, settings: FrameSettings) -> None:
        self.settings = settings
        both = activity_maps(source, target, settings.activity)
        self.source, self.target = (maps.activity for maps in both)
        self.source_background, self.target_background = (
            torch.from_numpy(memory.background.mean(axis=0))[None] for memory in (source, target)
        )
        self.has_scenery = bool(self.source_background.std() > 1)

    def register(self, searching: bool = True) -> list[Registration]:
        """Distinct cameras, the best first. Without a search, it starts from the identity."""
        settings = self.settings.registration
        thetas = self._starts() if searching else torch.eye(2, 3)[None]
        starts = [Camera.affine(theta, self.target.shape[2:]) for theta in invert(thetas)]
        tilts = settings.start_tilt * DIRECTIONS
        starts += [camera.tilted(tilt) for camera in (starts[0], *starts[-2:]) for tilt in tilts]

        coarse = [self._fitted(camera, settings.coarse_blurs) for camera in starts]
        coarse = _ranked(coarse, settings.same_when_coarse)[: settings.survivors]
        fine = [self._fitted(each.camera, settings.fine_blurs) for each in coarse]
        fine = _ranked(fine, settings.same_when_fine)
        near = [each for each in fine if each.misfit < settings.near_tie * fine[0].misfit]
        best = [self._with_polynomial_if_better(each) for each in near[: settings.most_cameras]]
        return _ranked(best, settings.same_when_fine)

    def _starts(self) -> Tensor:
        """The warps that the affine search finds, then variations on its best: (n, 2, 3)."""
        alignment, scale = self.settings.alignment, self.settings.registration.start_scale
        thetas, _ = search(self.source, self.target, alignment.levels, alignment)
        linear, centre = thetas[0, :, :2], moments(self.source)[0]
        left, scales, right = torch.linalg.svd(linear)
        # In a nearly symmetric scene the search may have taken a mirror image, and along stripes
        # a wrong stretch. So try its mirror images and its unstretched form, about the same centre.
        linears = torch.cat([linear * MIRRORS[:, None], (left @ right * scales.mean())[None]])
        shifts = thetas[0, :, 2] + linear @ centre - linears @ centre
        anchored = torch.cat([linears, shifts[..., None]], dim=2)
        # Also its rotation alone, about the middle of the frame.
        rotation = left @ right
        centred = torch.stack([rotation, rotation * scale, rotation * scale * MIRRORS[0]])
        return torch.cat([thetas, anchored, functional.pad(centred, (0, 1))])

    def _with_polynomial_if_better(self, plain: Registration) -> Registration:
        settings = self.settings.registration
        blurs = settings.polynomial_blurs + settings.fine_blurs
        bent = self._fitted(plain.camera.with_polynomial(), blurs)
        return bent if bent.misfit < (1 - settings.polynomial_gain) * plain.misfit else plain

    def background_evidence(self, camera: Camera, blur: float = 0) -> Evidence:
        """The backgrounds' edges, such as walls. Those that the source lacks get little weight."""
        predicted, wanted, inside = self._edges(camera, blur)
        predicted = predicted * (predicted * wanted).sum() / (predicted.square().sum() + 1e-6)
        errors, near = wanted - predicted, _smoothed(predicted.square(), 1 + blur)
        variance = (near * errors.square()).sum() / (near.sum() + 1e-6) + 1
        weights = inside / (1 + errors.square() / (variance + 4 * near))
        return Evidence(predicted, errors, weights / (self._pixels_per_sample(blur) * variance))

    def background_correlation(self, camera: Camera) -> float:
        """From 0 to 1: how alike the backgrounds' edges are, whatever their sign."""
        if not self.has_scenery:
            return 0.0
        predicted, wanted, _ = self._edges(camera, 0.7)
        return abs(functional.cosine_similarity(predicted.flatten(), wanted.flatten(), 0).item())

    def hidden(self, camera: Camera, gain: float) -> Tensor:
        """A mask, (height, width), of the target pixels at which something covers the scene."""
        expected = gain * self._busy(self._view(camera))
        background, busy = self.target_background[0], self._busy(self.target)
        return hidden_pixels(background, busy, expected, self.settings.activity)

    def _busy(self, maps: Tensor) -> Tensor:
        """The range of levels if the source has any, since a distractor adds least to that."""
        return maps[0, RANGE if self.source[0, RANGE].any() else CHANGE]

    def _edges(self, camera: Camera, blur: float) -> tuple[Tensor, Tensor, Tensor]:
        """The source's and the target's edges, as differences of Gaussians, and where both show.

        Each is (1, height, width), on the target's grid.
        """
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
        """The source's activity map on the target's grid."""
        return functional.grid_sample(self.source, camera.grid[None], align_corners=False)

    def _fitted(self, camera: Camera, blurs: tuple[float, ...]) -> Registration:
        """Lucas and Kanade's method, with one step at each of `blurs`."""
        for share in blurs:
            blur = share * max(camera.size)
            evidence = self._activity_evidence(camera, blur), self.background_evidence(camera, blur)
            camera = camera.refined(evidence, self.settings.camera)
        warped = self._view(camera)
        busy, seen = self._busy(warped), self._busy(self.target)
        gain = (busy * seen).sum() / (busy.square().sum() + 1e-9)
        alike = correlation(self.target, warped).nan_to_num(-1)
        # A little over 1, so that one perfect correlation does not cancel the other.
        unlike = (1.02 - alike.item()) * (1.02 - self.background_correlation(camera))
        return Registration(camera, unlike**0.5, gain.item())

    def _activity_evidence(self, camera: Camera, blur: float) -> Evidence:
        """The activity maps, with the source's scaled to fit the target's."""
        whole, visible = self._view(camera)[0, :-1], self.target[0, -1:]
        maps = _smoothed(torch.cat([whole, whole * visible, self.target[0, :-1]]), blur)
        whole, predicted, wanted = (maps - maps.mean(dim=(1, 2), keepdim=True)).chunk(3)
        sums = [(predicted * x).sum(dim=(1, 2), keepdim=True) for x in (wanted, predicted)]
        gains = (sums[0] / (sums[1] + 1e-9)).relu()
        errors = wanted - gains * predicted
        variances = errors.square().mean(dim=(1, 2), keepdim=True) + 1e-9
        weights = _smoothed(visible, blur) / (self._pixels_per_sample(blur) * variances)
        return Evidence(gains * whole, errors, weights)

    def _pixels_per_sample(self, blur: float) -> float:
        return self.settings.registration.pixels_per_sample * (1 + blur**2)


def _smoothed(maps: Tensor, blur: float) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(maps.numpy(), blur, axes=(1, 2)))


def _ranked(found: list[Registration], within: float) -> list[Registration]:
    """The best first, without those whose mean distance from a better one is `within` this."""

    def distance(first: Registration, second: Registration) -> float:
        return (first.camera.grid - second.camera.grid).abs().mean().item()

    return distinct(sorted(found, key=lambda each: each.misfit), distance, within)
