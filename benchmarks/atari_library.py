"""`rank` on disguised Atari games, and transfers from a library that lacks the target's game.

    raytransfer run tune_configs/atari_library.yaml --out LIBRARY
    python -m benchmarks.atari_library LIBRARY OUT [--targets 50] [--absent 10]

Each result is a file in OUT, so the benchmark resumes.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

import raytransfer as rt
from raytransfer.sources.library import find_library


def disguise(rng: np.random.Generator) -> list[dict]:
    """A change of camera, and perhaps one of tone, some clutter, and other controls."""
    seed = int(rng.integers(1000))
    cameras = [
        [{"rotate": rng.uniform(0, 360)}],
        [{"flip": "horizontal"}, {"rotate": rng.uniform(0, 360)}],
        [{"zoom": rng.uniform(0.7, 0.9)}, {"shift": rng.uniform(-4, 4, 2).tolist()}],
        [{"lens": rng.uniform(0.1, 0.4)}],
        [{"perspective": rng.uniform(-0.3, 0.3)}, {"flip": "vertical"}],
    ]
    tones = [[], [{"invert": True}], [{"gamma": rng.uniform(0.5, 2)}], [{"contrast": 0.6}]]
    clutter = [
        [],
        [{"noise": rng.uniform(4, 12)}],
        [{"texture": {"strength": 25, "seed": seed}}],
        [{"overlay": {"lines": 3, "seed": seed}}],
        [{"distractor": {"size": 5, "seed": seed}}],
    ]
    kinds = cameras, tones, clutter, [[], [{"actions": seed}]]
    return [variant for kind in kinds for variant in kind[rng.integers(len(kind))]]


def ranked(library: str, target: dict, seed: int, out: Path) -> dict:
    started = time.monotonic()
    table = rt.rank(library, target, seed=seed, quiet=True)
    seconds, is_right = time.monotonic() - started, table.env == target["env"]
    return {
        "seconds": seconds,
        "first": bool(is_right[0]),
        "place_by_signature": int(table.distance.rank()[is_right].min()),
        "resemblance": table.resemblance[is_right].max(),
        "best_other": table.resemblance[~is_right].max(),
    }


def without_its_game(library: str, target: dict, seed: int, out: Path) -> dict:
    others = [name for name, run in find_library(library).items() if run.entry.env != target["env"]]
    config = {"experiment": "transfer", "source": others, "target": target, "seed": seed}
    config["evaluation"] = {"episodes": 5, "max_steps": 500}
    summary = rt.run(config, out=out, quiet=True).summary
    return {"failed": summary["verdict"] == "failed", "resemblance": summary.get("resemblance")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("out", type=Path)
    parser.add_argument("--targets", type=int, default=50)
    parser.add_argument("--absent", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1_000)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(options.seed)
    tasks = [run.config["source"] for run in find_library(options.library).values()]
    targets = [tasks[place] | {"variants": disguise(rng)} for place in rng.permutation(len(tasks))]
    for work, count in ((ranked, options.targets), (without_its_game, options.absent)):
        rows = []
        for number, target in enumerate(targets[:count]):
            out = options.out / f"{work.__name__}_{options.seed + number}"
            if not (file := out.with_suffix(".json")).exists():
                row = work(options.library, target, options.seed + number, out)
                file.write_text(json.dumps(row := {"env": target["env"]} | row))
                print(row, target["variants"], flush=True)
            rows.append(json.loads(file.read_text()))
        if rows:
            table = pd.DataFrame(rows).drop(columns="env").astype(float)
            print(table.agg(["sum", "median", "max"]).round(2))


if __name__ == "__main__":
    main()
