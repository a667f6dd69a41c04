"""The search for the orthogonal matrix by which two whitened tasks differ."""

import numpy as np

from raytransfer.correspondence.adam import Adam
from raytransfer.correspondence.distinct import distinct
from raytransfer.correspondence.vectors.moments import Moments
from raytransfer.correspondence.vectors.settings import SearchSettings


def search_orthogonal(
    source: Moments,
    errors: Moments,
    target: Moments,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Distinct matrices from the whitened target to the whitened source, the best first.

    `errors` are the standard errors of the source's moments. All starts descend as one batch.
    """
    shape = target.means.shape[1], source.means.shape[1]
    size = max(shape)
    count = min(settings.starts_a_sensor * size, settings.most_starts, settings.work // size**3)
    loss = MomentLoss(source, errors, target)
    matrices = nearest_orthogonal(rng.normal(size=(max(count, 2), *shape)))
    adam = Adam(matrices, betas=(0.8, 0.95))
    for rate in np.linspace(1, 0.02, settings.steps) * settings.learning_rate / size**0.5:
        gradients = loss(matrices)[1]
        tangents = (gradients - matrices @ gradients.mT @ matrices) / 2
        matrices = nearest_orthogonal(matrices + adam.step(tangents, rate))
    ranked = matrices[loss(matrices)[0].argsort()]
    kept = distinct(ranked, lambda a, b: float(np.linalg.norm(a - b, 2)), settings.same_within)
    return kept[: settings.kept]


def nearest_orthogonal(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


class MomentLoss:
    """A sum of the logarithms of squared gaps between the source's moments and the target's.

    With logarithms, a moment that cannot be matched does not spoil the others. A floor inside
    each keeps a moment from being matched more closely than it is known.
    """

    def __init__(self, source: Moments, errors: Moments, target: Moments) -> None:
        self.source, self.target = source, target
        # Dynamics and covariances transform alike. Whitening already matched the first covariance.
        self.wanted, self.found, noise = (
            np.r_[each.dynamics, each.covariances[1:]] for each in (source, target, errors)
        )
        self.matrix_floors = np.sum(noise**2, axis=(1, 2)) + 1e-12
        self.matrix_floors[:2] += 1e-2 * np.sum(source.dynamics**2, axis=(1, 2))
        self.mean_floors = np.sum(errors.means**2, axis=1) + 1e-12
        self.effect_floor = 1e-2 * np.mean(source.effects**2) + 1e-12

    def __call__(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss of each of a batch of orthogonal matrices, and its gradient."""
        terms = self._matrices(matrices), self._means(matrices), self._effects(matrices)
        losses, gradients = (np.sum(each, axis=0) for each in zip(*terms, strict=True))
        return losses, gradients

    def _matrices(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        each = matrices[:, None]
        right, left = self.found @ each, self.found.mT @ each
        gaps = each.mT @ right - self.wanted
        sizes = np.sum(gaps**2, axis=(2, 3)) + self.matrix_floors
        gaps *= 2 / sizes[..., None, None]
        return np.log(sizes).sum(axis=1), (right @ gaps.mT + left @ gaps).sum(axis=1)

    def _means(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A mean has fewer numbers than a matrix, and counts less in proportion."""
        gaps = self.target.means @ matrices - self.source.means
        sizes, weight = np.sum(gaps**2, axis=2) + self.mean_floors, 1 / matrices.shape[2]
        gradients = self.target.means.T @ (2 * gaps / sizes[..., None])
        return weight * np.log(sizes).sum(axis=1), weight * gradients

    def _effects(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions may be renumbered, so each is compared with the other task's nearest."""
        gaps = (self.target.effects @ matrices)[:, :, None] - self.source.effects
        distances = np.sum(gaps**2, axis=3)
        theirs, own = distances.shape[1:]
        weights = np.eye(own)[distances.argmin(axis=2)] / theirs
        weights += np.eye(theirs)[distances.argmin(axis=1)].mT / own
        sizes = np.sum(weights * distances, axis=(1, 2)) + self.effect_floor
        pulls = np.sum(weights[..., None] * gaps, axis=2) * 2 / sizes[:, None, None]
        return np.log(sizes), self.target.effects.T @ pulls
