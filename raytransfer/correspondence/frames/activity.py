"""Where things happen in a task's frames, seen through noise."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.tasks.memory import Memory

MOST_ROWS = 6_000
SAMPLED_ROWS = 1_500
NOISE_MARGIN = 3.5
# Above what passes through now and then, and below what has a place of its own.
OCCUPIED_SHARES = (0.03, 0.045, 0.07)
MAD_TO_SIGMA = 1.4826
LEVEL_STEP = 4
HIDING_SHARE = 0.02
HIDING_RATE = 0.1


class PixelStatistics(NamedTuple):
    """Maps of shape (1, maps, height, width)."""

    activity: Tensor
    """The root mean square of the change between frames, the range of a pixel's levels, and 1
    where anything can be seen."""
    movement: Tensor
    """Mean absolute change, whose sum survives blurring."""
    foreground: Tensor
    """Mean difference from the median frame, whose sign shows inversion."""


def pixel_statistics(memory: Memory, stacked: bool) -> PixelStatistics:
    """`stacked` is the source's: noise that is drawn anew for each stack hides a target's."""
    planes = slice(-1, None) if stacked else slice(None)
    background = torch.from_numpy(memory.background[planes])

    def foregrounds(rows: np.ndarray) -> tuple[Tensor, ...]:
        return tuple(
            blurred(torch.from_numpy(memory.frames[indices[rows, planes]]) - background, 0.2)
            for indices in (memory.states, memory.next_states)
        )

    before, after = foregrounds(spread(len(memory), SAMPLED_ROWS))
    threshold = NOISE_MARGIN * noise_level(after[::3] - before[::3]) / 2**0.5
    levels = np.sort(after.numpy(), axis=0)
    cuts = (np.array(OCCUPIED_SHARES) * len(levels)).astype(int)
    spans = torch.from_numpy(levels[-1 - cuts] - levels[cuts])
    span = (spans - 1.2 * threshold).relu().mean(dim=(0, 1))
    sums, rows = torch.zeros(3, *background.shape[1:]), spread(len(memory), MOST_ROWS)
    for part in np.array_split(rows, len(rows) // 32 + 1):
        before, after = (each - each.clamp(-threshold, threshold) for each in foregrounds(part))
        change = after - before
        sums += torch.stack([x.sum(dim=(0, 1)) for x in (change.square(), change.abs(), after)])
    squares, movement, foreground = sums / len(rows) / len(background)
    busy = span if span.any() else squares.sqrt()
    hidden = hiding(background.mean(dim=0), busy, busy.mean().expand_as(busy))
    activity = torch.stack([squares.sqrt(), span, 1 - hidden.float()])[None]
    return PixelStatistics(activity, movement[None, None], foreground[None, None])


def hiding(background: Tensor, busy: Tensor, expected: Tensor) -> Tensor:
    """Pixels at a level, such as a border's, at which far less happens than is `expected`."""
    levels = (background / LEVEL_STEP).round().long()
    found, wanted = (levels.flatten().bincount(each.flatten()) for each in (busy, expected))
    return ((wanted > HIDING_SHARE * wanted.sum()) & (found < HIDING_RATE * wanted))[levels]


def noise_level(values: Tensor) -> Tensor:
    """Each pixel's standard deviation about zero, unmoved by whatever passes through."""
    sizes = np.sort(values.abs().numpy(), axis=0)
    return MAD_TO_SIGMA * torch.from_numpy(sizes[len(sizes) // 2])


def spread(length: int, most: int) -> np.ndarray:
    """Rows from all over a memory. They are drawn, since even steps may fall in with a rhythm."""
    return np.sort(np.random.default_rng(0).permutation(length)[:most])


def blurred(images: Tensor, spill: float | Tensor) -> Tensor:
    """Each pixel gives `spill` to its neighbour on either side, across and then down."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    images = padded[..., 1:-1].lerp((padded[..., :-2] + padded[..., 2:]).mul_(0.5), 2 * spill)
    return images[..., 1:-1, :].lerp(
        (images[..., :-2, :] + images[..., 2:, :]).mul_(0.5), 2 * spill
    )
