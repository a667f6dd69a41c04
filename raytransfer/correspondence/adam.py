"""Adam for NumPy arrays. Torch's optimisers import its compiler, which takes longer than a fit."""

import numpy as np


class Adam:
    """Kingma and Ba's update, for one array of the shape and type of `like`."""

    def __init__(self, like: np.ndarray, betas: tuple[float, float]) -> None:
        self.betas, self.count = betas, 0
        self.mean, self.mean_square = np.zeros_like(like), np.zeros_like(like)

    def step(self, gradient: np.ndarray, learning_rate: float) -> np.ndarray:
        """The change to add to the array."""
        first, second = self.betas
        self.count += 1
        self.mean += (1 - first) * (gradient - self.mean)
        self.mean_square += (1 - second) * (gradient * gradient - self.mean_square)
        size = np.sqrt(self.mean_square / (1 - second**self.count)) + 1e-8
        return -learning_rate / (1 - first**self.count) * self.mean / size
