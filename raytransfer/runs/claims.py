"""Starting a run in a folder, or taking up the one that is there."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import raytransfer
from raytransfer.config.changes import apply
from raytransfer.config.schema import EXPERIMENTS
from raytransfer.config.yaml_text import dump_yaml
from raytransfer.errors import InputError
from raytransfer.runs.folder import FORMAT, RunFolder, dotted
from raytransfer.runs.locks import LOCK, locked
from raytransfer.runs.storage import PARTIAL_SUFFIX, Place, place, remove, write_atomically
from raytransfer.runs.trust import Trust

LIBRARIES = ("ray", "torch", "gymnasium", "ale-py", "numpy", "scikit-learn")
LOG = "ray.log"
INPUTS = "inputs"
# In the manifest of a sweep that has grown. They give the order of its trials.
EARLIER = "earlier_configs"
# Every result and checkpoint is, or comes with, one of these.
RESULT_SUFFIXES = (".safetensors", ".npz", ".zst")
PATIENCE_SECONDS = 600
# These change no result.
MAY_DIFFER = ("checkpoint_seconds", "step_seconds", "allow_code")
# `ray job submit` uploads a working folder. Of a run, only what another can start from should go.
UPLOADED = {"source": ("/*.json", "/*.safetensors", "/*.npz"), "match": ("/library.npz",)}


@contextmanager
def claim(
    out: str | Place,
    config: dict[str, Any],
    inputs: Mapping[str, str] | None = None,
    outgrown: dict[str, Any] | None = None,
) -> Iterator[RunFolder]:
    """Lock `out` for this run. A folder that holds anything else is left untouched.

    `inputs` are the fingerprints of the files and code that `config` names. If `config` adds trials
    to the sweep in `out`, that sweep's config is `outgrown`.
    """
    path = place(out)
    with ExitStack() as stack:
        try:
            check_usable(path, outgrown or config)
            stack.enter_context(locked(path))
            folder = open_or_create(path, outgrown or config)
            if inputs is not None:
                _refuse_other_inputs(folder, inputs)
                if outgrown or not (folder.has(f"{INPUTS}.json") and _has_results(path)):
                    folder.write_json(INPUTS, inputs)
            if outgrown:
                _grow(folder, config)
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
                for name in (LOG, ".rayignore", "config.yaml", f"{INPUTS}.json", "run.json"):
                    remove(path / name)
            raise


def check_usable(
    path: Place, config: dict[str, Any], inputs: Mapping[str, str] | None = None
) -> None:
    """Raise the InputError that `claim` would, and change nothing."""
    if (path / "run.json").exists():
        _refuse_other_config(folder := RunFolder(path), config)
        _refuse_other_inputs(folder, inputs or {})
    elif path.exists() and (
        path.is_file() or {p.name for p in path.iterdir()} - {LOCK, "run.json" + PARTIAL_SUFFIX}
    ):
        raise InputError(f"{path} exists and is not a run; choose a new or empty folder")


def open_or_create(path: Place, config: dict[str, Any]) -> RunFolder:
    """For a folder that is claimed, or lies within one."""
    if not (path / "run.json").exists():
        write_atomically(path / "run.json", json.dumps(new_manifest(config), indent=1) + "\n")
    folder = RunFolder(path, PATIENCE_SECONDS, Trust.of(config))
    _refuse_other_config(folder, config)
    if not folder.has("config.yaml"):
        folder.write("config.yaml", dump_yaml(config))
    return folder


def new_manifest(config: dict[str, Any]) -> dict[str, Any]:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"format": FORMAT, "created": created, "versions": _versions(), "config": config}


def _grow(folder: RunFolder, config: dict[str, Any]) -> None:
    """The manifest comes last, so that a run which is killed here grows at the next attempt."""
    folder.update_summary({"finished": False})
    folder.write("config.yaml", dump_yaml(config))
    earlier = [*folder.manifest.get(EARLIER, []), folder.config]
    folder.manifest |= {"config": config, EARLIER: earlier}
    folder.write_json("run", folder.manifest)


@cache
def _versions() -> dict[str, str]:
    ours = {"raytransfer": raytransfer.__version__, "python": platform.python_version()}
    return ours | {name: metadata.version(name) for name in LIBRARIES}


def _refuse_other_config(folder: RunFolder, config: dict[str, Any]) -> None:
    saved = folder.config
    if saved != config and not folder.is_sweep:
        # A key that is newer than the run has its default.
        saved = EXPERIMENTS[saved["experiment"]](**saved).model_dump(mode="json")
    if "env" in saved:
        # A format 1 sweep kept the short form of `source.env`.
        saved = deepcopy(saved)
        apply(saved, {"source.env": saved.pop("env")})
    # Trials are numbered in the order of these.
    saved, given = (
        dotted(each)
        | {f"the order of {key}": list(each.get(key, ())) for key in ("sweep", "cases")}
        for each in (saved, config)
    )
    changes = [
        f"{key} was {saved.get(key)!r}, now {given.get(key)!r}"
        for key in saved | given
        if saved.get(key) != given.get(key) and key not in MAY_DIFFER
    ]
    if changes:
        raise InputError(
            f"{folder.path} holds a run with another config ({'; '.join(changes[:3])}); "
            "choose another folder"
        )


def _refuse_other_inputs(folder: RunFolder, inputs: Mapping[str, str]) -> None:
    """A run that has saved nothing, such as one that met a bug at once, may start afresh."""
    saved = folder.read_json(INPUTS) if folder.has(f"{INPUTS}.json") else {}
    changed = [name for name, digest in inputs.items() if saved.get(name, digest) != digest]
    if not (changed and _has_results(folder.path)):
        return
    advice = "choose another folder, or undo the change to go on with this one"
    if folder.has("source/run.json") and RunFolder(folder.path / "source").summary["finished"]:
        advice += f". If the source is unchanged, `source: {folder.path / 'source'}` reuses it"
    raise InputError(
        f"{', '.join(changed[:5])} changed after {folder.path} began, and the results saved there "
        f"are from before the change; {advice}"
    )


def _has_results(path: Place) -> bool:
    entries: list[Place] = [*path.iterdir()]
    return any(entry.name.endswith(RESULT_SUFFIXES) for entry in entries) or any(
        _has_results(entry) for entry in entries if "." not in entry.name and not entry.is_file()
    )
