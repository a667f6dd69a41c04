"""What a trial costs beyond its own work, and a sweep on one core against two.

python -m benchmarks.sweep_scaling
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
import yaml

from benchmarks.costs import COMMAND, seconds, shell

SMOKE = Path(__file__).parents[1] / "tune_configs/smoke.yaml"
MAZE = {"env": "raytransfer.envs:Maze-v0"}
# As little work as a trial can do, so that the rest is Tune's and the run folder's.
TINY = {"experiment": "match", "source": MAZE, "target": MAZE, "methods": ["greedy"]}
TINY |= {"seeds": 1, "episodes": 1, "evaluation": {"episodes": 2}, "learner": {"max_steps": 10}}
TINY |= {"sweep": {"matching.mu": {"low": 0.1, "high": 0.9}}}


class Cost(NamedTuple):
    seconds: float
    driver_cpu_seconds: float
    report_seconds: float
    """Of the report command afterwards."""


def timed(cores: int, config: Path, *overrides: str) -> Cost:
    """The whole command."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        driver = psutil.Popen(
            [*COMMAND, "run", config, *overrides, "--out", out],
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        # Waits without reaping, so that the driver's own times can still be read.
        os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)
        cost = time.perf_counter() - started, sum(driver.cpu_times()[:2])
        if driver.wait():
            sys.exit(f"the sweep in {config} failed")
        return Cost(*cost, seconds(lambda: shell(*COMMAND, "report", out)))


def main() -> None:
    with TemporaryDirectory() as scratch:
        (tiny := Path(scratch, "tiny.yaml")).write_text(yaml.safe_dump(TINY))
        for count in (100, 1000):
            whole, driver, report = timed(2, tiny, f"tune.samples={count}")
            print(
                f"{count:,} nearly empty trials on two cores: {whole:.0f} s. A trial: "
                f"{1000 * whole / count:.0f} ms, and {1000 * driver / count:.0f} ms of the "
                f"driver's CPU. Their report: {report:.1f} s",
                flush=True,
            )
    longer = ("seeds=2", "correspondence.updates=1000")
    one, two = (timed(cores, SMOKE, *longer).seconds for cores in (1, 2))
    print(f"12 trials: {one:.0f} s on one core, {two:.0f} s on two: {one / two:.2f}x")


if __name__ == "__main__":
    main()
