"""Fingerprints of the files and code that a config names, so that a run can tell if they change.

Each is named as the config names it, never by its full path, which differs from job to job.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym

from raytransfer.agents.importers.zoo import companions
from raytransfer.config.files import load_config
from raytransfer.config.sweeps import Sweep
from raytransfer.errors import InputError
from raytransfer.experiments.user_code import UserCode
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import Place, open_file, place
from raytransfer.sources.library import INDEX

MODULE_AND_NAME = re.compile(r"([^\W\d][\w.]*):\w[\w./-]*")
# An argument with one of these words in its name is where an environment writes.
OUTPUT_WORDS = {"log", "logs", "logdir", "logfile", "out", "output", "save", "video", "cache"}
SOURCE_FILES = ("q.safetensors", "dynamics.safetensors", "memory.npz", "random_memory.npz")
MOST_FILES_IN_A_FOLDER = 10_000


def fingerprints(config: dict[str, Any]) -> dict[str, str]:
    """A SHA-256 for each input of `config`, by what a message calls that input.

    `config` is as a run's folder keeps it, and has been checked, so its environments are
    registered. None of the user's code is run here.
    """
    inputs = _Inputs()
    loaded = load_config(config) if "sweep" in config else None
    if isinstance(loaded, Sweep):
        for _, trial in loaded.trials:
            inputs.add_config(trial.model_dump(mode="json"))
    else:
        inputs.add_config(config)
    try:
        return inputs.digests()
    except OSError as error:
        raise InputError(f"cannot read an input of the run: {error}") from error


class _Inputs:
    def __init__(self) -> None:
        self._code = UserCode()
        # Sets, since a sweep names the same inputs in each trial.
        self._texts: set[str] = set()
        self._paths: set[str] = set()
        self._arguments: set[str] = set()
        self._envs: set[str] = set()

    def add_config(self, config: dict[str, Any]) -> None:
        self._texts.update(_texts(config))
        for side in (config.get("source"), config.get("target")):
            for task in side if isinstance(side, list) else [side]:
                if isinstance(task, dict):
                    self._envs.add(task.get("env", ""))
                    self._paths.update(filter(None, map(task.get, ("q", "policy", "transitions"))))
                    self._arguments.update(_read_by_env(task.get("env_kwargs", {})))
                    self._arguments.update(_read_by_env(task.get("vary", {})))
                    self._arguments.update(_texts(task.get("variants")))
                elif task and task not in bundled_sources():
                    self._paths.add(task)

    def digests(self) -> dict[str, str]:
        found = {}
        for name in self._envs:
            if registration := self._add_env(name):
                found[f"the registration of {name}"] = hashlib.sha256(registration).hexdigest()
        paths = {name: place(name) for name in self._paths}
        paths = {name: path for name, path in paths.items() if path.exists()}
        for name, path in list(paths.items()):
            if name.endswith(".zip") and path.is_file():
                paths |= {f"the {kind} of {name}": file for kind, file in companions(path).items()}
            # A source run calls on the code that it was made with.
            if (path / "run.json").exists():
                self._texts.update(_texts(RunFolder(path).config.get("source")))
        for match in filter(None, map(MODULE_AND_NAME.fullmatch, self._texts)):
            self._code.add_module(match[1])
        for name, source in self._code.sources.items():
            found[name] = hashlib.sha256(source).hexdigest()
        for name, path in (self._code.files | _local(self._arguments) | paths).items():
            found[name] = _digest(path)
        return dict(sorted(found.items()))

    def _add_env(self, name: str) -> bytes | None:
        """Add the code behind a registered id, and give the arguments registered with it."""
        name = name.rpartition(":")[2]
        spec = gym.registry.get(name)
        if not spec or str(spec.entry_point).startswith(("raytransfer.", "ale_py.")):
            return None
        entry: Any = spec.entry_point
        arguments = dict(spec.kwargs)
        while isinstance(entry, partial):
            entry, arguments = entry.func, entry.keywords | arguments
        for each in (entry, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
            if not isinstance(each, str):
                self._code.add_object(each)
            elif each.startswith("__main__:"):
                self._code.add_object(getattr(sys.modules["__main__"], each.split(":")[1], None))
            else:
                self._texts.add(each)
        # A registered path is usually a full one, so its file is not followed.
        plain = {key: value for key, value in arguments.items() if _is_portable(value)}
        return json.dumps([spec.max_episode_steps, sorted(plain.items())]).encode()


def _is_portable(value: Any) -> bool:
    """Whether it would be the same in another process, started in another folder."""
    if isinstance(value, list | tuple):
        return all(map(_is_portable, value))
    if isinstance(value, str):
        return not Path(value).is_absolute()
    return isinstance(value, int | float | None)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        # A variant is named by its key.
        yield from (key for key in value if MODULE_AND_NAME.fullmatch(key))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _read_by_env(arguments: dict[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if not OUTPUT_WORDS.intersection(name.lower().split("_")):
            yield from _texts(value)


def _local(texts: Iterable[str]) -> dict[str, Place]:
    """Those that name a file or folder here. `.` and `/` are more often symbols than paths."""
    paths: dict[str, Place] = {}
    for text in texts:
        with suppress(OSError, RuntimeError):
            path = Path(text).expanduser()
            if text.strip("./~") and (path.is_file() or path.is_dir()):
                paths[text] = path
    return paths


def _digest(path: Place) -> str:
    digest = hashlib.sha256()
    files = [("", path)] if path.is_file() else _files_in(path)
    for name, file in islice(files, MOST_FILES_IN_A_FOLDER):
        digest.update(name.encode(errors="replace") + b"\0")
        with open_file(file) as stream:
            while chunk := stream.read(1 << 22):
                digest.update(chunk)
    return digest.hexdigest()


def _files_in(folder: Place) -> Iterator[tuple[str, Place]]:
    """Of a run, only what another run starts from: a job uploads no more, and reports change."""
    entries = {entry.name: entry for entry in folder.iterdir()}
    names = [name for name in entries if not name.startswith(".") and name != "__pycache__"]
    is_run = "run.json" in entries
    if "library.npz" in entries:
        names = ["library.npz"]
    elif is_run and f"{INDEX}.json" in entries:
        # Hashing a whole library would read every agent. The chosen one is checked by its run.
        names = [f"{INDEX}.json"]
    elif is_run:
        names = [name for name in names if name in SOURCE_FILES or name.startswith("trial_")]
    for name in sorted(names):
        entry = entries[name]
        if entry.is_file():
            yield name, entry
        elif _is_plain_folder(entry) and (is_run or not (entry / "run.json").exists()):
            yield from ((f"{name}/{inner}", file) for inner, file in _files_in(entry))


def _is_plain_folder(path: Place) -> bool:
    """Not a device, or a link that could lead in a circle."""
    return not isinstance(path, Path) or (path.is_dir() and not path.is_symlink())
