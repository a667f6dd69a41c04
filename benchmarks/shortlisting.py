"""Opening a library of 10,000 stored signatures and ordering it for a target, in a new process.

The entries are the bundled games', with noise on their signatures. There are no agents to load.
"""

import json
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from raytransfer.config.schema import TaskConfig
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.claims import open_or_create
from raytransfer.runs.folder import trial_name
from raytransfer.sources.library import INDEX, entry_of, find_library, find_source
from raytransfer.sources.ranking import by_signature
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import random_play


def build(path: Path, count: int) -> None:
    folder = open_or_create(path, {"experiment": "source", "sweep": {}})
    rng, games = np.random.default_rng(0), [entry_of(find_source(n)) for n in bundled_sources()]
    index = {}
    for number in range(count):
        entry = games[number % len(games)]
        noisy = {k: rng.normal(v, 0.1).round(3).tolist() for k, v in entry.signature.items()}
        index[trial_name(number)] = vars(replace(entry, signature=noisy, task_digest=str(number)))
        (path / trial_name(number)).mkdir()
    folder.write_json(INDEX, index)


def measure(path: str) -> None:
    target = Task(TaskConfig(env="ALE/Pong-v5", variants=[{"rotate": 30}]))
    memory, started = random_play(target, 5_000, seed=0), time.monotonic()
    entries = {name: source.entry for name, source in find_library(path).items()}
    rows = by_signature(entries, memory, target.actions)
    seconds, peak = time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    results = {"sources": len(rows), "first": rows[0]["env"], "seconds": round(seconds, 2)}
    print(json.dumps(results | {"peak GB": round(peak / 1e6, 2)}))


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        with TemporaryDirectory() as scratch:
            build(Path(scratch, "library"), 10_000)
            subprocess.run([sys.executable, "-m", __spec__.name, f"{scratch}/library"], check=True)
