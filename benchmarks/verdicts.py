"""Is a transfer ever worse than the unchanged agent, and is its verdict right?

    python -m benchmarks.verdicts FOLDER [--only vectors|frames]

Each result is replayed in a plain Gymnasium loop, on seeds of its own. FOLDER keeps the sources and
each finished row, so the same command carries on.
"""

import json
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer

import raytransfer as rt
from benchmarks.changed_tasks import FRAME_TARGETS, GAMES, VECTOR_TARGETS, Maker, Target, own_task

USEFUL_SHARE, MOST_HARM = 0.25, 0.1
# Episodes for a run's own scores, and for the replay.
VECTOR_EPISODES, FRAME_EPISODES = (20, 40), (3, 4)


def main(folder: Path, only: str = "", seeds: int = 3, first_seed: int = 0) -> None:
    torch.set_num_threads(1)
    targets = {"vectors": VECTOR_TARGETS, "frames": FRAME_TARGETS}.get(only)
    (folder / "rows").mkdir(parents=True, exist_ok=True)
    rows = []
    for target in targets or VECTOR_TARGETS + FRAME_TARGETS:
        for seed in range(first_seed, first_seed + seeds):
            file = folder / "rows" / f"{target.source} {target.name} {seed}.json".replace("/", "by")
            if not file.exists():
                file.write_text(
                    json.dumps(measure(target, source_run(target.source, folder), seed))
                )
            rows.append(json.loads(file.read_text()))
    table = pd.DataFrame(rows)
    print(table.round(2).to_string())
    harmed = (table["gain"] < -MOST_HARM).sum()
    print(table["verdict"].value_counts().to_dict(), f"on {len(table) // seeds} targets")
    print(f"{table['is_right'].sum()} verdicts are right; {harmed} runs did harm")
    print(f"The least gain over the unchanged agent is {table['gain'].min():+.2f} of the source's")


@cache
def source_run(source: str, folder: Path) -> rt.Run:
    if source in GAMES:
        return rt.load_run(source)
    if (folder / source).exists() and (run := rt.load_run(folder / source)).summary["finished"]:
        return run
    return rt.run({"experiment": "source", "env": source}, out=folder / source, quiet=True)


def measure(target: Target, source: rt.Run, seed: int) -> dict[str, Any]:
    own_episodes, episodes = FRAME_EPISODES if target.source in GAMES else VECTOR_EPISODES
    result = rt.adapt(source, None, target.make, seed=seed, episodes=own_episodes, quiet=True)
    known, verdict = baselines(target, source, episodes), result.summary["verdict"]
    is_applied = result.summary["kept"] != "unchanged"
    score = known["unchanged"]
    if any(change.endswith("delay") for change in result.summary["changes"]) and is_applied:
        score = replay(lambda: result.wrap(target.make()), source.act, episodes)
    elif is_applied:
        score = replay(target.make, result.act, episodes)
    gap = known["source"] - known["random"]

    def is_useful(value: float) -> bool:
        return value - known["random"] >= USEFUL_SHARE * gap and value > known["constant"]

    truths = {
        "helped": is_useful(score) and score > known["unchanged"],
        "unchanged": is_useful(score) and not is_applied,
        "failed": not (is_useful(score) or is_useful(known["unchanged"])),
    }
    row = {"task": target.source, "target": target.name, "seed": seed, "verdict": verdict}
    gain = (score - known["unchanged"]) / abs(gap)
    row |= {"kept": result.summary["kept"], "withdrawn": "withdrawn_score" in result.summary}
    return row | {"is_right": bool(truths[verdict]), "gain": gain, "score": score, **known}


@cache
def baselines(target: Target, source: rt.Run, episodes: int) -> dict[str, float]:
    with closing(target.make()) as env:
        actions, rng = int(env.action_space.n), np.random.default_rng(0)
    constants = (replay(target.make, lambda _, a=a: [a], 2) for a in range(actions))
    return {
        "unchanged": replay(target.make, source.act, episodes),
        "random": replay(target.make, lambda _: rng.integers(actions, size=1), episodes),
        "constant": max(constants),
        "source": target.reward_factor * home_score(target.source, source, episodes),
    }


@cache
def home_score(name: str, source: rt.Run, episodes: int) -> float:
    return replay(partial(own_task, name), source.act, episodes)


def replay(make: Maker, act: Callable[[Any], Any], episodes: int) -> float:
    total = 0.0
    with closing(make()) as env:
        for episode in range(episodes):
            (observation, _), ended = env.reset(seed=1_000_000 + episode), False
            while not ended:
                observation, reward, terminated, truncated, _ = env.step(act(observation[None])[0])
                total, ended = total + float(reward), terminated or truncated
    return total / episodes


if __name__ == "__main__":
    typer.run(main)
