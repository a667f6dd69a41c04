"""Variants that move pixels. Frames are resampled bilinearly, and are black outside."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, FiniteFloat

from raytransfer.tasks.variants.parts import Change, Spaces


def rotate(spaces: Spaces, degrees: FiniteFloat) -> Change:
    return _resampled(spaces, lambda points: points * np.exp(1j * np.radians(degrees)))


def flip(spaces: Spaces, direction: Literal["horizontal", "vertical"]) -> Change:
    sign = -1 if direction == "horizontal" else 1
    return _resampled(spaces, lambda points: sign * points.conj())


def zoom(spaces: Spaces, factor: Annotated[float, Field(ge=0.05, le=20)]) -> Change:
    return _resampled(spaces, lambda points: points / factor)


def shift(spaces: Spaces, pixels: tuple[FiniteFloat, FiniteFloat]) -> Change:
    return _resampled(spaces, lambda points: points - complex(*pixels))


def lens(spaces: Spaces, strength: Annotated[float, Field(ge=-0.15, le=1)]) -> Change:
    radius = max(spaces.frame) / 2
    return _resampled(spaces, lambda points: points * (1 + strength * abs(points / radius) ** 2))


def perspective(spaces: Spaces, tilt: Annotated[float, Field(ge=-0.6, le=0.6)]) -> Change:
    """The near edge keeps its width, so that nothing is cropped."""
    half = spaces.frame[0] / 2
    return _resampled(spaces, lambda p: p * (1 + abs(tilt)) / (1 + tilt * p.imag / half))


def _resampled(spaces: Spaces, looks_at: Callable[[np.ndarray], np.ndarray]) -> Change:
    """`looks_at` gives the point that each pixel shows, as x + iy from the centre."""
    height, width = spaces.frame
    across, down = (np.arange(side) - (side - 1) / 2 for side in (width, height))
    points = looks_at(across + 1j * down[:, None])
    grid = torch.tensor(np.stack([points.real / width, points.imag / height], -1)[None] * 2).float()

    def show(frames: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        planes = torch.tensor(frames).float()[None]
        moved = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
        return moved[0].round_().byte().numpy()

    return Change(show)
