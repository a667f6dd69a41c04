"""Libraries from .npy, .npz and CSV files, which hold weights by feature and then by action."""

import csv
import zlib
from io import BytesIO
from pathlib import PurePath
from zipfile import BadZipFile

import numpy as np

from raytransfer.errors import InputError
from raytransfer.matching.features import Basis, Waves
from raytransfer.matching.library import Library
from raytransfer.runs.storage import Place, file_size

MOST_BYTES = 4 << 30
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def import_library(path: Place, basis: Basis, actions: int, discount: float) -> Library:
    """Read `path`, or say why it does not fit the targets. RBF weights bring their own basis."""
    arrays = _read(path, basis.features * actions)
    weights = arrays["weights"]
    if weights.dtype.kind not in "fiu":
        raise InputError(f"{path} must hold numbers, not {weights.dtype}")
    if not weights.size:
        raise InputError(f"{path} is an empty library: it holds no sources")
    basis = _saved_basis(path, arrays, basis)
    if "discount" in arrays and arrays["discount"] != discount:
        raise InputError(
            f"{path} was trained with discount {arrays['discount']}, "
            f"and learner.discount is {discount}"
        )
    table, flat = (basis.features, actions), (basis.features * actions,)
    weights = weights[None] if weights.shape in (table, flat) else weights
    if weights.shape[1:] not in (table, flat):
        raise InputError(
            f"{path} has shape {weights.shape}; the targets need (sources, {table[0]}, {actions}) "
            f"or (sources, {flat[0]})"
        )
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


def _read(path: Place, width: int) -> dict[str, np.ndarray]:
    suffix = PurePath(path.name).suffix.lower()
    if suffix not in (".npy", ".npz", *TEXT_SUFFIXES):
        raise InputError(f"{path} is not a run's folder or a .npy, .npz or .csv file")
    try:
        if file_size(path) > MOST_BYTES:
            raise InputError("it is over 4 GiB; split it")
        if suffix in TEXT_SUFFIXES:
            return _read_csv(path, width)
        loaded = np.load(BytesIO(path.read_bytes()), allow_pickle=False)
        arrays = {"weights": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if "weights" in arrays:
            return arrays
        if len(arrays) <= 1:
            return {"weights": next(iter(arrays.values()), np.zeros(0))}
        names = np.array([f"{path}[{name}]" for name in arrays])
        return {"weights": np.stack(list(arrays.values())), "names": names}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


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
            raise InputError(
                f"line {reader.line_num} has {len(cells)} cells; the targets need {width} numbers "
                "in every row, after a name or not"
            )
        if named and cells[0].strip().casefold() in ("total", "totals", "grand total", "sum"):
            raise InputError(f"line {reader.line_num} looks like a total; remove or rename it")
        try:
            rows.append(np.array(numbers[named:], float))
        except ValueError as error:
            raise InputError(f"line {reader.line_num}: {error}") from None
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
