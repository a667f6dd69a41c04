"""From a sweep's lists, ranges, cases and seeds to the points that it tries."""

import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raytransfer.config.changes import Changes, flattened
from raytransfer.config.schema import Config, Range, SweepKeys
from raytransfer.errors import InputError

MOST_TRIALS = 10_000
Point = dict[str, Any]
"""What sets one trial apart: values by dotted key, and the name of its `case`."""


class Sweep(NamedTuple):
    keys: SweepKeys
    written: dict[str, Any]
    """The config as it was given. Defaults are left to each trial, since they depend on it."""
    trials: list[tuple[Point, Config]]


class Needs(NamedTuple):
    """Of one trial."""

    runners: int = 0
    """Remote EnvRunners."""
    train_workers: int = 0
    gpus: int = 0
    """In the trial's own process."""
    train_gpus: int = 0


def most_needed(needs: Sequence[Needs]) -> dict[str, int]:
    return {
        "CPU": max(max(1, need.runners + need.train_workers) for need in needs),
        "GPU": max(need.gpus + need.train_gpus for need in needs),
    }


def swept_keys(section: Any, prefix: str = "") -> dict[str, Any]:
    """A sweep's keys in dotted form, however they were nested."""
    if not isinstance(section, dict | None):
        raise InputError("sweep: should hold lines such as `loss.cycle: [0, 1, 10]`")
    flat: dict[str, Any] = {}
    for key, value in (section or {}).items():
        nested = isinstance(value, dict) and not value.keys() & {"low", "high"}
        more = swept_keys(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
        if doubled := more.keys() & flat:
            raise InputError(f"sweep: key {doubled.pop()!r} is given twice")
        flat |= more
    return flat


def point_changes(keys: SweepKeys, point: Point, kind: str) -> Changes:
    """What `point` and its case change in the config of an experiment of this `kind`."""
    name = point.get("case", "")
    case = flattened(keys.cases.get(name, {}).items(), kind, f"case {name!r}")
    swept = flattened((item for item in point.items() if item[0] != "case"), kind, "sweep")
    if both := case.keys() & swept:
        origin = "seeds" if both == {"seed"} and keys.seeds > 1 else "sweep"
        raise InputError(f"{min(both)} is in both {origin} and case {name!r}; keep one")
    return case | swept


def sweep_points(keys: SweepKeys, seed: int) -> list[Point]:
    """Every point on one seed comes before any on the next, and all seeds meet the same draws."""
    ranges = {key: span for key, span in keys.sweep.items() if isinstance(span, Range)}
    lists: dict[str, Any] = {key: row for key, row in keys.sweep.items() if key not in ranges}
    if fixed := set(keys.sweep).union(*keys.cases.values()) & {"experiment", "case"}:
        raise InputError(f"a sweep cannot vary {fixed.pop()!r}")
    if keys.tune.samples > 1 and not ranges:
        raise InputError("tune.samples needs a {low, high} range in sweep; to repeat, use seeds")
    if keys.seeds > 1 and "seed" in keys.sweep:
        raise InputError("give either seeds or sweep.seed, not both")
    lists = {"case": list(keys.cases), **lists} if keys.cases else lists
    count = math.prod(map(len, lists.values())) * keys.tune.samples * keys.seeds
    if count > MOST_TRIALS:
        raise InputError(f"the sweep has {count:,} trials; the most is {MOST_TRIALS:,}")
    lists = {"seed": range(seed, seed + keys.seeds), **lists} if keys.seeds > 1 else lists
    drawn = {key: draw(span, keys.tune.samples, seed, key) for key, span in ranges.items()}
    return [
        dict(zip(lists, chosen, strict=True)) | {key: row[sample] for key, row in drawn.items()}
        for chosen in itertools.product(*lists.values())
        for sample in range(keys.tune.samples)
    ]


def draw(span: Range, count: int, seed: int, purpose: str) -> list[Any]:
    """A larger count only adds values at the end."""
    shares = np.random.default_rng([seed, zlib.crc32(purpose.encode())]).random(count)
    whole = isinstance(span.low, int) and isinstance(span.high, int)
    low, high = span.low, span.high + whole
    values = low * (high / low) ** shares if span.log else low + shares * (high - low)
    if whole:
        return np.floor(values).astype(int).tolist()
    return [float(f"{value:.6g}") for value in values]
