"""Reading the data in a pickle without running any of it.

Every class and function that the pickle names, NumPy's too, becomes an inert `StandIn`, which only
records how it was called. Arrays and spaces are then built from those records.
"""

import pickle
from collections import OrderedDict
from io import BytesIO
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class StandIn:
    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> StandIn:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """The items of unknown dicts and lists are dropped."""

    def append(self, value: Any) -> None:
        pass


class InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return OrderedDict if name == "OrderedDict" else type("StandIn", (StandIn,), {"name": name})


def read_pickle(content: bytes) -> Any:
    """Plain data, with a `StandIn` in place of every other object."""
    return InertUnpickler(BytesIO(content)).load()


def to_array(value: Any) -> np.ndarray:
    """The numbers of a pickled NumPy array or scalar, or of plain data."""
    if not isinstance(value, StandIn):
        return np.asarray(value)
    shape, order = (), "C"
    if value.name == "_reconstruct":
        _, shape, dtype, is_fortran, content = value.state
        order = "F" if is_fortran else "C"
    elif value.name == "_frombuffer":
        content, dtype, shape, order = value.arguments[:4]
    elif value.name == "scalar":
        dtype, content = value.arguments
    else:
        raise ValueError(f"a {value.name} is not an array")
    # Before protocol 3, bytes were written as a call that encodes text.
    if isinstance(content, StandIn):
        content = content.arguments[0].encode("latin1")
    flat: Any = np.frombuffer(content, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))
    return flat.reshape(shape, order=order).copy()


def to_space(value: StandIn) -> gym.Space:
    """The Gymnasium space for a pickled one, from Gymnasium or from Gym."""
    state = value.state
    if isinstance(state.get("spaces"), dict):
        return spaces.Dict([(key, to_space(part)) for key, part in state["spaces"].items()])
    if "low" in state:
        low, high = to_array(state["low"]), to_array(state["high"])
        return spaces.Box(low, high, low.shape, low.dtype.type)
    start = to_array(state["start"]) if "start" in state else None
    if "nvec" in state:
        return spaces.MultiDiscrete(to_array(state["nvec"]), start=start)
    if value.name == "MultiBinary":
        return spaces.MultiBinary(to_array(state["n"]).tolist())
    if "n" in state:
        return spaces.Discrete(int(to_array(state["n"])), start=int(start or 0))
    raise ValueError(f"it has a space of type {value.name}")
