"""Gymnasium spaces: their parts, their flat form, and their form in a run folder."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from raytransfer.errors import InputError


def leaves(space: gym.Space) -> list[gym.Space]:
    """The spaces within a Tuple or Dict, in the order in which Gymnasium flattens them."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for part in parts for leaf in leaves(part)]
    return [space]


def unbounded(space: gym.Space) -> gym.Space:
    """A Box, or a Tuple or Dict of them, with the same shapes and any float32 values."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, unbounded(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(unbounded, space))
    return spaces.Box(-np.inf, np.inf, space.shape)


def flatten(space: gym.Space, observation: Any) -> np.ndarray:
    """As Gymnasium's, which would put the one of a state outside its space in the wrong place."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, observation[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([flatten(*pair) for pair in zip(space, observation, strict=True)])
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        places: np.ndarray = np.asarray(observation) - space.start
        if not ((places >= 0) & (places < counts) & (places % 1 == 0)).all():
            raise InputError(f"the observation {observation} is outside {space}")
        observation = (places.astype(int) + space.start).reshape(np.shape(counts))[()]
    return np.asarray(spaces.flatten(space, observation))


def nearest_member(space: gym.Space, flat: np.ndarray) -> Any:
    """The member of `space` whose flat form is nearest to `flat`."""
    if isinstance(space, spaces.Box):
        values = flat if space.dtype.kind == "f" else flat.round()  # type: ignore[union-attr]
        return values.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)
    if isinstance(space, spaces.Discrete):
        return flat.argmax() + int(space.start)
    if isinstance(space, spaces.MultiBinary):
        return (flat > 0.5).reshape(space.shape).astype(space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        places = [part.argmax() for part in _split(flat, space.nvec.ravel().tolist())]
        return (np.reshape(places, space.shape) + space.start).astype(space.dtype)
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        raise InputError(f"cannot map onto observations of {space}")
    parts = list(space.values() if isinstance(space, spaces.Dict) else space)
    members = map(
        nearest_member, parts, _split(flat, list(map(spaces.flatdim, parts))), strict=True
    )
    return dict(zip(space, members, strict=True)) if isinstance(space, spaces.Dict) else (*members,)


def to_json(space: gym.Space) -> dict[str, Any]:
    """Plain data for `from_json`. A space of another kind is given by its flat form."""
    if isinstance(space, spaces.Box):
        bounds = {"low": _plain_bound(space.low), "high": _plain_bound(space.high)}
        return {"kind": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.array(space.n).tolist()}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": list(map(to_json, space))}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
    return to_json(spaces.flatten_space(space))


def from_json(data: dict[str, Any]) -> Any:
    match data["kind"]:
        case "Box":
            shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
            low, high = (np.full(shape, np.array(data[end], dtype)) for end in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Tuple":
            return spaces.Tuple(map(from_json, data["parts"]))
    return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])


def _split(flat: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return np.split(flat, np.cumsum(sizes)[:-1])


def _plain_bound(bound: np.ndarray) -> Any:
    """One number if all are the same. Floats become text, since JSON has no infinity."""
    bound = bound.ravel()[0] if (bound == bound.ravel()[0]).all() else bound
    return (bound.astype(str) if bound.dtype.kind == "f" else bound).tolist()
