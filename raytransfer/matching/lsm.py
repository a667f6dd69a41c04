"""Latent structure matching (Zhou and Yang, Algorithm 1), as a scikit-learn estimator."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from raytransfer.matching.ordering import content_order
from raytransfer.matching.spectrum import Joint, dense_embedding, structured_embedding

DENSE_UP_TO = 300
MOST_DENSE = 20_000
MOST_JOINT_TARGETS = 2_000


class Embedding(NamedTuple):
    sources: np.ndarray
    """(sources, dimensions), in the library's order."""
    targets: np.ndarray


class LatentStructureMatcher(BaseEstimator):
    """Ranks source value functions by their distance from a target's, in a shared embedding.

    Parameters
    ----------
    n_components : the embedding's dimension, d.
    mu : the weight of alignment against reconstruction in eq. 3, from 0 to 1.
    solver : "dense", "structured" (diagonal plus low rank), or "auto" to choose by size.

    Attributes
    ----------
    order_ : the sources in the order of their contents, which is how ties are broken.
    sources_ : the sources in that order.
    factor_ : Z, where I - Z Z' is (I - B)'(I - B) for Appendix A's coefficients B.
    """

    def __init__(self, n_components: int = 2, mu: float = 0.8, solver: str = "auto") -> None:
        self.n_components, self.mu, self.solver = n_components, mu, solver

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """`X` is (sources, features): a flattened value function in each row."""
        if not (isinstance(self.n_components, int | np.integer) and self.n_components >= 1):
            raise ValueError(f"n_components must be a positive integer, not {self.n_components!r}")
        if not 0 <= self.mu <= 1:
            raise ValueError(f"mu must be from 0 to 1, not {self.mu!r}")
        if self.solver not in ("auto", "dense", "structured"):
            raise ValueError(f"solver must be auto, dense or structured, not {self.solver!r}")
        if isinstance(X, np.ndarray | list | tuple) and np.shape(X[:1])[0] == 0:
            raise ValueError("the library of sources is empty")
        sources = validate_data(self, X, dtype=np.float64, order="C")
        self.order_, self._group_starts = content_order(sources)
        self.sources_ = sources[self.order_]
        self._norms = np.sqrt(np.einsum("ij,ij->i", self.sources_, self.sources_))
        self.factor_ = reconstruction_factor(self.sources_)
        return self

    def embed(self, targets: ArrayLike) -> Embedding:
        """Align all `targets` with the sources at once, as in eq. 3.

        Where eigenvalues tie at the cut, all of the tied dimensions are kept, scaled down evenly.
        """
        coordinates = self._coordinates(self._checked(targets))
        count = len(self.sources_)
        return Embedding(coordinates[:count][np.argsort(self.order_)], coordinates[count:])

    def distances(self, targets: ArrayLike, jointly: bool = False) -> np.ndarray:
        """(targets, sources). Each target is aligned on its own, unless `jointly`.

        A target of zeros says nothing, and is at distance 0 from every source.
        """
        checked = self._checked(targets)
        count = len(self.sources_)
        distances = np.zeros((len(checked), count))
        informative = np.flatnonzero(checked.any(axis=1))
        for rows in [informative] if jointly and len(informative) else informative[:, None]:
            coordinates = self._coordinates(checked[rows])
            for row, target in zip(rows, coordinates[count:], strict=True):
                squares = np.square(coordinates[:count] - target).sum(axis=1)
                distances[row, self.order_] = np.sqrt(self._shared_by_duplicates(squares))
        return distances

    def predict(self, targets: ArrayLike) -> np.ndarray:
        """The index of each target's nearest source."""
        distances = self.distances(targets)
        return self.order_[distances[:, self.order_].argmin(axis=1)]

    def _checked(self, targets: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, targets, dtype=np.float64, reset=False)

    def _coordinates(self, targets: np.ndarray) -> np.ndarray:
        if len(targets) > MOST_JOINT_TARGETS:
            raise ValueError(f"at most {MOST_JOINT_TARGETS:,} targets can be aligned jointly")
        norms = np.outer(self._norms, np.linalg.norm(targets, axis=1))
        cosines = self.sources_ @ targets.T / np.where(norms > 0, norms, 1)
        joint = Joint(self.factor_, reconstruction_factor(targets), (1 + cosines) / 2, self.mu)
        # Lanczos needs room, and gains nothing unless the sources outnumber the factor's rank.
        count, rank = self.factor_.shape
        roomy = count > 4 * self.n_components + 20
        large = count > max(DENSE_UP_TO, 1.2 * rank)
        if roomy and (self.solver == "structured" or (self.solver == "auto" and large)):
            return structured_embedding(joint, self.n_components)
        if count > MOST_DENSE:
            raise ValueError(
                f"the dense solver takes at most {MOST_DENSE:,} sources, not {count:,}"
            )
        return dense_embedding(joint, self.n_components)

    def _shared_by_duplicates(self, values: np.ndarray) -> np.ndarray:
        sizes = np.diff(self._group_starts, append=len(values))
        return np.repeat(np.add.reduceat(values, self._group_starts) / sizes, sizes)


def reconstruction_factor(rows: np.ndarray) -> np.ndarray:
    """Z = V sqrt(1 - k^-4), over the singular values k above 1.

    Appendix A's coefficients are B = V (1 - k^-2) V', so (I - B)'(I - B) = I - Z Z'.
    """
    if len(rows) <= rows.shape[1]:
        squares, vectors = np.linalg.eigh(rows @ rows.T)
        kept = squares > max(1, 1e-15 * squares[-1])
        return vectors[:, kept] * np.sqrt(1 - squares[kept] ** -2)
    squares, directions = np.linalg.eigh(rows.T @ rows)
    kept = squares > max(1, 1e-15 * squares[-1])
    return rows @ (directions[:, kept] * np.sqrt((1 - squares[kept] ** -2) / squares[kept]))
