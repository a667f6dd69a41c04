"""A run folder: JSON, YAML, CSV, safetensors and plain .npz. Nothing in it is a pickle."""

import json
import platform
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import safetensors.numpy
import yaml
from filelock import FileLock, Timeout

import raytransfer
from raytransfer.errors import InputError
from raytransfer.runs.files import PARTIAL_SUFFIX, atomic_file, write_atomically

FORMAT = 1
LIBRARIES = ("ray", "torch", "gymnasium", "ale-py", "numpy", "scikit-learn")
TEXT_COLUMNS = ("target", "task", "method", "source", "node")
LOCK = ".lock"
DAMAGE = (OSError, EOFError, ValueError, BadZipFile, zlib.error, safetensors.SafetensorError)
T = TypeVar("T")


class RunFolder:
    """Reads a run, finished or not. `claim` gives one to write to."""

    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        if not (self.path / "run.json").is_file():
            raise InputError(f"{path} is not a run folder: it has no run.json")
        self.manifest: dict[str, Any] = self._read_json("run.json")
        if self.manifest.get("format") != FORMAT:
            raise InputError(
                f"{path} has format {self.manifest.get('format')}, and this raytransfer reads "
                f"format {FORMAT}; upgrade raytransfer"
            )

    @property
    def config(self) -> dict[str, Any]:
        """The config that ran, with every default filled in."""
        return self.manifest["config"]

    @property
    def summary(self) -> dict[str, Any]:
        """Results so far; `finished` says whether they are all there."""
        if not self.has("summary.json"):
            return {"experiment": self.config["experiment"], "finished": False, "stages": []}
        return self._read_json("summary.json")

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def metrics(self, name: str) -> pd.DataFrame:
        """The history of one training loop; empty if it has not run."""
        return self.read_table(f"metrics/{name}")

    def trials(self) -> pd.DataFrame:
        """A row for each trial: its config in dotted keys, its results and its node."""
        table = self.read_table("trials")
        if table.empty:
            table = pd.DataFrame([{k: v for k, v in self.summary.items() if np.isscalar(v)}])
        config = {key: [value] * len(table) for key, value in dotted(self.config).items()}
        return pd.DataFrame(config).drop(columns=table.columns, errors="ignore").join(table)

    def read_table(self, name: str) -> pd.DataFrame:
        """Empty if it has not been written. Names stay text, even `NA` or `007`."""
        load = partial(
            pd.read_csv,
            dtype=dict.fromkeys(TEXT_COLUMNS, str),
            keep_default_na=False,
            na_values=[""],
        )
        return self._read(f"{name}.csv", load) if self.has(f"{name}.csv") else pd.DataFrame()

    def read_parts(self, name: str) -> list[dict[str, np.ndarray]]:
        """The pieces that a stage has saved on its way."""
        paths = sorted((self.path / name).glob("*.npz"))
        return [self.read_arrays(f"{name}/{path.stem}") for path in paths]

    def add_part(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.write_arrays(f"{name}/{uuid4().hex}", arrays)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_atomically(self.path / f"{name}.csv", table.to_csv(index=False))

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        def load(path: Path) -> dict[str, np.ndarray]:
            with path.open("rb") as file:
                return dict(np.load(file, allow_pickle=False))

        return self._read(f"{name}.npz", load)

    def read_weights(self, name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """A network's weights and the arguments that build it."""

        def load(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
            with safetensors.safe_open(path, "numpy") as file:
                names = file.keys()
                weights = {key: file.get_tensor(key) for key in names}
                return weights, json.loads(file.metadata()["arguments"])

        return self._read(f"{name}.safetensors", load)

    def update_summary(self, results: Mapping[str, Any]) -> None:
        _write_json(self.path / "summary.json", {**self.summary, **results})

    def stage(self, name: str, work: Callable[[], Mapping[str, Any]]) -> None:
        """Do `work` and add its results to the summary, unless an earlier attempt did."""
        if name not in self.summary["stages"]:
            results = work()
            self.update_summary({**results, "stages": [*self.summary["stages"], name]})

    def write_metrics(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.write_table(f"metrics/{name}", pd.DataFrame(rows))

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        with atomic_file(self.path / f"{name}.npz") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    def write_weights(
        self, name: str, weights: dict[str, np.ndarray], arguments: Mapping[str, Any]
    ) -> None:
        content = safetensors.numpy.save(weights, {"arguments": json.dumps(arguments)})
        write_atomically(self.path / f"{name}.safetensors", content)

    def _read_json(self, name: str) -> Any:
        return self._read(name, lambda path: json.loads(path.read_bytes()))

    def _read(self, name: str, load: Callable[[Path], T]) -> T:
        try:
            return load(self.path / name)
        except DAMAGE as error:
            raise InputError(f"{self.path / name} is missing or damaged: {error}") from error


@contextmanager
def claim(out: str | Path, config: dict[str, Any]) -> Iterator[RunFolder]:
    """Start a run in `out`, or take up the same run there. Anything else is left untouched."""
    path = local_path(out)
    ours = {LOCK, "config.yaml" + PARTIAL_SUFFIX, "run.json" + PARTIAL_SUFFIX}
    is_run = (path / "run.json").exists()
    if not is_run and path.exists() and (path.is_file() or {p.name for p in path.iterdir()} - ours):
        raise InputError(f"{out} exists and is not a run; choose a new or empty folder")
    lock = FileLock(path / LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is running in {out}") from None
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    try:
        if not (path / "run.json").exists():
            _write_json(path / "run.json", _new_manifest(config))
        folder = RunFolder(path)
        _refuse_other_config(folder, config)
        write_atomically(path / "config.yaml", yaml.safe_dump(config, sort_keys=False))
        yield folder
    finally:
        lock.release()


def local_path(path: str | Path) -> Path:
    if "://" in str(path):
        raise InputError(f"{path} is a URI; give a local or shared folder")
    return Path(path).expanduser().absolute()


def dotted(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_section = isinstance(value, dict)
        flat |= dotted(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def _new_manifest(config: dict[str, Any]) -> dict[str, Any]:
    versions = {"raytransfer": raytransfer.__version__, "python": platform.python_version()}
    return {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {name: metadata.version(name) for name in LIBRARIES},
        "config": config,
    }


def _refuse_other_config(folder: RunFolder, config: dict[str, Any]) -> None:
    saved, given = dotted(folder.config), dotted(config)
    changes = [
        f"{key} was {saved.get(key)!r}, now {given.get(key)!r}"
        for key in saved | given
        if saved.get(key) != given.get(key)
    ]
    if changes:
        raise InputError(
            f"{folder.path} holds a run with another config ({'; '.join(changes[:3])}); "
            "choose another folder"
        )


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False) + "\n")
