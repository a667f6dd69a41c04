"""Finished source runs: the bundled ones, and the user's."""

from dataclasses import dataclass
from typing import Any

from raytransfer.agents.networks import QNetwork
from raytransfer.correspondence.dynamics import Dynamics
from raytransfer.errors import InputError, suggest
from raytransfer.experiments.saved import load_memory, load_module
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import place
from raytransfer.tasks.memory import Memory


@dataclass(frozen=True)
class Source:
    summary: dict[str, Any]
    q: QNetwork
    dynamics: Dynamics
    memory: Memory
    random_memory: Memory

    @classmethod
    def load(cls, folder: RunFolder) -> "Source":
        return cls(
            folder.summary,
            load_module(folder, "q", QNetwork),
            load_module(folder, "dynamics", Dynamics),
            load_memory(folder, "memory").without_flashes(),
            load_memory(folder, "random_memory").without_flashes(),
        )


def find_source(name: str) -> RunFolder:
    bundled, path = bundled_sources(), place(name)
    if name in bundled and (path / "run.json").exists():
        raise InputError(
            f"source {name!r} names both a bundled source and a run here; "
            f"write ./{name} for yours, or {bundled[name]} for the bundled one"
        )
    if name not in bundled and not path.exists():
        hint = f"To train one, write {{env: {name}}}. Otherwise, {suggest(name, bundled)}"
        raise InputError(f"source {name!r} is neither bundled nor a folder. {hint}")
    folder = RunFolder(bundled.get(name, path))
    if folder.is_sweep and "best_trial" in folder.summary:
        folder = folder.trial(folder.summary["best_trial"])
    if folder.config["experiment"] != "source":
        raise InputError(f"{name} is a {folder.config['experiment']} run, not a source")
    if not folder.summary["finished"]:
        raise InputError(f"source {name} is unfinished; run its command again to finish it")
    return folder
