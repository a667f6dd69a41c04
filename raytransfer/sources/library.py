"""Finished source runs: the bundled ones, and the user's."""

from raytransfer.errors import InputError, suggest
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import place
from raytransfer.runs.trust import Trust

FILES = ("summary.json", "q.safetensors", "dynamics.safetensors", "memory.npz", "random_memory.npz")


class PackedSource(RunFolder):
    """A source's files, still compressed, for workers that may not see its folder."""

    def __init__(self, folder: RunFolder) -> None:
        self.path, self.manifest, self.trust = folder.path, folder.manifest, folder.trust
        names = (*FILES, *filter(folder.has, ["spaces.json"]))
        self._files = {name: folder.read(name, lambda file: file.read()) for name in names}

    def has(self, name: str) -> bool:
        return name in self._files

    def _content(self, name: str) -> bytes:
        return self._files[name]


def find_source(name: str, trust: Trust = Trust()) -> RunFolder:
    """A bundled source, a finished source run, or the best trial of a sweep of sources."""
    bundled, path = bundled_sources(), place(name)
    if name in bundled and (path / "run.json").exists():
        raise InputError(
            f"source {name!r} names both a bundled source and a run here; "
            f"write ./{name} for yours, or {bundled[name]} for the bundled one"
        )
    if name not in bundled and not path.exists():
        hint = f"To train one, write {{env: {name}}}. Otherwise, {suggest(name, bundled)}"
        raise InputError(f"source {name!r} is neither bundled nor a folder. {hint}")
    folder = RunFolder(bundled.get(name, path), trust=trust)
    if folder.is_sweep and "best_trial" in folder.summary:
        folder = folder.trial(folder.summary["best_trial"])
    if folder.config["experiment"] != "source":
        raise InputError(f"{name} is a {folder.config['experiment']} run, not a source")
    if not folder.summary["finished"]:
        raise InputError(f"source {name} is unfinished; run its command again to finish it")
    return folder
