"""Activity maps: where a task's frames change under random play, beyond their noise."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raytransfer.correspondence.frames.images import blurred
from raytransfer.correspondence.frames.settings import ActivitySettings
from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory

# A normal distribution's standard deviation, over its median absolute deviation.
MAD_TO_SIGMA = 1.4826
# The channels of an activity map.
CHANGE, RANGE, VISIBLE = range(3)


class PixelStatistics(NamedTuple):
    """Maps of shape (1, channels, height, width)."""

    activity: Tensor
    """CHANGE is the root mean square of the change between frames, and RANGE the range of a
    pixel's levels. VISIBLE is 0 where something still, such as a border, hides the scene."""
    movement: Tensor
    """The mean absolute change. Blur leaves its sum alone, so the sum measures contrast."""
    foreground: Tensor
    """The mean difference from the median frame, whose sign shows whether levels are inverted."""


def activity_maps(
    source: Memory, target: Memory, settings: ActivitySettings
) -> list[PixelStatistics]:
    """The source's, then the target's, from the random play of each."""
    # The source says whether states are stacks. A target that draws new noise over the whole stack
    # at each step would not seem to be one.
    both = [_pixel_statistics(memory, source.stacked, settings) for memory in (source, target)]
    for name, maps in zip(("source", "target"), both, strict=True):
        if not maps.movement.any():
            raise InputError(f"nothing moves in the {name}'s frames, so they cannot be aligned")
    # The source hides nothing: where it is still, the target should be too.
    both[0].activity[0, VISIBLE] = 1
    return both


def _pixel_statistics(memory: Memory, stacked: bool, settings: ActivitySettings) -> PixelStatistics:
    planes = slice(-1, None) if stacked else slice(None)
    background = torch.from_numpy(memory.background[planes])

    def foregrounds(rows: np.ndarray) -> tuple[Tensor, ...]:
        """Before and after these transitions, each (rows, planes, height, width)."""
        frames = (memory.frames[each[rows, planes]] for each in (memory.states, memory.next_states))
        return tuple(blurred(torch.from_numpy(each) - background, settings.blur) for each in frames)

    before, after = foregrounds(spread(len(memory), settings.sampled_transitions))
    # The difference of two frames has twice the variance of the noise.
    threshold = settings.noise_margin * noise_level(after[::3] - before[::3]) / 2**0.5
    levels = np.sort(after.numpy(), axis=0)
    cuts = (np.array(settings.range_tails) * len(levels)).astype(int)
    spans = torch.from_numpy(levels[-1 - cuts] - levels[cuts])
    span = (spans - settings.range_margin * threshold).relu().mean(dim=(0, 1))

    sums, rows = torch.zeros(3, *background.shape[1:]), spread(len(memory), settings.transitions)
    for part in np.array_split(rows, len(rows) // 32 + 1):
        before, after = (each - each.clamp(-threshold, threshold) for each in foregrounds(part))
        change = after - before
        sums += torch.stack([x.sum(dim=(0, 1)) for x in (change.square(), change.abs(), after)])
    squares, movement, foreground = sums / len(rows) / len(background)

    busy = span if span.any() else squares.sqrt()
    hidden = hidden_pixels(background.mean(dim=0), busy, busy.mean().expand_as(busy), settings)
    activity = torch.stack([squares.sqrt(), span, (~hidden).float()])[None]
    return PixelStatistics(activity, movement[None, None], foreground[None, None])


def hidden_pixels(
    background: Tensor, busy: Tensor, expected: Tensor, settings: ActivitySettings
) -> Tensor:
    """A mask of the pixels that a border or a patch covers. All are (height, width).

    Such a cover has one background level, and is far less `busy` than is `expected` there.
    """
    levels = (background / settings.level_step).round().long()
    found, wanted = (levels.flatten().bincount(each.flatten()) for each in (busy, expected))
    matters = wanted > settings.hidden_share * wanted.sum()
    return (matters & (found < settings.hidden_ratio * wanted))[levels]


def noise_level(values: Tensor) -> Tensor:
    """The standard deviation about zero along axis 0, from a median, which ignores objects."""
    sizes = np.sort(values.abs().numpy(), axis=0)
    return MAD_TO_SIGMA * torch.from_numpy(sizes[len(sizes) // 2])


def spread(length: int, most: int) -> np.ndarray:
    """At `most` rows from all over a memory: random ones, since a task may be periodic."""
    return np.sort(np.random.default_rng(0).permutation(length)[:most])
