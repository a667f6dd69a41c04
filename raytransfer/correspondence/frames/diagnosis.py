"""What a fitted map between frames says has changed, in words."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.frames.activity import noise_level
from raytransfer.correspondence.frames.affine import WarpGenerator
from raytransfer.correspondence.frames.fitting import sample_frames
from raytransfer.correspondence.frames.geometry import describe_warp
from raytransfer.correspondence.frames.images import affine_grid, invert
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.frames.settings import DiagnosisSettings
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.tasks.memory import Memory


@torch.no_grad()
def describe_changes(
    pair: Correspondence, random: RandomPlay, settings: DiagnosisSettings
) -> list[str]:
    """Short phrases on how the target differs from the source. There are none if it does not.

    `pair` is on the CPU. Only the `layered` and `warp` generators can be read.
    """
    to_source, to_target = pair.to_source, pair.to_target
    if not isinstance(to_source, LayeredGenerator | WarpGenerator):
        return []
    channels = 1 if random.source.stacked else len(random.source.background)
    source, target = (
        sample_frames(memory, channels, settings.frames) - _background(memory, channels)
        for memory in (random.source, random.target)
    )

    # `moved` is the source's foreground after the warp alone, and `drawn` after the whole map.
    if isinstance(to_source, LayeredGenerator):
        to_target = cast(LayeredGenerator, to_target)
        grid, source_grid = to_target.grid, to_source.grid
        moved = to_target.moved(source)
        drawn = to_target.appearance(moved)
        uncovered = to_target.appearance.slopes.any(dim=(0, 1))
    else:
        grid = affine_grid(invert(to_source.theta)[None], to_target.size)[0]
        source_grid = affine_grid(to_source.theta[None], to_source.size)[0]
        moved = _resampled(source, grid)
        drawn = moved / to_source.contrast
        uncovered = torch.ones(to_target.size, dtype=torch.bool)
    phrases = describe_warp(grid, to_source.size, settings)

    # Levels are compared only on target pixels that show the source, clear of any border.
    shown = uncovered & (grid.abs().amax(dim=-1) <= 1)
    shown = _nearby_maximum((~shown).float()[None])[0] == 0
    if not shown.any():
        # The fit has failed, so it says nothing about the target.
        return []
    moved, drawn, target = moved[..., shown], drawn[..., shown], target[..., shown]
    contrast, colours_mixed = _contrast(moved, drawn, settings)
    if colours_mixed:
        phrases.append("colours mixed")
    else:
        phrases += _describe_contrast(contrast, settings)
        before = _resampled(_background(random.source, channels)[None], grid)[0]
        after = _background(random.target, channels)
        # Where objects linger, the two medians may differ by chance.
        still = shown.clone()
        still[shown] = drawn.abs().mean(dim=(0, 1)) < settings.levels
        phrases += _describe_background(before, after, still, contrast, settings)
    phrases += _describe_clutter(contrast * source, drawn, target, settings)

    in_view = _resampled(uncovered.float()[None, None], source_grid) > 0.5
    if (hidden := 1 - in_view.float().mean().item()) > settings.area:
        phrases.append(f"{hidden:.0%} of the view is hidden")
    return phrases


def _contrast(moved: Tensor, drawn: Tensor, settings: DiagnosisSettings) -> tuple[float, bool]:
    """The factor from `moved` to `drawn`, both (n, channels, pixels), and whether colours mix."""
    inputs, outputs = (each.movedim(1, -1).flatten(0, 1).double() for each in (moved, drawn))
    gram, cross = (inputs.T @ inputs).numpy(), (inputs.T @ outputs).numpy()
    contrast = cross.trace() / (gram.trace() + 1e-9)
    # The sums of squares that a matrix explains, and that one factor does.
    by_matrix = (cross.T @ np.linalg.pinv(gram, 1e-4) @ cross).trace()
    by_factor = contrast * cross.trace()
    return contrast, by_factor < (1 - settings.colour) * by_matrix


def _describe_contrast(contrast: float, settings: DiagnosisSettings) -> list[str]:
    phrases = ["inverted"] if contrast < 0 else []
    if abs(abs(contrast) - 1) > settings.contrast:
        phrases.append(f"contrast {abs(contrast):.2g}")
    return phrases


def _describe_background(
    before: Tensor, after: Tensor, still: Tensor, contrast: float, settings: DiagnosisSettings
) -> list[str]:
    """Compares two backgrounds on the target's grid, (channels, height, width), where `still`."""
    if not still.any():
        return []
    expected, phrases = contrast * before, []
    offset = (after - expected)[:, still].median(dim=1).values[:, None, None]
    # Any other contrast moves the brightness too, by an amount that means nothing apart from it.
    if abs(contrast - 1) <= settings.contrast:
        change = (after - before)[:, still].median(dim=1).values
        if (change - change.mean()).abs().max() > settings.levels:
            phrases.append("tinted")
        elif abs(mean := change.mean().item()) > settings.levels:
            phrases.append(f"{'brighter' if mean > 0 else 'darker'} by {abs(mean):.0f} grey levels")
    # Next to an edge, the slightest error in the warp makes a large difference.
    steps = _nearby_maximum(expected) + _nearby_maximum(-expected)
    tolerance = (2 * settings.levels + steps / 2)[:, still]

    def matches(predicted: Tensor) -> bool:
        differs = ((after[:, still] - predicted).abs() > tolerance).any(dim=0)
        return differs.float().mean().item() <= settings.area

    if matches((expected + offset)[:, still]):
        return phrases
    powers = torch.linalg.vander(before[:, still].double() / 255, N=3)
    curved = powers @ (powers.pinverse() @ after[:, still, None].double())
    return [*phrases, "brightness curve bent" if matches(curved[..., 0]) else "another background"]


def _describe_clutter(
    source: Tensor, drawn: Tensor, target: Tensor, settings: DiagnosisSettings
) -> list[str]:
    """From foregrounds, (n, ...): the source's at the target's contrast, its map, the target's."""
    phrases, noise = [], _usual_noise(target)
    added = math.sqrt(max(noise**2 - _usual_noise(source) ** 2, 0))
    if added > settings.noise:
        phrases.append(f"noise of about {added:.0f} grey levels")
    noisy = drawn + added * torch.randn(drawn.shape, generator=torch.Generator().manual_seed(0))
    # In a usual frame, the energy of all that stands well clear of the noise.
    explained, seen = (
        functional.softshrink(each, 3 * noise).square().flatten(1).sum(dim=1).median()
        for each in (noisy, target)
    )
    if seen > (1 + settings.extra_movement) * explained:
        phrases.append("moving things that the source lacks")
    return phrases


def _usual_noise(foregrounds: Tensor) -> float:
    """The mean over the middle half of the pixels, which leaves out those where objects linger."""
    levels = noise_level(foregrounds).flatten().sort().values
    return levels[len(levels) // 4 : len(levels) - len(levels) // 4].mean().item()


def _background(memory: Memory, channels: int) -> Tensor:
    return torch.from_numpy(memory.background[-channels:])


def _resampled(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=False)


def _nearby_maximum(images: Tensor) -> Tensor:
    """Over two pixels each way, for (channels, height, width)."""
    return functional.max_pool2d(images, 5, stride=1, padding=2)
