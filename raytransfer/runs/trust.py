"""Which of the code that a run folder names may run. The folder may be someone else's."""

import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from raytransfer.errors import InputError
from raytransfer.runs.storage import Place

HOW_TO_ALLOW = (
    "if you trust the folder, pass --allow-code or allow_code=True, or for a source, set "
    "allow_code: true in the config"
)


@dataclass(frozen=True)
class Trust:
    everything: bool = False
    names: frozenset[str] = frozenset()
    """Those that the user wrote in a config of their own."""

    @classmethod
    def of(cls, config: dict[str, Any]) -> Trust:
        """What the user allows by running `config`."""
        return cls(bool(config.get("allow_code")), frozenset(_texts(config)))

    def check_call(self, name: str, folder: Place) -> None:
        """Before calling the function `module:name`, which could be any that Python can import."""
        if not (self.everything or name in self.names):
            raise InputError(f"{folder} asks to call the function {name}; {HOW_TO_ALLOW}")

    def check_import(self, name: str, folder: Place) -> None:
        """Before importing the module of `module:name`, which must not have come with the run."""
        if self.everything or name in self.names or ":" not in name or not isinstance(folder, Path):
            return
        runs = [each for each in (folder, *folder.parents) if (each / "run.json").exists()]
        files = _module_files(name.partition(":")[0])
        if any(file.is_relative_to(run.resolve()) for file in files for run in runs):
            raise InputError(f"{folder} asks to import {name}, from a run folder; {HOW_TO_ALLOW}")


def _module_files(module: str) -> list[Path]:
    """The files that importing `module` would run, found without running any."""
    files, folders = [], list(sys.path)
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, folders)):
            break
        if spec.origin:
            files.append(Path(spec.origin).resolve())
        folders = [str(Path(folder, part)) for folder in folders]
    return files


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
