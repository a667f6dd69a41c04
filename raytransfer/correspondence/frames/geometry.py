"""A warp in words, with the conventions of the `rotate`, `zoom`, `flip` and `shift` variants."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from raytransfer.correspondence.frames.camera import AFFINE, HOMOGRAPHY, WITH_LENS, Camera
from raytransfer.correspondence.frames.images import pixel_grid
from raytransfer.correspondence.frames.settings import DiagnosisSettings

MOST_POINTS = 400


def describe_warp(
    grid: Tensor, source_size: Sequence[int], settings: DiagnosisSettings
) -> list[str]:
    """How the target's view differs from the source's, in the order that would produce it.

    `grid`, (height, width, 2), holds the source point that each target pixel shows.
    """
    size = tuple(grid.shape[:2])
    in_view = grid.abs().amax(dim=-1) <= 1
    if in_view.sum() < WITH_LENS:
        return []
    chosen = np.linspace(0, int(in_view.sum()) - 1, MOST_POINTS).astype(int)
    points, shown = (each[in_view][chosen].double().numpy() for each in (pixel_grid(size), grid))
    source_half, target_half = (np.array(each[::-1]) / 2 for each in (source_size, size))

    def bends(moves: np.ndarray) -> bool:
        left = (moves - _with_ones(points) @ _affine_fit(points, moves)) * source_half
        return math.sqrt(np.square(left).sum(axis=1).mean()) > settings.bend

    camera = _camera_fit(points, shown)
    homography = np.r_[camera[:HOMOGRAPHY], np.zeros(WITH_LENS - HOMOGRAPHY)]
    flat, curved = _apply(homography, points), _apply(camera, points)
    parts = {"tilted": flat, "lens distortion": curved - flat, "warped": shown - curved}
    # The parts may cancel, so they are named only if their sum is not affine.
    bent = [name for name, moves in parts.items() if bends(moves)] if bends(shown) else []

    if bent:
        # The scale then differs from place to place. A lens leaves it alone at the centre.
        affine, tilt = camera[:AFFINE].reshape(2, 3), camera[AFFINE:HOMOGRAPHY]
    else:
        affine, tilt = _affine_fit(points, shown).T, np.zeros(2)
    # Where the source's centre lands in the target, and the warp's derivative there.
    inverse = np.linalg.pinv(affine[:, :2])
    centre = -inverse @ affine[:, 2]
    linear = inverse * (1 + tilt @ centre) / source_half

    phrases = []
    in_pixels, if_resized = target_half[:, None] * linear, source_half[:, None] * linear
    if size != tuple(source_size):
        phrases.append("frames are {}x{}, not {}x{}".format(*size, *source_size))
    # A larger frame may show the same view with finer pixels, or a wider view with the same ones.
    phrases += _describe_linear(min(in_pixels, if_resized, key=_distortion), settings)
    return phrases + _describe_shift(centre * target_half, settings.pixels) + bent


def describe_turn(degrees: float, least: float) -> list[str]:
    """An anticlockwise turn, the short way round. Nothing if it is under `least` degrees."""
    degrees = math.remainder(degrees, 360)
    if abs(degrees) < least:
        return []
    if round(abs(degrees)) == 180:
        return ["turned 180°"]
    return [f"turned {abs(degrees):.0f}° {'anticlockwise' if degrees > 0 else 'clockwise'}"]


def _describe_linear(linear: np.ndarray, settings: DiagnosisSettings) -> list[str]:
    """`linear`, (2, 2), takes a source pixel's (x, y) to the target's."""
    left, scales, right = np.linalg.svd(linear)
    rotation, phrases = left @ right, []
    if np.linalg.det(rotation) < 0:
        # The two mirrors differ by a half turn. Name the one that leaves the smaller turn.
        if rotation[0, 0] < 0:
            rotation, phrases = rotation * [-1, 1], ["mirrored horizontally"]
        else:
            rotation, phrases = rotation * [1, -1], ["mirrored vertically"]
    # y points down, so an anticlockwise turn takes x towards -y.
    phrases += describe_turn(
        math.degrees(math.atan2(-rotation[1, 0], rotation[0, 0])), settings.degrees
    )
    if scales[0] > (1 + 2 * settings.scale) * scales[1]:
        phrases.append(
            f"stretched, with zoom {scales[0]:.2f} one way and {scales[1]:.2f} the other"
        )
    elif abs(scales.mean() - 1) > settings.scale:
        phrases.append(f"zoom {scales.mean():.2f}")
    return phrases


def _describe_shift(pixels: np.ndarray, least: float) -> list[str]:
    if np.hypot(*pixels) < least:
        return []
    directions = ("right" if pixels[0] > 0 else "left", "down" if pixels[1] > 0 else "up")
    moves = [(round(abs(each)), way) for each, way in zip(pixels, directions, strict=True)]
    (count, way), *other = [move for move in moves if move[0]] or moves[:1]
    first = f"moved {count} {'pixel' if count == 1 else 'pixels'} {way}"
    return [" and ".join([first, *(f"{count} {way}" for count, way in other)])]


def _distortion(linear: np.ndarray) -> float:
    """How far a (2, 2) matrix is from keeping lengths."""
    return np.abs(np.linalg.svd(linear, compute_uv=False) - 1).sum()


def _with_ones(points: np.ndarray) -> np.ndarray:
    return np.c_[points, np.ones(len(points))]


def _affine_fit(points: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The (3, 2) matrix that best takes (x, y, 1) to `shown`."""
    return np.linalg.lstsq(_with_ones(points), shown, rcond=None)[0]


def _camera_fit(points: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The parameters of the camera with a centred lens that best takes `points` to `shown`."""

    def padded(free: np.ndarray) -> np.ndarray:
        return np.pad(free, (0, WITH_LENS - len(free)))

    start = np.pad(_affine_fit(points, shown).T.ravel(), (0, HOMOGRAPHY + 1 - AFFINE))
    found = least_squares(lambda free: (_apply(padded(free), points) - shown).ravel(), start)
    return padded(found.x)


def _apply(parameters: np.ndarray, points: np.ndarray) -> np.ndarray:
    return Camera(torch.from_numpy(parameters), ()).at(torch.from_numpy(points)).numpy()
