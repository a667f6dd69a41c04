"""Finding a part by its name in a table, or as `module:name` from outside."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from raytransfer.errors import InputError, suggest


def find(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if ":" not in name:
        if name not in table:
            raise InputError(f"unknown {kind} {name!r}; {suggest(name, table)}")
        return table[name]
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {kind} {name}: {error}") from error
