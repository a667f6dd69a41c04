"""The SOAP optimiser: Adam in the eigenbases of Shampoo's preconditioners.

On small networks it needs fewer updates than Adam, and it copes with the very unequal curvatures
of a map between sensors.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

BETAS = (0.9, 0.98)
PRECONDITIONER_DECAY = 0.95
Average = Callable[[list[Tensor]], None]


class Soap:
    """`every` is the number of updates between eigendecompositions.

    `average` makes gradients the same on all workers, in place.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], every: int = 30, average: Average | None = None
    ) -> None:
        self._parameters, self._every, self._average = list(parameters), every, average
        self._moments = [_zero_moments(each) for each in self._parameters]
        self._updates = 0

    def descend(self, loss: Tensor, rate: float) -> None:
        """One update. A gradient that is not finite is skipped."""
        gradients = list(torch.autograd.grad(loss, self._parameters, materialize_grads=True))
        if self._average:
            self._average(gradients)
        if not torch.stack(torch._foreach_norm(gradients)).sum().isfinite():
            return
        self._updates += 1
        rate *= (1 - BETAS[1] ** self._updates) ** 0.5 / (1 - BETAS[0] ** self._updates)
        with torch.no_grad():
            for parameter, gradient, moments in zip(
                self._parameters, gradients, self._moments, strict=True
            ):
                parameter.sub_(self._direction(gradient, moments), alpha=rate)

    def state_dict(self) -> dict:
        return {"moments": self._moments, "updates": self._updates}

    def load_state_dict(self, state: dict) -> None:
        self._moments, self._updates = state["moments"], state["updates"]

    def _direction(self, gradient: Tensor, moments: dict[str, Tensor]) -> Tensor:
        is_matrix = gradient.ndim == 2
        if is_matrix:
            self._precondition(gradient, moments)
            gradient = moments["left_basis"].T @ gradient @ moments["right_basis"]
        moments["mean"].lerp_(gradient, 1 - BETAS[0])
        moments["square"].lerp_(gradient * gradient, 1 - BETAS[1])
        direction = moments["mean"] / moments["square"].sqrt().add_(1e-10)
        if is_matrix:
            return moments["left_basis"] @ direction @ moments["right_basis"].T
        return direction

    def _precondition(self, gradient: Tensor, moments: dict[str, Tensor]) -> None:
        if self._updates % 2:
            moments["left"].addmm_(gradient, gradient.T, beta=PRECONDITIONER_DECAY)
            moments["right"].addmm_(gradient.T, gradient, beta=PRECONDITIONER_DECAY)
        if self._updates in (1, 5) or self._updates % self._every == 0:
            left, right = _eigenvectors(moments["left"]), _eigenvectors(moments["right"])
            rows, columns = left.T @ moments["left_basis"], moments["right_basis"].T @ right
            moments["mean"] = rows @ moments["mean"] @ columns
            moments["square"] = rows.square() @ moments["square"] @ columns.square()
            moments["left_basis"], moments["right_basis"] = left, right


def _zero_moments(parameter: Tensor) -> dict[str, Tensor]:
    moments = {name: torch.zeros_like(parameter) for name in ("mean", "square")}
    if parameter.ndim == 2:
        for side, size in zip(("left", "right"), parameter.shape, strict=True):
            moments |= {side: torch.zeros(size, size), f"{side}_basis": torch.eye(size)}
    return moments


def _eigenvectors(matrix: Tensor) -> Tensor:
    # In float32, the solver sometimes fails on a matrix of low rank.
    scaled = matrix.double() / (matrix.trace() + 1e-30) + 1e-7 * torch.eye(len(matrix))
    return torch.linalg.eigh(scaled)[1].float()


def falling(rate: float, done: float) -> float:
    """`rate` until half of the updates are `done`, then falling linearly to zero."""
    return rate * min(1, 2 * (1 - done))
