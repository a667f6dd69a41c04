"""A run folder: JSON, YAML, CSV, safetensors and plain .npz. No result in it is a pickle."""

import errno
import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import safetensors.numpy

from raytransfer.config.schema import MOST_MEMORY_STEPS
from raytransfer.errors import InputError
from raytransfer.runs.archives import Archive
from raytransfer.runs.storage import Place, place, remove, write_atomically
from raytransfer.runs.tables import from_csv, to_csv
from raytransfer.runs.trust import Trust

FORMAT = 2
TEXT_COLUMNS = ("target", "task", "method", "source", "node")
DAMAGE = (EOFError, ValueError, safetensors.SafetensorError)
# Waiting does not mend these, so long as the folder itself is there.
LASTING = (errno.ENOENT, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)
Row = dict[str, Any]


class RunFolder:
    """Reads a run, finished or not. `claim` gives one to write to.

    Storage that has gone away is waited for, up to `patience` seconds each time.
    """

    def __init__(self, path: str | Place, patience: float = 0, trust: Trust = Trust()) -> None:
        self.path, self.patience, self.trust = place(path), 0.0, trust
        if not self._is_there():
            raise InputError(f"{path} is not a run folder: it has no run.json")
        self.patience = patience
        self.manifest: dict[str, Any] = self.read_json("run")
        if self.manifest.get("format") not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {self.manifest.get('format')}, and this raytransfer reads "
                f"formats up to {FORMAT}; upgrade raytransfer"
            )

    @property
    def config(self) -> dict[str, Any]:
        """The config that ran, with every default filled in. A sweep leaves those to its trials."""
        return self.manifest["config"]

    @property
    def is_sweep(self) -> bool:
        return "sweep" in self.config

    @property
    def summary(self) -> dict[str, Any]:
        """Results so far; `finished` says whether they are all there."""
        if not self.has("summary.json"):
            return {"experiment": self.config["experiment"], "finished": False, "stages": []}
        return self.read_json("summary")

    def has(self, name: str) -> bool:
        return self.reach(lambda: (self.path / name).exists() or not self.still_there())

    def names(self, folder: str) -> list[str]:
        if not self.has(folder):
            return []
        return self.reach(lambda: sorted(entry.name for entry in (self.path / folder).iterdir()))

    def metrics(self, name: str) -> pd.DataFrame:
        """The history of one training loop, up to its last checkpoint; empty if there is none."""
        return self.read_table(f"metrics/{name}")

    def trial(self, number: int) -> Any:
        """One trial of a sweep, which is a run of its own."""
        return type(self)(self.path / trial_name(number), trust=self.trust)

    def trials(self) -> pd.DataFrame:
        """A row for each trial: its config in dotted keys, its results and its node."""
        if self.is_sweep:
            return self._swept_trials()
        table = self.read_table("trials")
        if table.empty:
            table = pd.DataFrame([scalars(self.summary)])
        return _beside(dotted(self.config), table)

    def _swept_trials(self) -> pd.DataFrame:
        rows = self.read_json("trials") if self.has("trials.json") else []
        if self.config["experiment"] != "match" or not rows:
            return pd.DataFrame(rows)
        tables = [self.read_table(f"{trial_name(row['trial'])}/trials") for row in rows]
        return pd.concat(map(_beside, rows, tables, strict=True), ignore_index=True)

    def read_table(self, name: str) -> pd.DataFrame:
        """Empty if it has not been written. Names stay text, even `NA` or `007`."""
        load = partial(from_csv, text_columns=TEXT_COLUMNS)
        return self.read(f"{name}.csv", load) if self.has(f"{name}.csv") else pd.DataFrame()

    def read_parts(self, name: str) -> list[dict[str, np.ndarray]]:
        """The pieces that a stage has saved on its way."""
        files = [file for file in self.names(name) if file.endswith(".npz")]
        return [self.read_arrays(f"{name}/{file.removesuffix('.npz')}") for file in files]

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        def load(file: BytesIO) -> dict[str, np.ndarray]:
            archive = Archive(file, f"{name}.npz")
            return archive.read(archive.names, _expected_frame_bytes(archive))

        return self.read(f"{name}.npz", load)

    def read_weights(self, name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """A network's weights and the arguments that build it."""

        def load(file: BytesIO) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
            weights = safetensors.numpy.load(file.getvalue())
            # safetensors gives metadata only for a file on a disk.
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            return weights, json.loads(header["__metadata__"]["arguments"])

        return self.read(f"{name}.safetensors", load)

    def read_json(self, name: str) -> Any:
        return self.read(f"{name}.json", json.load)

    def read[T](self, name: str, load: Callable[[BytesIO], T]) -> T:
        try:
            return load(BytesIO(self._content(name)))
        except (FileNotFoundError, *DAMAGE) as error:
            raise InputError(f"{self.path / name} is missing or damaged: {error}") from error

    def _content(self, name: str) -> bytes:
        return self.reach((self.path / name).read_bytes)

    def update_summary(self, results: Mapping[str, Any]) -> None:
        self.write_json("summary", {**self.summary, **results})

    def stage(self, name: str, work: Callable[[], Mapping[str, Any]]) -> None:
        """Do `work` and add its results to the summary, unless an earlier attempt did."""
        if name not in self.summary["stages"]:
            results = work()
            self.update_summary({**results, "stages": [*self.summary["stages"], name]})

    def add_part(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.write_arrays(f"{name}/{uuid4().hex}", arrays)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(f"{name}.csv", to_csv(table))

    def write_metrics(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.write_table(f"metrics/{name}", pd.DataFrame(rows))

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        np.savez_compressed(file := BytesIO(), allow_pickle=False, **arrays)
        self.write(f"{name}.npz", file.getbuffer())

    def write_weights(
        self, name: str, weights: dict[str, np.ndarray], arguments: Mapping[str, Any]
    ) -> None:
        content = safetensors.numpy.save(weights, {"arguments": json.dumps(arguments)})
        self.write(f"{name}.safetensors", content)

    def write_json(self, name: str, content: Any) -> None:
        self.write(f"{name}.json", json.dumps(content, indent=1, allow_nan=False) + "\n")

    def write(self, name: str, content: str | bytes | memoryview) -> None:
        def attempt() -> None:
            # Writing beneath a mount that has dropped would fork the run onto the local disk.
            self.still_there()
            write_atomically(self.path / name, content)

        self.reach(attempt)

    def remove(self, name: str) -> None:
        self.reach(lambda: remove(self.path / name))

    def reach[T](self, action: Callable[[], T]) -> T:
        """Do something with the storage, again and again while it is away."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return action()
            except OSError as error:
                lasting = False
                with suppress(OSError):
                    lasting = error.errno in LASTING and self._is_there()
                if lasting or time.monotonic() >= deadline:
                    raise
                time.sleep(1)

    def _is_there(self) -> bool:
        return (self.path / "run.json").is_file()

    def still_there(self) -> bool:
        if not self._is_there():
            raise OSError(f"{self.path} has gone")
        return True


def trial_name(number: int) -> str:
    return f"trial_{number:04d}"


def scalars(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in summary.items() if np.isscalar(value)}


def dotted(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_section = isinstance(value, dict)
        flat |= dotted(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def _expected_frame_bytes(archive: Archive) -> int:
    """A memory's frames may be large and very compressible, if its steps are there to use them."""
    if not {"frames", "states"} <= set(archive.names):
        return 0
    frames, states = archive.header("frames"), archive.header("states")
    if frames.dtype != np.uint8 or len(frames.shape) != 3 or len(states.shape) != 2:
        return 0
    is_used = frames.shape[0] <= 2 * math.prod(states.shape)
    return frames.nbytes if is_used and states.shape[0] <= MOST_MEMORY_STEPS else 0


def _beside(constants: Mapping[str, Any], table: pd.DataFrame) -> pd.DataFrame:
    columns = {key: [value] * max(len(table), 1) for key, value in constants.items()}
    return pd.DataFrame(columns).drop(columns=table.columns, errors="ignore").join(table)
