"""The files of a Minari dataset, read without Minari: its declared spaces, and its episodes."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, open_file

HDF5_SUFFIXES = (".hdf5", ".h5")
HDF5_FILE, METADATA_FILE = "main_data.hdf5", "metadata.json"
# What h5py, pyarrow and Pillow raise for a damaged file, and we for one that is not laid out so.
DAMAGE = (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError, RuntimeError)

Episode = Mapping[str, Any]
"""Minari's columns, each an array with a row a step, or a mapping of the parts of a space."""


class Files(NamedTuple):
    metadata: Mapping[str, Any]
    episodes: Iterator[Callable[[], Episode]]
    """What reads each, in order."""

    def space(self, name: str) -> gym.Space | None:
        """`observation_space` or `action_space`, if the dataset declares it."""
        if name not in self.metadata:
            return None
        try:
            return _space(json.loads(self.metadata[name]))
        except DAMAGE as error:
            raise ValueError(f"the {name} in its metadata cannot be used: {error}") from None


def is_minari(path: Place) -> bool:
    suffix = PurePath(path.name).suffix.lower()
    return suffix in HDF5_SUFFIXES or (suffix != ".npz" and path.exists() and not path.is_file())


@contextmanager
def explained(path: Place | str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot read {path} as a Minari dataset: {cause}") from None


@contextmanager
def open_files(path: Place) -> Iterator[Files]:
    """`path` is the dataset's folder, the `data` folder within it, or its HDF5 file."""
    if PurePath(path.name).suffix.lower() in HDF5_SUFFIXES:
        folder, hdf5 = path.parent, path
    else:
        folder = path / "data" if (path / "data").exists() else path
        hdf5 = folder / HDF5_FILE
    metadata = {}
    # Beside a file of another name, it would be another dataset's.
    if hdf5.name == HDF5_FILE and (folder / METADATA_FILE).exists():
        with explained(folder / METADATA_FILE), open_file(folder / METADATA_FILE) as stream:
            metadata = dict(json.loads(stream.read()))
    if metadata.get("data_format") in ("arrow", "parquet"):
        places = itertools.takewhile(_exists, (folder / str(n) for n in itertools.count()))
        yield Files(metadata, (partial(_table, each, metadata["data_format"]) for each in places))
    elif hdf5 is path or hdf5.exists():
        with _hdf5(hdf5) as file:
            names = itertools.takewhile(
                file.__contains__, map("episode_{}".format, itertools.count())
            )
            # Minari before 0.5 kept the metadata in the file.
            yield Files(metadata or file.attrs, (partial(file.get, name) for name in names))
    else:
        raise InputError(
            f"{path} is a folder with no data/{HDF5_FILE}; give a Minari dataset or a .npz file"
        )


def _exists(path: Place) -> bool:
    return path.exists()


@contextmanager
def _hdf5(path: Place) -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise InputError(f"reading {path} needs `pip install h5py`") from None
    with explained(path):
        stream = open_file(path)
    with stream:
        with explained(path):
            file = h5py.File(stream, "r")
        with file:
            yield file


def _table(folder: Place, kind: str) -> Episode:
    from pyarrow import feather, parquet

    with open_file(folder / f"part-0.{kind}") as stream:
        table = (parquet if kind == "parquet" else feather).read_table(stream)
    names = (name for name in table.column_names if name != "infos")
    columns = {name: _arrays(table[name].combine_chunks()) for name in names}
    # The other columns are padded to the length of the observations.
    padded = ("actions", "rewards", "terminations", "truncations")
    return columns | {name: columns[name][:-1] for name in padded}


def _arrays(column: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_struct(column.type):
        return {field.name: _arrays(column.field(field.name)) for field in column.type}
    if pa.types.is_fixed_size_list(column.type):
        return _arrays(column.flatten()).reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)


def _space(data: dict[str, Any]) -> gym.Space:
    match data["type"]:
        case "Box":
            low, high = (np.array(data[end], data["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Tuple":
            return spaces.Tuple(map(_space, data["subspaces"]))
        case "Dict":
            return spaces.Dict([(key, _space(part)) for key, part in data["subspaces"].items()])
    raise ValueError(f"it holds a {data['type']}, which has no fixed size")
