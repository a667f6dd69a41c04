"""The low eigenvectors of (1 - mu) A + 2 mu L, the matrix in eq. 7 of Zhou and Yang.

Its rows are the sources, then the targets. The sources' block is diagonal minus low rank, and the
targets only border it.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import ThreadpoolController

TIED = 1e-12
ROWS_AT_ONCE = 1024
# With a smaller factor, NumPy's and SciPy's thread pools only get in each other's way.
THREADED_FROM = 5_000_000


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
    threads = 1 if joint.source_factor.size < THREADED_FROM else None
    with _thread_pools().limit(limits=threads, user_api="blas"):
        return _lanczos(joint, dimensions)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _lanczos(joint: Joint, dimensions: int) -> np.ndarray:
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
        coupling = _weighted_gram(self.factor, self.weight * self.reciprocal, np.float64)
        self.cholesky = np.linalg.cholesky(np.eye(len(coupling)) - coupling)

    def solve(self, right: np.ndarray) -> np.ndarray:
        plain = self.reciprocal * right.T
        small = linalg.cho_solve((self.cholesky.T, False), (plain @ self.factor).T, False, False)
        return (plain + self.weight * self.reciprocal * (self.factor @ small).T).T


def _weighted_gram(factor: np.ndarray, weights: np.ndarray, dtype: type) -> np.ndarray:
    """Z' diag(weights) Z, in pieces that stay in the cache."""
    gram: np.ndarray = np.zeros((factor.shape[1], factor.shape[1]), dtype)
    scales = np.sqrt(weights)[:, None]
    for start in range(0, len(factor), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        scaled = np.multiply(factor[rows], scales[rows], dtype=dtype)
        gram += scaled.T @ scaled
    return gram


def _near_shift(joint: Joint) -> _ShiftedBlock:
    """A shift a little under the lowest eigenvalue of the sources' block.

    By interlacing, that is at most the second eigenvalue of the whole matrix with one target.
    """
    factor, weight = joint.source_factor, 1 - joint.mu
    # A is positive semi-definite, so the block's eigenvalues are all above this.
    floor = joint.diagonal.min() - weight - 1e-6
    estimate = joint.diagonal.min()
    if rank := factor.shape[1]:
        # A Rayleigh quotient, at a rough guess of the eigenvector: single precision will do.
        reciprocal = 1 / (joint.diagonal - floor)
        coupling = _weighted_gram(factor, reciprocal, np.float32)
        strongest = linalg.eigh(coupling, subset_by_index=[rank - 1] * 2, check_finite=False)[1]
        vector = reciprocal * (factor @ strongest.sum(axis=1, dtype=float))
        if vector.any():
            energy = vector @ (joint.diagonal * vector) - weight * np.square(vector @ factor).sum()
            estimate = min(estimate, energy / (vector @ vector))
    for caution in (0.01, 0.1):
        with suppress(np.linalg.LinAlgError):
            return _ShiftedBlock(joint, estimate - caution * (estimate - floor))
    return _ShiftedBlock(joint, floor)
