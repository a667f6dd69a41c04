"""Libraries from .npy, .npz and CSV files, which hold weights by feature and then by action."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import PurePath

import numpy as np
from numpy.lib.format import read_array

from raytransfer.errors import InputError
from raytransfer.matching.features import Basis, Waves
from raytransfer.matching.library import Library
from raytransfer.runs.archives import open_archive
from raytransfer.runs.storage import Place, file_size

MOST_BYTES = 4 << 30
DESCRIPTIONS = ("names", "discount", *Waves._fields)
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def import_library(path: Place, basis: Basis, actions: int, discount: float) -> Library:
    """Read `path`, or say why it does not fit the targets. RBF weights bring their own basis."""
    suffix = PurePath(path.name).suffix.lower()
    if suffix not in (".npy", ".npz", *TEXT_SUFFIXES):
        raise InputError(f"{path} is not a run's folder or a .npy, .npz or .csv file")
    with _explained(path):
        if file_size(path) > MOST_BYTES:
            raise ValueError("it is over 4 GiB; split it")
        if suffix == ".npz":
            arrays = _read_npz(path, basis, actions)
        elif suffix == ".npy":
            arrays = {"weights": read_array(BytesIO(path.read_bytes()), allow_pickle=False)}
        else:
            arrays = _read_csv(path, basis.features * actions)
    weights = arrays["weights"]
    basis = _checked_basis(path, weights.shape, weights.dtype, arrays, basis, actions)
    if "discount" in arrays and not np.array_equal(arrays["discount"].ravel(), [discount]):
        raise InputError(
            f"{path} was trained with discount {arrays['discount']}, "
            f"and learner.discount is {discount}"
        )
    table = (basis.features, actions)
    with np.errstate(over="ignore"):
        weights = weights.reshape(-1, *table).transpose(0, 2, 1).astype(np.float32, order="C")
    names = arrays.get("names", np.array([f"{path}[{row}]" for row in range(len(weights))]))
    if names.shape != (len(weights),):
        raise InputError(f"{path} has {len(weights)} sources and {names.size} names")
    names = names.astype(str)
    if len(set(names)) < len(names):
        raise InputError(f"{path} gives two sources the same name")
    if len(broken := names[~np.isfinite(weights).all(axis=(1, 2))]):
        raise InputError(f"{path}: source {broken[0]} holds NaN or infinity")
    return Library(weights, names, basis)


def _checked_basis(
    path: Place,
    shape: tuple[int, ...],
    dtype: np.dtype,
    arrays: dict[str, np.ndarray],
    targets: Basis,
    actions: int,
) -> Basis:
    """The basis of weights of this shape and type, which need not have been unpacked."""
    if dtype.kind not in "fiu":
        raise InputError(f"{path} must hold numbers, not {dtype}")
    if 0 in shape:
        raise InputError(f"{path} is an empty library: it holds no sources")
    basis = _saved_basis(path, arrays, targets)
    table, flat = (basis.features, actions), (basis.features * actions,)
    if not {shape, shape[1:]} & {table, flat}:
        raise InputError(
            f"{path} has shape {shape}; the targets need (sources, {table[0]}, {actions}) "
            f"or (sources, {flat[0]})"
        )
    return basis


def _saved_basis(path: Place, arrays: dict[str, np.ndarray], targets: Basis) -> Basis:
    saved = [np.asarray(arrays.get(name, []), np.float32) for name in Waves._fields]
    frequencies, phases = (np.ascontiguousarray(array) for array in saved)
    if not phases.size:
        if targets.tabular:
            return targets
        raise InputError(
            f"{path} has no basis, and RBF weights mean nothing without theirs: save "
            "`frequencies` and `phases` beside `weights`, as a match run's library.npz does"
        )
    if targets.tabular or frequencies.shape != (targets.state_size, *phases.shape[-1:]):
        raise InputError(f"{path} is on another basis than the targets need, which is {targets}")
    if phases.ndim != 1 or not all(np.isfinite(array).all() for array in saved):
        raise InputError(f"{path}: `frequencies` and `phases` must be a finite matrix and vector")
    return Basis(len(phases), Waves(frequencies, phases))


@contextmanager
def _explained(path: Place) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_npz(path: Place, basis: Basis, actions: int) -> dict[str, np.ndarray]:
    """`weights` and what describes them, or else one table in each array."""
    with open_archive(path) as archive:
        if not archive.names:
            return {"weights": np.zeros(0)}
        tables = ["weights"] if "weights" in archive.names else archive.names
        described = [name for name in DESCRIPTIONS if name in set(archive.names) - set(tables)]
        headers = [archive.header(name) for name in tables]
        if len(shapes := {header.shape for header in headers}) > 1:
            raise ValueError("it has no `weights`, and its arrays are not tables of one shape")
        shape = (len(tables), *shapes.pop()) if len(tables) > 1 else shapes.pop()
        arrays = archive.read(described)
        _checked_basis(path, shape, headers[0].dtype, arrays, basis, actions)
        weights = list(archive.read(tables).values())
    if len(tables) == 1:
        return arrays | {"weights": weights[0]}
    return {"weights": np.stack(weights), "names": np.array([f"{path}[{n}]" for n in tables])}


def _read_csv(path: Place, width: int) -> dict[str, np.ndarray]:
    """A source in each row, perhaps after its name. Titles and a header may come first."""
    lines = path.read_bytes().decode("utf-8-sig").splitlines()
    longest = max(lines, key=len, default="")
    fitting = (mark for mark in ";\t|," if longest.count(mark) >= width - 1)
    separator = next(fitting, max(",;\t| ", key=longest.count))
    rows: list[np.ndarray] = []
    names: list[str] = []
    named = False
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        numbers = [cell.replace(",", ".") for cell in cells] if separator != "," else cells
        if not cells or (not rows and _is_heading(numbers, width)):
            continue
        named = named if rows else len(cells) == width + 1
        if len(cells) != width + named:
            raise ValueError(
                f"line {reader.line_num} has {len(cells)} cells; the targets need {width} numbers "
                "in every row, after a name or not"
            )
        if named and cells[0].strip().casefold() in ("total", "totals", "grand total", "sum"):
            raise ValueError(f"line {reader.line_num} looks like a total; remove or rename it")
        try:
            rows.append(np.array(numbers[named:], float))
        except ValueError as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
        names.append(f"{path}[{cells[0].strip() if named else len(names)}]")
    return {"weights": np.array(rows).reshape(-1, width), "names": np.array(names, str)}


def _is_heading(cells: list[str], width: int) -> bool:
    """Words, or the column numbers that pandas writes."""
    wordy = not any(map(_is_number, cells[1:] or cells))
    return wordy or cells[-width:] == [str(column) for column in range(width)]


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
