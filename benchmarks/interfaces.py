"""Each feature's time and peak memory through the Python API, the command and a submitted job.

All three meet the usual size. The API also meets ten times that, since what the other two add
does not depend on size. Memory is the proportional set size of all processes, Ray's included.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import psutil
import yaml

import raytransfer as rt
from benchmarks.dqn_throughput import on_ray
from benchmarks.sweep_scaling import MAZE, TINY
from cluster import local
from raytransfer.analysis.findings import scores

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "raytransfer"]
MIXED = {"env": "CartPole-v1", "variants": [{"mix_sensors": 21}, {"shift_sensors": -1}]}


def features(scratch: Path, size: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A name, what grows, and a config. The later ones use the first one's agent."""
    dqn = {"steps": 12_000 * size}
    yield "source", "DQN steps", {"experiment": "source", "env": "CartPole-v1", "dqn": dqn}
    source = str(scratch / "api1/source")
    vectors = {"experiment": "transfer", "source": source, "target": MIXED}
    yield (
        "vectors",
        "steps",
        vectors | {"correspondence": {"memory_steps": 2000 * size, "updates": 0}},
    )
    vectors["correspondence"] = {"updates": 0, "shortlist": 2}
    copies = [str(scratch / f"copy{number}") for number in range(2 * size)]
    for copy in copies:
        shutil.copytree(source, copy, dirs_exist_ok=True)
    yield "choice", "sources", vectors | {"source": copies}
    finetune = {"steps": 4_000 * size}
    yield "finetune", "DQN steps", vectors | {"experiment": "finetune", "finetune": finetune}
    frames = {"experiment": "transfer", "source": "pong"}
    frames |= {"target": {"env": "ALE/Pong-v5", "variants": [{"rotate": 290}, {"lens": 0.1}]}}
    frames |= {"evaluation": {"episodes": 2, "max_steps": 400}}
    settings = {"memory_steps": 1500 * size, "updates": 50 * size, "selection_steps": 0}
    yield "frames", "steps and updates", frames | {"correspondence": settings}
    family = MAZE | {"vary": {"goal": {"low": 0, "high": 60}, "slip": {"low": 0.0, "high": 0.2}}}
    match = {"experiment": "match", "target": MAZE, "methods": ["auto", "greedy"]}
    yield "match", "sources", match | {"source": family | {"count": 200 * size}}
    yield "sweep", "trials", TINY | {"tune": {"samples": 100 * size}}


def cost(work: Callable[[], Any], roots: Callable[[], list[psutil.Process]]) -> str:
    """Of `work`, in the trees of processes under `roots`."""
    done, peak = Event(), [0]

    def watch() -> None:
        # Seldom, since reading a process's memory takes milliseconds.
        while not done.wait(1 if peak[0] else 0.2):
            with suppress(psutil.Error):
                tree = {each for root in roots() for each in (root, *root.children(True))}
                peak[0] = max(peak[0], sum(map(_memory, tree)))

    Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    work()
    done.set()
    return f"{time.perf_counter() - started:.1f} s" + f", {peak[0] / 1e9:.1f} GB" * bool(peak[0])


def cost_here(work: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    return cost(partial(work, *arguments, **options), lambda: [psutil.Process()])


def cost_of_command(*arguments: Any) -> str:
    return cost(partial(shell, *COMMAND, *arguments), psutil.Process().children)


def _memory(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def shell(*command: Any, **options: Any) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=ROOT, **options)


@contextmanager
def cluster(folder: Path) -> Iterator[dict[str, str]]:
    shell(
        sys.executable, "cluster/local.py", "start", "--nodes", 1, "--cpus", 2, "--folder", folder
    )
    try:
        lines = (folder / "env.sh").read_text().replace("export ", "").splitlines()
        yield os.environ | dict(line.split("=") for line in lines)
    finally:
        shell(sys.executable, "cluster/local.py", "stop", "--folder", folder)


def through_the_api(scratch: Path, table: dict[str, dict[str, str]]) -> None:
    """With Ray already started, as in a notebook."""
    with on_ray():
        for size, column in ((1, "api"), (10, "api, 10x")):
            for name, grows, config in features(scratch, size):
                out = scratch / f"api{size}" / name
                row = table.setdefault(name, {"what grows": grows})
                row[column] = cost_here(rt.run, config, out=out, quiet=True)
                if size == 10 and name not in ("sweep", "choice"):
                    own, baseline, *_ = scores(rt.load_run(out).summary).items()
                    row["at 10x"] = "; ".join(f"{k} {v.mean:+.1f}" for k, v in (own, baseline))
                (scratch / f"{name}{size}.yaml").write_text(yaml.safe_dump(config))


def without_ray(scratch: Path, table: dict[str, dict[str, str]]) -> None:
    small, large = (scratch / size / "sweep" for size in ("api1", "api10"))
    table["report"] = {
        "what grows": "trials",
        "api": cost_here(rt.report, [small]),
        "api, 10x": cost_here(rt.report, [large]),
        "command": cost_of_command("report", small),
        "at 10x": "command " + cost_of_command("report", large),
    }
    run = rt.load_run(scratch / "api1/vectors")
    table["evaluate"] = {
        "what grows": "episodes",
        "api": cost_here(run.evaluate, 20),
        "api, 10x": cost_here(run.evaluate, 200),
        "command": cost_of_command("evaluate", run.path),
    }


def start_up() -> None:
    calls = {"--help": [*COMMAND, "--help"], "list": [*COMMAND, "list"]}
    for name, command in (calls | {"import": [sys.executable, "-c", "import raytransfer"]}).items():
        started = time.perf_counter()
        for _ in range(5):
            shell(*command)
        print(f"{name}: {(time.perf_counter() - started) / 5:.2f} s")


def main() -> None:
    start_up()
    table: dict[str, dict[str, str]] = {}
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        through_the_api(scratch, table)
        for name, row in table.items():
            arguments = [scratch / f"{name}1.yaml", "--out", scratch / "command" / name]
            row["command"] = cost_of_command("run", *arguments)
        with cluster(scratch / "cluster") as env:
            submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--working-dir", "."]
            for name, row in table.items():
                arguments = [scratch / f"{name}1.yaml", "--out", scratch / "job" / name]
                job = partial(shell, *submit, "--", *COMMAND, "run", *arguments, env=env)
                row["job"] = cost(job, partial(local.processes, scratch / "cluster"))
        without_ray(scratch, table)
    columns = ["what grows", "api", "api, 10x", "command", "job", "at 10x"]
    print(" | ".join(["feature", *columns]))
    for name, row in table.items():
        print(" | ".join([name, *(row.get(column, "") for column in columns)]))


if __name__ == "__main__":
    main()
