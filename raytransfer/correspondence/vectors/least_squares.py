"""Robust nonlinear least squares, for small problems whose residuals can be had in batches."""

from collections.abc import Callable

import numpy as np

Residuals = Callable[[np.ndarray], np.ndarray]
"""From (batch, parameters) to (batch, residuals)."""


def cauchy_loss(residuals: np.ndarray) -> float:
    """Like the mean square up to about 1, and logarithmic beyond."""
    return float(np.log1p(residuals**2).mean())


def minimise(
    residuals: Residuals, start: np.ndarray, robust: int, steps: int, tolerance: float
) -> np.ndarray:
    """The parameters of least loss near `start`, by Levenberg and Marquardt's method.

    The first `robust` residuals have the Cauchy loss, and any others the squared loss. It stops
    after `steps`, or when a step gains less than the share `tolerance` of the loss.
    """

    def loss(gaps: np.ndarray) -> float:
        return robust * cauchy_loss(gaps[:robust]) + gaps[robust:] @ gaps[robust:]

    best, damping, nudge = start, 1e-4, 1e-7
    nudges = nudge * np.eye(len(start) + 1, len(start), k=-1)
    for _ in range(steps):
        nearby = residuals(best + nudges)
        gaps, slopes = nearby[0], (nearby[1:] - nearby[0]) / nudge
        weights = np.r_[1 / (1 + gaps[:robust] ** 2), np.ones(len(gaps) - robust)]
        scaled, before = slopes * np.sqrt(weights), loss(gaps)
        curvature, gradient = scaled @ scaled.T, slopes @ (weights * gaps)
        while True:
            damped = curvature + np.diag(damping * curvature.diagonal() + 1e-9)
            moved = best - np.linalg.solve(damped, gradient)
            if (gain := before - loss(residuals(moved[None])[0])) > 0:
                break
            if (damping := damping * 10) > 1e4:
                return best
        best, damping = moved, max(damping / 10, 1e-14)
        if gain < tolerance * before and damping < 1e-6:
            break
    return best
