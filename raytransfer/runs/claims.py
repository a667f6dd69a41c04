"""Starting a run in a folder, or taking up the one that is there."""

import json
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import yaml

import raytransfer
from raytransfer.config.schema import EXPERIMENTS
from raytransfer.errors import InputError
from raytransfer.runs.folder import FORMAT, RunFolder, dotted
from raytransfer.runs.locks import LOCK, locked
from raytransfer.runs.storage import PARTIAL_SUFFIX, Place, place, remove, write_atomically
from raytransfer.runs.trust import Trust

LIBRARIES = ("ray", "torch", "gymnasium", "ale-py", "numpy", "scikit-learn")
LOG = "ray.log"
PATIENCE_SECONDS = 600
# `ray job submit` uploads a working folder. Of a run, only what another can start from should go.
UPLOADED = {"source": ("/*.json", "/*.safetensors", "/*.npz"), "match": ("/library.npz",)}


@contextmanager
def claim(out: str | Place, config: dict[str, Any]) -> Iterator[RunFolder]:
    """Lock `out` for this run. A folder that holds anything else is left untouched."""
    path = place(out)
    with ExitStack() as stack:
        try:
            check_usable(path, config)
            stack.enter_context(locked(path))
            folder = open_or_create(path, config)
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror or error}") from error
        if not folder.has(".rayignore"):
            kept = () if folder.is_sweep else UPLOADED.get(config["experiment"], ())
            # Ray matches the folder itself as ".".
            folder.write(".rayignore", "\n!".join(["*", "/.", *kept]) + "\n")
        try:
            yield folder
        except InputError:
            if not folder.has("summary.json"):
                # Refused before any work, so the mended config may have the folder.
                for name in (LOG, ".rayignore", "config.yaml", "run.json"):
                    remove(path / name)
            raise


def check_usable(path: Place, config: dict[str, Any]) -> None:
    if (path / "run.json").exists():
        _refuse_other_config(RunFolder(path), config)
    elif path.exists() and (
        path.is_file() or {p.name for p in path.iterdir()} - {LOCK, "run.json" + PARTIAL_SUFFIX}
    ):
        raise InputError(f"{path} exists and is not a run; choose a new or empty folder")


def open_or_create(path: Place, config: dict[str, Any]) -> RunFolder:
    """For a folder that is claimed, or lies within one."""
    if not (path / "run.json").exists():
        created = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = {"format": FORMAT, "created": created, "versions": _versions(), "config": config}
        write_atomically(path / "run.json", json.dumps(manifest, indent=1) + "\n")
    folder = RunFolder(path, PATIENCE_SECONDS, Trust.of(config))
    _refuse_other_config(folder, config)
    if not folder.has("config.yaml"):
        folder.write("config.yaml", yaml.safe_dump(config, sort_keys=False))
    return folder


@cache
def _versions() -> dict[str, str]:
    ours = {"raytransfer": raytransfer.__version__, "python": platform.python_version()}
    return ours | {name: metadata.version(name) for name in LIBRARIES}


def _refuse_other_config(folder: RunFolder, config: dict[str, Any]) -> None:
    saved = folder.config
    if saved != config and not folder.is_sweep:
        # A key that is newer than the run has its default.
        saved = EXPERIMENTS[saved["experiment"]](**saved).model_dump(mode="json")
    # Trials are numbered in the order of these.
    saved, given = (
        dotted(each)
        | {f"the order of {key}": list(each.get(key, ())) for key in ("sweep", "cases")}
        for each in (saved, config)
    )
    changes = [
        f"{key} was {saved.get(key)!r}, now {given.get(key)!r}"
        for key in saved | given
        if saved.get(key) != given.get(key) and key not in ("checkpoint_seconds", "step_seconds")
    ]
    if changes:
        raise InputError(
            f"{folder.path} holds a run with another config ({'; '.join(changes[:3])}); "
            "choose another folder"
        )
