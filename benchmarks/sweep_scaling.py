"""A sweep on one core and on two, and what a trial costs beyond its own work.

python -m benchmarks.sweep_scaling
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

import raytransfer as rt

SMOKE = Path(__file__).parents[1] / "tune_configs/smoke.yaml"
# As little work as a trial can do, so that the rest is Tune's and the run folder's.
MAZE = {"env": "raytransfer.envs:Maze-v0"}
TINY = {"experiment": "match", "source": MAZE, "target": MAZE, "methods": ["greedy"]}
TINY |= {"seeds": 1, "episodes": 1, "evaluation": {"episodes": 2}, "learner": {"max_steps": 10}}


def timed(cores: int, config: Path, *overrides: str) -> tuple[float, float, int]:
    """Seconds for the whole command, seconds within its trials, and their number."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "raytransfer", "run", config, *overrides, "--out", out],
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            capture_output=True,
            check=True,
        )
        seconds, trials = time.perf_counter() - started, rt.load_run(out).trials()
    return seconds, trials["seconds"].sum(), len(trials)


def main() -> None:
    with TemporaryDirectory() as scratch:
        (tiny := Path(scratch, "tiny.yaml")).write_text(yaml.safe_dump(TINY))
        for count in (100, 1000):
            sweep = ["sweep.matching.mu={low: 0.1, high: 0.9}", f"tune.samples={count}"]
            seconds, _, _ = timed(2, tiny, *sweep)
            driver = rt_driver_note()
            print(
                f"{count:,} nearly empty trials on two cores: {seconds:.0f} s{driver}", flush=True
            )
    one, two = (timed(cores, SMOKE, "seeds=2", "correspondence.updates=1500") for cores in (1, 2))
    print(
        f"{one[2]} trials: {one[0]:.0f} s on one core, {two[0]:.0f} s on two: {one[0] / two[0]:.2f}x"
    )


if __name__ == "__main__":
    main()
