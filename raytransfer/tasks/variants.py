"""Disguises for a task's frames. A variant maps uint8 (..., height, width) to the same."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, ValidationError, validate_call

from raytransfer.errors import InputError, suggest

Variant = Callable[[np.ndarray], np.ndarray]


@validate_call
def rotate(degrees: FiniteFloat) -> Variant:
    """Turn frames anticlockwise about their centre by this many degrees."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return _resampler(np.array([[cos, -sin], [sin, cos]]))


@validate_call
def zoom(factor: Annotated[float, Field(ge=0.05, le=20)]) -> Variant:
    """Magnify frames about their centre by this factor; below 1 shrinks them."""
    return _resampler(np.eye(2) / factor)


@validate_call
def flip(direction: Literal["horizontal", "vertical"]) -> Variant:
    """Mirror frames: horizontal or vertical."""
    return lambda frames: np.flip(frames, -1 if direction == "horizontal" else -2).copy()


VARIANTS: dict[str, Callable[[Any], Variant]] = {"rotate": rotate, "zoom": zoom, "flip": flip}


def build_variant(entry: dict[str, Any]) -> Variant:
    """The variant that a config entry such as `{rotate: 90}` names."""
    if len(entry) != 1:
        raise InputError(f"give each variant a list entry of its own, not {entry}")
    ((name, argument),) = entry.items()
    if name not in VARIANTS:
        raise InputError(f"unknown variant {name!r}; {suggest(name, VARIANTS)}")
    try:
        return VARIANTS[name](argument)
    except ValidationError as error:
        raise InputError(f"variant {name}: {error.errors()[0]['msg']}, not {argument!r}") from None


def _resampler(to_input: np.ndarray) -> Variant:
    """Bilinear resampling, black outside. `to_input` acts on (x, y) from the centre."""

    def resample(frames: np.ndarray) -> np.ndarray:
        import torch

        height, width = frames.shape[-2:]
        half = np.array([width, height]) / 2
        theta = np.c_[to_input * half / half[:, None], np.zeros(2)]
        planes = torch.tensor(frames).reshape(1, -1, height, width).float()
        grid = torch.affine_grid_generator(
            torch.tensor(theta[None]).float(), planes.shape, align_corners=False
        )
        warped = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
        return warped.round_().byte().numpy().reshape(frames.shape)

    return resample
