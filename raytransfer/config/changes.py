"""Changing a config by dotted keys, as overrides, cases and a sweep's points do."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from raytransfer.config.yaml_text import MOST_DEPTH
from raytransfer.errors import InputError

TASKS = ("source", "target")
# Mappings that are one value, and not a section of settings.
WHOLE = ("sweep", "cases")
Changes = dict[str, Any]
"""Values by dotted key. A number in a key is a place in a list."""


def flattened(entries: Iterable[tuple[str, Any]], kind: str, origin: str) -> Changes:
    """One key for each setting, so that a nested section changes only the keys that it names.

    `kind` is the experiment's, and `origin` names the entries in messages.
    """
    changes: Changes = {}
    for entry in entries:
        for key, value in _settings(*entry):
            key = full_key(key, kind)
            if key in changes:
                raise InputError(f"{origin}: {key} is given twice; keep one")
            changes[key] = value
    return changes


def full_key(key: str, kind: str) -> str:
    return "source.env" if (kind, key) == ("source", "env") else key


def is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def apply(config: dict[str, Any], changes: Changes) -> None:
    # Whole values first, so that they do not wipe out keys within them.
    for key in sorted(changes):
        if key.count(".") >= MOST_DEPTH:
            raise InputError(f"key {key[:40]}... is nested over {MOST_DEPTH} deep")
        _set(config, key.split("."), deepcopy(changes[key]))


def _settings(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if _is_section(key.split("."), value):
        for name, inner in value.items():
            yield from _settings(f"{key}.{name}", inner)
    else:
        yield key, value


def _is_section(path: list[str], value: Any) -> bool:
    # `{}` is set whole, which brings back the defaults.
    if not (isinstance(value, dict) and value):
        return False
    if "env_kwargs" in path:
        # An argument is one value, even if it is a mapping.
        return path[-1] == "env_kwargs"
    if path[0] in TASKS:
        # Another environment must not inherit this one's arguments and variants.
        is_task = len(path) == 1 or (len(path) == 2 and path[1].isdigit())
        return is_task and not value.keys() & {"env", "transitions"}
    return len(path) == 1 and path[0] not in WHOLE


def _set(section: Any, path: list[str], value: Any, depth: int = 0) -> None:
    key: Any = path[depth]
    if isinstance(section, list) and key.isdecimal() and int(key) < len(section):
        key = int(key)
    elif not isinstance(section, dict):
        raise InputError(
            f"cannot set {'.'.join(path)}: {path[depth - 1]} has no {key}; set it whole"
        )
    if depth == len(path) - 1:
        section[key] = value
        return
    if isinstance(section, dict) and section.get(key) is None:
        section[key] = {}
    if depth == 0 and key in TASKS and isinstance(section[key], str):
        section[key] = {"env": section[key]}
    _set(section[key], path, value, depth + 1)
