"""The errors that users see without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A config, task or run folder cannot be used; the message names the cause."""


class DivergedError(InputError):
    """Training has reached NaN or infinity."""


class TrialsFailedError(RuntimeError):
    """Some of a sweep's trials failed or diverged. `load_run` opens what the others saved."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the near one, or else all of them."""
    names = sorted(known)
    near = get_close_matches(name.lower(), names, n=1)
    return f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(names)}"
