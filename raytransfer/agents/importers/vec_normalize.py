"""What a Stable-Baselines3 VecNormalize does to observations, from a live one or from its file."""

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from raytransfer.agents.importers.layers import (
    ChannelsFirst,
    ChannelsLast,
    Standardise,
    StandardiseStack,
)
from raytransfer.agents.importers.pickles import read_pickle, to_array
from raytransfer.errors import InputError


@dataclass(frozen=True)
class Statistics:
    """By the key of a Dict observation, or under None for a whole observation."""

    means: dict[str | None, np.ndarray]
    scales: dict[str | None, np.ndarray]
    clip: float
    name: str
    """What errors call it."""

    def layers(self, shape: tuple[int, ...], key: str | None = None) -> list[nn.Module]:
        """Those that normalise an observation, or one key of it, which has `shape`."""
        if key not in self.means:
            if key is None or None in self.means:
                raise InputError(f"{self.name} is for another kind of observation than its agent")
            return []
        mean, scale = self.means[key], self.scales[key]
        if mean.shape == shape:
            return [Standardise(mean, scale, self.clip)]
        # It may have seen frames before they were transposed, or vectors before they were stacked.
        if len(shape) == 3 and mean.shape == (*shape[1:], shape[0]):
            return [ChannelsLast(), Standardise(mean, scale, self.clip), ChannelsFirst()]
        if len(shape) == mean.ndim == 1 and shape[0] % mean.size == 0:
            return [StandardiseStack(mean, scale, self.clip)]
        raise InputError(
            f"{self.name} is for observations of shape {mean.shape}, and its agent takes {shape}"
        )


def live_statistics(normaliser: Any) -> Statistics | None:
    """None unless there is a normaliser, and it normalises observations."""
    return (
        _statistics(vars(normaliser), vars, "the VecNormalize") if normaliser is not None else None
    )


def read_statistics(content: bytes, name: str) -> Statistics | None:
    """From a file that `VecNormalize.save` wrote. None of its code is run."""
    try:
        return _statistics(read_pickle(content).state, lambda each: each.state, name)
    except pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError:
        raise InputError(f"{name} is damaged, or is not a saved VecNormalize") from None


def _statistics(attributes: dict[str, Any], attributes_of: Any, name: str) -> Statistics | None:
    if not attributes["norm_obs"]:
        return None
    running, epsilon = attributes["obs_rms"], to_array(attributes["epsilon"])
    by_key = running if isinstance(running, dict) else {None: running}
    moments = {key: attributes_of(each) for key, each in by_key.items()}
    means = {key: to_array(each["mean"]) for key, each in moments.items()}
    scales = {key: np.sqrt(to_array(each["var"]) + epsilon) for key, each in moments.items()}
    return Statistics(means, scales, float(to_array(attributes["clip_obs"])), name)
