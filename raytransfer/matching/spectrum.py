"""The low eigenvectors of (1 - mu) A + 2 mu L, the matrix in eq. 7 of Zhou and Yang.

Its rows are the sources, then the targets. The sources' block is diagonal minus low rank, and the
targets only border it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

TIED = 1e-12
ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Joint:
    source_factor: np.ndarray
    target_factor: np.ndarray
    proximity: np.ndarray
    """(sources, targets)."""
    mu: float

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The sources' block is diag(diagonal) - (1 - mu) Z Z'."""
        return 1 - self.mu + 2 * self.mu * self.proximity.sum(axis=1)

    @cached_property
    def border(self) -> np.ndarray:
        return -2 * self.mu * self.proximity

    @cached_property
    def corner(self) -> np.ndarray:
        diagonal = 1 - self.mu + 2 * self.mu * self.proximity.sum(axis=0)
        return np.diag(diagonal) - (1 - self.mu) * self.target_factor @ self.target_factor.T


def dense_embedding(joint: Joint, dimensions: int) -> np.ndarray:
    """Eigenvectors 1 to `dimensions`, counting from 0."""
    factor = joint.source_factor
    block = np.diag(joint.diagonal) - (1 - joint.mu) * factor @ factor.T
    values, vectors = np.linalg.eigh(
        np.block([[block, joint.border], [joint.border.T, joint.corner]])
    )
    # Any basis of a tied eigenspace is as good as another, so its share is spread over all of it.
    ties = np.cumsum(np.diff(values, prepend=values[0]) > TIED)
    wanted = np.isin(np.arange(len(values)), np.arange(1, dimensions + 1))
    shares = (np.bincount(ties, wanted) / np.bincount(ties))[ties]
    return vectors[:, shares > 0] * np.sqrt(shares[shares > 0])


def structured_embedding(joint: Joint, dimensions: int) -> np.ndarray:
    """The same by shift-invert Lanczos, with the shift just under the wanted eigenvalues."""
    block = _near_shift(joint)
    count = len(joint.diagonal)
    while True:
        solved_border = block.solve(joint.border)
        corner = joint.corner - block.shift * np.eye(len(joint.corner))
        complement = corner - joint.border.T @ solved_border
        # By Sylvester's law, how many eigenvalues lie under the shift. Only the lowest may.
        below = int((np.linalg.eigvalsh(complement) < 0).sum())
        if below <= 1:
            break
        block = _ShiftedBlock(joint, -1e-3)
    inverse_complement = np.linalg.inv(complement)

    def solve(vector: np.ndarray) -> np.ndarray:
        sources, targets = vector[:count], vector[count:]
        tail = inverse_complement @ (targets - solved_border.T @ sources)
        return np.r_[block.solve(sources) - solved_border @ tail, tail]

    size = count + len(corner)
    rng = np.random.default_rng(0)
    values, vectors = eigsh(
        LinearOperator((size, size), solve, dtype=np.float64),
        k=dimensions + 1 - below,
        which="LA",
        v0=rng.normal(size=size),
        tol=1e-9,
        rng=rng,
    )
    return vectors[:, np.argsort(-values)[1 - below :]]


class _ShiftedBlock:
    """Solves with the sources' block minus `shift`, by Woodbury's identity.

    Raises LinAlgError unless the shift is under all of that block's eigenvalues.
    """

    def __init__(self, joint: Joint, shift: float) -> None:
        self.shift, self.factor, self.weight = shift, joint.source_factor, 1 - joint.mu
        self.reciprocal = 1 / (joint.diagonal - shift)
        capacitance = np.eye(self.factor.shape[1])
        scales = np.sqrt(self.weight * self.reciprocal)[:, None]
        for start in range(0, len(self.factor), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scaled = self.factor[rows] * scales[rows]
            capacitance -= scaled.T @ scaled
        self.cholesky = np.linalg.cholesky(capacitance)

    def solve_small(self, right: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self.cholesky.T, False), right, check_finite=False)

    def solve(self, right: np.ndarray) -> np.ndarray:
        plain = self.reciprocal * right.T
        correction = self.factor @ self.solve_small((plain @ self.factor).T)
        return (plain + self.weight * self.reciprocal * correction.T).T


def _near_shift(joint: Joint) -> _ShiftedBlock:
    """A shift a little under the lowest eigenvalue of the sources' block.

    By interlacing, that is at most the second eigenvalue of the whole matrix with one target.
    """
    factor, weight = joint.source_factor, 1 - joint.mu
    # A is positive semi-definite, so the block's eigenvalues are all above this.
    floor = joint.diagonal.min() - weight - 1e-6
    block = _ShiftedBlock(joint, floor)
    estimate = joint.diagonal.min()
    if factor.shape[1]:
        capacitance = block.cholesky @ block.cholesky.T
        weakest = linalg.eigh(capacitance, subset_by_index=[0, 0], check_finite=False)[1][:, 0]
        vector = block.reciprocal * (factor @ weakest)
        energy = vector @ (joint.diagonal * vector) - weight * np.square(vector @ factor).sum()
        estimate = min(estimate, energy / (vector @ vector))
    for caution in (0.01, 0.1):
        try:
            return _ShiftedBlock(joint, estimate - caution * (estimate - floor))
        except np.linalg.LinAlgError:
            continue
    return block
