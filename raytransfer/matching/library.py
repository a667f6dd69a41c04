"""Source value functions on one basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from raytransfer.errors import InputError
from raytransfer.matching.features import Basis, Waves
from raytransfer.matching.ordering import content_order

if TYPE_CHECKING:
    from raytransfer.matching.lsm import LatentStructureMatcher


@dataclass(frozen=True, eq=False)
class Library:
    weights: np.ndarray
    """float32 (sources, actions, features)."""
    names: np.ndarray
    """What each source is: a task and how it was trained, or a file's row."""
    basis: Basis

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Library:
        weights = np.ascontiguousarray(arrays["weights"].transpose(0, 2, 1))
        basis = Basis(weights.shape[2], Waves(arrays["frequencies"], arrays["phases"]))
        return cls(weights, arrays["names"], basis)

    @classmethod
    def joined(cls, parts: Sequence[Library]) -> Library:
        """All the sources, in an order that depends on their weights alone."""
        if not any(len(part) for part in parts):
            raise InputError("the library of sources is empty")
        rows: dict[str, np.ndarray] = {}
        for part in parts:
            for name, row in zip(part.names.tolist(), part.weights, strict=True):
                if not np.isfinite(row).all():
                    raise InputError(f"source {name} holds NaN or infinity")
                # The same source met twice is kept once; another of the same name is marked.
                while not np.array_equal(rows.setdefault(name, row), row):
                    name += "'"
        names = np.array(sorted(rows))
        weights = np.stack([rows[name] for name in names.tolist()])
        order, _ = content_order(weights.reshape(len(names), -1))
        return cls(weights[order], names[order], parts[0].basis)

    def arrays(self) -> dict[str, Any]:
        """As files hold it: weights by feature and then by action, like a table of values."""
        return {
            "weights": self.weights.transpose(0, 2, 1),
            "names": self.names,
            **self.basis.waves._asdict(),
        }

    @property
    def rows(self) -> np.ndarray:
        return self.weights.reshape(len(self), -1)

    def cosines(self, weights: np.ndarray) -> np.ndarray:
        norms = self._norms * np.linalg.norm(weights)
        return self.rows @ weights.ravel() / np.where(norms > 0, norms, 1)

    def matcher(self, n_components: int, mu: float) -> LatentStructureMatcher:
        return self._fitted.set_params(n_components=n_components, mu=mu)

    @cached_property
    def _fitted(self) -> LatentStructureMatcher:
        # scikit-learn would double the start of a worker that has no use for it.
        from raytransfer.matching.lsm import LatentStructureMatcher

        # Fitting depends on neither parameter.
        return LatentStructureMatcher().fit(self.rows)

    @cached_property
    def _norms(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->i", self.rows, self.rows))
