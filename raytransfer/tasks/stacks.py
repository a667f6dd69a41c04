"""Mapping a stream of frame stacks, in which each frame comes several times."""

from collections.abc import Callable
from typing import Any


class NewFramesOnly:
    """Wraps a map that treats each plane alone and alike. States are arrays or tensors."""

    def __init__(self, convert: Callable[[Any], Any], concatenate: Callable[..., Any]) -> None:
        self._convert, self._concatenate = convert, concatenate
        self._last: tuple[Any, Any] = (None, None)

    def __call__(self, states: Any) -> Any:
        """Neither `states` nor the result may be changed afterwards."""
        seen, converted = self._last
        if (
            seen is not None
            and seen.shape == states.shape
            and (seen[:, 1:] == states[:, :-1]).all()
        ):
            converted = self._concatenate([converted[:, 1:], self._convert(states[:, -1:])], 1)
        else:
            converted = self._convert(states)
        self._last = states, converted
        return converted
