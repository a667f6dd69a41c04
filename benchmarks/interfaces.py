"""Each feature at two sizes, through the Python API, the command and a submitted job."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.costs import COMMAND, cost, seconds, shell
from benchmarks.dqn_throughput import on_ray
from benchmarks.features import Feature, features
from cluster import local

SUBMIT = [Path(sys.executable).with_name("ray"), "job", "submit", "--working-dir", ".", "--"]
SIZES = (1, 10)
COLUMNS = ["Feature", "Size", "API", "Command", "Job", "Beside the API"]


@contextmanager
def cluster(folder: Path) -> Iterator[dict[str, str]]:
    script = partial(shell, sys.executable, "cluster/local.py")
    script("start", "--nodes", 1, "--cpus", len(os.sched_getaffinity(0)), "--folder", folder)
    try:
        lines = (folder / "env.sh").read_text().replace("export ", "").splitlines()
        yield os.environ | dict(line.split("=") for line in lines)
    finally:
        script("stop", "--folder", folder)


def start_up() -> None:
    calls = {"--help": [*COMMAND, "--help"], "list": [*COMMAND, "list"]}
    for name, command in (calls | {"import": [sys.executable, "-c", "import raytransfer"]}).items():
        print(f"{name}: {seconds(partial(shell, *command), 5):.2f} s", flush=True)


def measure(scratch: Path) -> list[dict[str, str]]:
    rows: dict[str, tuple[Feature, dict[str, str]]] = {}
    # With Ray already started, as in a notebook.
    with on_ray():
        for both in zip(*(features(scratch, times) for times in SIZES), strict=True):
            for times, feature in zip(SIZES, both, strict=True):
                out = scratch / "API" / f"{feature.name}{times}"
                row = {"Feature": feature.name, "Size": feature.size}
                row["API"] = cost(partial(feature.call, out))
                rows[out.name] = feature, row | {"Beside the API": feature.beside(out)}
    for name, (feature, row) in rows.items():
        command = partial(shell, *COMMAND, *feature.arguments(scratch / "command" / name))
        row["Command"] = cost(command, psutil.Process().children)
    with cluster(scratch / "cluster") as env:
        for name, (feature, row) in rows.items():
            arguments = feature.arguments(scratch / "job" / name)
            job = partial(shell, *SUBMIT, *COMMAND, *arguments, env=env)
            row["Job"] = cost(job, partial(local.processes, scratch / "cluster"))
    return [row for _, row in rows.values()]


def main() -> None:
    start_up()
    with TemporaryDirectory() as scratch:
        table = measure(Path(scratch))
    for cells in (COLUMNS, *([row[column] for column in COLUMNS] for row in table)):
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
