"""Variants that change a frame's brightness, or draw on it."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field, NonNegativeInt
from scipy import ndimage

from raytransfer.tasks.variants.parts import Change, Spaces

GreyLevels = Annotated[float, Field(ge=0, le=255)]
Factor = Annotated[float, Field(ge=0.05, le=20)]


def invert(spaces: Spaces, on: bool) -> Change:
    return _toned(spaces, lambda levels: 255 - levels if on else levels)


def contrast(spaces: Spaces, factor: Factor) -> Change:
    return _toned(spaces, lambda levels: 128 + factor * (levels - 128))


def gamma(spaces: Spaces, power: Factor) -> Change:
    return _toned(spaces, lambda levels: 255 * (levels / 255) ** power)


def texture(spaces: Spaces, strength: GreyLevels, seed: NonNegativeInt = 0) -> Change:
    """The background is a frame's commonest level. All else is drawn over the pattern."""
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=spaces.frame), 1.5)
    pattern = (strength * (pattern / (2 * pattern.std())).clip(-1, 1)).astype(np.float32)

    def show(frames: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        levels = np.array([np.bincount(frame[::3, ::3].ravel()).argmax() for frame in frames])
        return _bytes(frames + pattern * (frames == levels[:, None, None]))

    return Change(show)


def overlay(
    spaces: Spaces, lines: Annotated[int, Field(ge=0, le=100)], seed: NonNegativeInt = 0
) -> Change:
    height, width = spaces.frame
    drawing = Image.new("L", (width, height))
    for number, ends in enumerate(np.random.default_rng(seed).random((lines, 2))):
        points = np.c_[ends, [0, 1]] if number % 2 else np.c_[[0, 1], ends]
        ImageDraw.Draw(drawing).line((points * [width, height]).ravel().tolist(), fill=255)
    drawn = np.asarray(drawing)
    return Change(lambda frames, ticks: np.maximum(frames, drawn))


def noise(spaces: Spaces, sigma: GreyLevels) -> Change:
    size = spaces.frame

    def show(frames: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        draws = [np.random.default_rng(tick).standard_normal(size, np.float32) for tick in ticks]
        return _bytes(frames + sigma * np.stack(draws))

    return Change(show)


def distractor(
    spaces: Spaces,
    size: Annotated[int, Field(ge=1)],
    level: Annotated[int, Field(ge=0, le=255)] = 230,
    seed: NonNegativeInt = 0,
) -> Change:
    room = np.array(spaces.frame) - size
    if room.min() < 1:
        raise ValueError("it should be smaller than the frame")
    rng = np.random.default_rng(seed)
    start, velocity = rng.random(2) * 2 * room, rng.uniform(1, 3, 2)

    def show(frames: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        corners = np.abs((start + velocity * ticks[:, None]) % (2 * room) - room).round()
        frames = frames.copy()
        for frame, (top, left) in zip(frames, corners.astype(int), strict=True):
            frame[top : top + size, left : left + size] = level
        return frames

    return Change(show)


def _toned(spaces: Spaces, curve: Callable[[np.ndarray], np.ndarray]) -> Change:
    table, shape = _bytes(curve(np.arange(256.0))), (-1, *spaces.frame)
    return Change(lambda frames, ticks: table.take(frames).reshape(shape))


def _bytes(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels).clip(0, 255).astype(np.uint8)
