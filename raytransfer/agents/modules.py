"""Torch modules as NumPy arrays and NumPy functions."""

from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import nn

from raytransfer.tasks.rollouts import Policy

# Smaller networks act faster on a CPU than their states reach a GPU.
LARGE_FROM = 3_000_000
STATES_AT_ONCE = 100


def to_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    """A module's weights, as they travel and are stored."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def is_large(module: nn.Module) -> bool:
    return sum(parameter.numel() for parameter in module.parameters()) >= LARGE_FROM


def as_policy(module: nn.Module) -> Policy:
    """A CPU module as a function of NumPy states."""
    if torch.cuda.is_available() and is_large(module) and not hasattr(module, "took"):
        return partial(_apply, deepcopy(module).cuda(), "cuda")
    policy = partial(_apply, module, "cpu")
    # A module that keeps state must hear of episodes and actions.
    vars(policy).update({name: getattr(module, name, None) for name in ("restart", "took")})
    return policy


def in_parts(module: nn.Module, states: np.ndarray) -> np.ndarray:
    """Its outputs for many states, of which only a few are in memory as floats at a time."""
    policy, parts = as_policy(module), np.array_split(states, len(states) // STATES_AT_ONCE + 1)
    return np.concatenate([policy(part) for part in parts])


def _apply(module: nn.Module, device: str, states: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return module(torch.from_numpy(states.astype(np.float32)).to(device)).cpu().numpy()
