"""Mapping a stream of frame stacks, in which each frame comes several times."""

from collections.abc import Callable
from typing import Any


class NewFramesOnly:
    """Wraps a map, of arrays or tensors, that treats each frame of `planes` planes alone."""

    def __init__(
        self, convert: Callable[[Any], Any], concatenate: Callable[..., Any], planes: int = 1
    ) -> None:
        self._convert, self._concatenate, self._planes = convert, concatenate, planes
        self._last: tuple[Any, Any] = (None, None)

    def __call__(self, states: Any) -> Any:
        """Neither `states` nor the result may be changed afterwards."""
        (seen, converted), new = self._last, self._planes
        if (
            seen is not None
            and seen.shape == states.shape
            and (seen[:, new:] == states[:, :-new]).all()
        ):
            converted = self._concatenate([converted[:, new:], self._convert(states[:, -new:])], 1)
        else:
            converted = self._convert(states)
        self._last = states, converted
        return converted
