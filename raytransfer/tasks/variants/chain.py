"""Several variants in a row, on a stream of states."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from pydantic import ValidationError, validate_call

from raytransfer.catalogue import VARIANTS, find
from raytransfer.errors import InputError
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.stacks import NewFramesOnly
from raytransfer.tasks.variants.parts import Change, Spaces


class Chain:
    """Built from config entries such as `{rotate: 90}`. Each frame is disguised only once."""

    def __init__(
        self, entries: Sequence[Mapping[str, Any]], state_shape: Sequence[int], actions: int
    ) -> None:
        self._arguments = entries, state_shape, actions
        self.actions = np.arange(actions)
        """For each new action, the task's own."""
        self._shows = []
        for entry in entries:
            change = _build(entry, Spaces(tuple(state_shape[1:]), len(self.actions)))
            self._shows += [change.show] if change.show else []
            self.actions = self.actions if change.actions is None else self.actions[change.actions]
        planes = state_shape[0]
        self._colours = 1 if planes % 3 else 3
        self._ages = np.arange(planes)[::-1] // self._colours
        self.restart(0, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Variants are closures, which pickle refuses, so a copy builds its own."""
        return Chain, self._arguments, {"_ticks": self._ticks}

    @property
    def changes_states(self) -> bool:
        return bool(self._shows)

    def restart(self, seed: int, count: int) -> None:
        """Begin `count` streams."""
        self._ticks = np.array([derive_seed(seed, "ticks", n) + 1000 for n in range(count)])
        self._streamed = NewFramesOnly(self.show, np.concatenate, self._colours)

    def advance(self, states: np.ndarray) -> np.ndarray:
        """The next state of every stream. Neither it nor the result may be changed afterwards."""
        if not self._shows:
            return states
        self._ticks += 1
        return self._streamed(states)

    def show(self, states: np.ndarray, streams: Any = slice(None)) -> np.ndarray:
        """Some streams' states, or their newest planes, at the present step."""
        ticks = (self._ticks[streams, None] - self._ages[-states.shape[1] :]).ravel()
        planes = states.reshape(-1, *states.shape[2:])
        for show in self._shows:
            planes = show(planes, ticks)
        return np.ascontiguousarray(planes).reshape(states.shape)


def _build(entry: Mapping[str, Any], spaces: Spaces) -> Change:
    if len(entry) != 1:
        raise InputError(f"give each variant a list entry of its own, not {entry}")
    ((name, argument),) = entry.items()
    variant = _validating(name)
    try:
        if isinstance(argument, Mapping):
            return variant(spaces, **argument)
        return variant(spaces, argument)
    except ValidationError as error:
        first = error.errors()[0]
        key = f"{first['loc'][0]}: " if isinstance(argument, Mapping) else ""
        raise InputError(f"variant {name}: {key}{first['msg']}, not {argument!r}") from None
    except ValueError as error:
        raise InputError(f"variant {name}: {error}") from None


@cache
def _validating(name: str) -> Callable[..., Change]:
    return validate_call(find("variant", name, VARIANTS))
