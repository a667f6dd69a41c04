"""A match's policy as a torch module, which torch.export and ONNX can export."""

import math

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from raytransfer.errors import InputError
from raytransfer.matching.features import AMPLITUDE, Basis
from raytransfer.tasks.spaces import leaves
from raytransfer.tasks.worlds import discrete_sizes


class LinearPolicy(nn.Module):
    """From raw observations to `(actions, values)`: int64 (batch,) and float32 (batch, actions).

    It takes one batched tensor for each leaf of a Tuple or Dict space, in order.

    Parameters
    ----------
    weights : (actions, features), on `basis`.
    basis : a table, or RBF features of the flattened observation.
    space : the observation space.
    first_action : the action that the first row of `weights` stands for.
    """

    weights: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, weights: np.ndarray, basis: Basis, space: Space, first_action: int) -> None:
        super().__init__()
        self.leaves = nn.ModuleList(map(_encoder, leaves(space)))
        self.sizes = discrete_sizes(space) if basis.tabular else []
        self.first_action = first_action
        self.register_buffer("weights", torch.tensor(weights.T))
        self.register_buffer("frequencies", torch.tensor(basis.waves.frequencies))
        self.register_buffer("phases", torch.tensor(basis.waves.phases))

    def forward(self, *observations: Tensor) -> tuple[Tensor, Tensor]:
        pairs = list(zip(self.leaves, observations, strict=True))
        if self.sizes:
            places = torch.cat([leaf.places(batch) for leaf, batch in pairs], dim=1)  # type: ignore[operator]
            row = places[:, 0]
            for axis, size in enumerate(self.sizes[1:], 1):
                row = row * size + places[:, axis]
            values = self.weights[row]
        else:
            states = torch.cat([leaf(batch) for leaf, batch in pairs], dim=1)
            turns = states @ self.frequencies + self.phases
            features = float(AMPLITUDE) * torch.cos(2 * math.pi * (turns - turns.round()))
            values = features @ self.weights
        return values.argmax(dim=1) + self.first_action, values


class _Numbers(nn.Module):
    def forward(self, batch: Tensor) -> Tensor:
        return batch.unsqueeze(-1).flatten(1).float()


class _OneHot(nn.Module):
    starts: Tensor

    def __init__(self, sizes: np.ndarray, starts: np.ndarray) -> None:
        super().__init__()
        self.sizes = sizes.ravel().tolist()
        self.register_buffer("starts", torch.tensor(starts.ravel(), dtype=torch.int64))

    def places(self, batch: Tensor) -> Tensor:
        """Each part's number, counted from 0; (batch, parts)."""
        return batch.unsqueeze(-1).flatten(1).long() - self.starts

    def forward(self, batch: Tensor) -> Tensor:
        places = self.places(batch)
        parts = [places[:, axis, None] == torch.arange(n) for axis, n in enumerate(self.sizes)]
        return torch.cat(parts, dim=1).float()


def _encoder(leaf: Space) -> nn.Module:
    """What Gymnasium's `flatten` does to this leaf."""
    if isinstance(leaf, spaces.Discrete):
        return _OneHot(np.array(leaf.n), np.array(leaf.start))
    if isinstance(leaf, spaces.MultiDiscrete):
        return _OneHot(leaf.nvec, leaf.start)
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return _Numbers()
    raise InputError(f"a policy on observations of {leaf} cannot be exported")
