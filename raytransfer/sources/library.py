"""Finding finished source runs: the bundled ones, the user's, and libraries of them."""

import re
from functools import cached_property
from typing import Any

from raytransfer.correspondence.problem import TaskShape
from raytransfer.errors import InputError, suggest
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import Place, place
from raytransfer.runs.trust import Trust
from raytransfer.sources.entry import ENTRY, Entry, shape_of

FILES = ("summary.json", "q.safetensors", "dynamics.safetensors", "memory.npz", "random_memory.npz")
INDEX = "signatures"
TRIAL = re.compile(r"trial_\d+")


class PackedSource(RunFolder):
    """A source's files, still compressed, for workers that may not see its folder."""

    def __init__(self, folder: RunFolder) -> None:
        self.path, self.manifest, self.trust = folder.path, folder.manifest, folder.trust
        self.patience = folder.patience
        names = (*FILES, *filter(folder.has, ["spaces.json", f"{ENTRY}.json"]))
        self._files = {name: folder.read(name, lambda file: file.read()) for name in names}

    def has(self, name: str) -> bool:
        return name in self._files

    def _content(self, name: str) -> bytes:
        return self._files[name]


class LibrarySource(RunFolder):
    """A member of a library, none of whose files is read until it is needed."""

    def __init__(self, path: Place, trust: Trust, entry: Entry) -> None:
        self.path, self.patience, self.trust, self.entry = path, 0.0, trust, entry

    @cached_property
    def manifest(self) -> dict[str, Any]:  # type: ignore[override]
        return RunFolder(self.path).manifest


def entry_of(source: RunFolder) -> Entry:
    """For a source that stored none, it is computed from its random play."""
    if isinstance(source, LibrarySource):
        return source.entry
    stored = source.read_json(ENTRY) if source.has(f"{ENTRY}.json") else None
    return Entry.stored(stored) or Entry.compute(source)


def stored_shape(source: RunFolder) -> TaskShape:
    return source.entry.shape if isinstance(source, LibrarySource) else shape_of(source)


def find_source(name: str, trust: Trust = Trust()) -> RunFolder:
    """A bundled source, a finished source run, or the best trial of a sweep of sources."""
    folder = RunFolder(_located(name), trust=trust)
    if folder.is_sweep and "best_trial" in folder.summary:
        folder = folder.trial(folder.summary["best_trial"])
    if folder.config["experiment"] != "source":
        raise InputError(f"{name} is a {folder.config['experiment']} run, not a source")
    if not folder.summary["finished"]:
        raise InputError(f"source {name} is unfinished; run its command again to finish it")
    return folder


def find_library(name: str, trust: Trust = Trust()) -> dict[str, LibrarySource] | None:
    """The finished sources of a sweep, or of a plain folder of runs; None if `name` is neither."""
    path = _located(name)
    if (path / "run.json").exists():
        if not _is_sweep_of_sources(folder := RunFolder(path, trust=trust)):
            return None
        found = _trials(folder)
    elif not path.is_file() and (runs := _runs_in(path, trust)):
        found = {}
        for run in runs:
            if _is_sweep_of_sources(run):
                found |= {f"{run.path.name}/{key}": each for key, each in _trials(run).items()}
            elif _is_finished_source(run):
                found[run.path.name] = LibrarySource(run.path, trust, entry_of(run))
    else:
        return None
    if not found:
        raise InputError(f"{name} holds no finished source")
    folder_name, mark, query = name.partition("?") if "://" in name else (name, "", "")
    return {f"{folder_name.rstrip('/')}/{key}{mark}{query}": each for key, each in found.items()}


def find_choices(name: str, trust: Trust = Trust()) -> dict[str, LibrarySource] | None:
    """As `find_library`, but a sweep over ways to train one task stands for its best trial."""
    library = find_library(name, trust)
    if library and (place(name) / "run.json").exists():
        tasks = {source.entry.task_digest for source in library.values()}
        return library if len(tasks) > 1 else None
    return library


def save_index(sweep: RunFolder) -> None:
    """Gather a sweep's entries in one file, so that a library opens with one read."""
    sweep.write_json(INDEX, {name: vars(each.entry) for name, each in _trials(sweep).items()})


def _located(name: str) -> Place:
    bundled, path = bundled_sources(), place(name)
    if name in bundled and (path / "run.json").exists():
        raise InputError(
            f"source {name!r} names both a bundled source and a run here; "
            f"write ./{name} for yours, or {bundled[name]} for the bundled one"
        )
    if name not in bundled and not path.exists():
        hint = f"To train one, write {{env: {name}}}. Otherwise, {suggest(name, bundled)}"
        raise InputError(f"source {name!r} is neither bundled nor a folder. {hint}")
    return bundled.get(name, path)


def _trials(sweep: RunFolder) -> dict[str, LibrarySource]:
    """Those that have finished since the index was saved are read from their own folders."""
    index = sweep.read_json(INDEX) if sweep.has(f"{INDEX}.json") else {}
    found = {}
    for name in filter(TRIAL.fullmatch, sweep.names(".")):
        path, entry = sweep.path / name, Entry.stored(index.get(name))
        if not entry and (path / "run.json").exists():
            trial = RunFolder(path, sweep.patience)
            entry = entry_of(trial) if _is_finished_source(trial) else None
        if entry:
            found[name] = LibrarySource(path, sweep.trust, entry)
    return found


def _runs_in(folder: Place, trust: Trust) -> list[RunFolder]:
    paths: list[Place] = sorted(folder.iterdir(), key=str)
    return [RunFolder(path, trust=trust) for path in paths if (path / "run.json").exists()]


def _is_sweep_of_sources(run: RunFolder) -> bool:
    return run.is_sweep and run.config["experiment"] == "source"


def _is_finished_source(run: RunFolder) -> bool:
    return run.config["experiment"] == "source" and run.summary["finished"]
