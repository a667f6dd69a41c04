"""A job for each feature, at any size, and what to set beside it."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import raytransfer as rt
from benchmarks import peers
from benchmarks.costs import seconds
from benchmarks.sweep_scaling import MAZE, TINY
from raytransfer.analysis.findings import scores

MIXED = {"env": "CartPole-v1", "variants": [{"mix_sensors": 21}, {"shift_sensors": -1}]}
BENT = {"env": "ALE/Pong-v5", "variants": [{"rotate": 290}, {"lens": 0.1}]}


class Feature(NamedTuple):
    name: str
    size: str
    call: Callable[[Path], Any]
    """Does it through the Python API, into a folder."""
    arguments: Callable[[Path], list[Any]]
    """Of the command that does the same."""
    beside: Callable[[Path], str]
    """A peer's time, or the baseline's score in the run in that folder."""


def features(scratch: Path, times: int) -> Iterator[Feature]:
    """Later ones use what earlier ones have left in `scratch`, through the API."""

    def experiment(name: str, size: str, config: dict[str, Any], beside: Any = _scores) -> Feature:
        (file := scratch / f"{name}{times}.yaml").write_text(yaml.safe_dump(config))
        return Feature(
            name,
            size,
            lambda out: rt.run(file, out=out, quiet=True),
            lambda out: ["run", file, "--out", out],
            beside,
        )

    steps = 3_000 * times
    config: dict[str, Any] = {"experiment": "source", "env": "CartPole-v1", "dqn": {"steps": steps}}
    peer = _timed("Stable-Baselines3", peers.train_stable_baselines)
    yield experiment("source", f"{steps:,} DQN steps", config, peer)

    source = scratch / "API/source10"
    vectors = {"experiment": "transfer", "source": str(source), "target": MIXED}
    config = vectors | {"correspondence": {"memory_steps": (steps := 1_000 * times), "updates": 0}}
    yield experiment("vectors", f"{steps:,} steps", config)

    vectors["correspondence"] = {"updates": 0, "shortlist": 1}
    copies = [_as_another_task(source, number) for number in range(times)]
    yield experiment("choice", f"{times} task" + "s" * (times > 1), vectors | {"source": copies})

    config = vectors | {"experiment": "finetune", "finetune": {"steps": steps}}
    yield experiment("finetune", f"{steps:,} DQN steps", config)

    settings = {"memory_steps": 500 * times, "updates": 10 * times, "selection_steps": 0}
    config = {"experiment": "transfer", "source": "pong", "target": BENT}
    config |= {"correspondence": settings, "evaluation": {"episodes": 2, "max_steps": 150}}
    yield experiment(
        "frames", "{memory_steps:,} steps, {updates} updates".format(**settings), config
    )

    family = MAZE | {"vary": {"goal": {"low": 0, "high": 60}, "slip": {"low": 0.0, "high": 0.2}}}
    config = {"experiment": "match", "target": MAZE, "methods": ["auto", "greedy"]}
    config["source"] = family | {"count": 100 * times}
    yield experiment("match", f"{100 * times:,} sources", config)

    size = f"{20 * times} trials"
    peer = _timed("bare Tune", peers.tune_nothing)
    yield experiment("sweep", size, TINY | {"tune": {"samples": 20 * times}}, peer)

    sweep = rt.load_run(scratch / f"API/sweep{times}")
    yield Feature(
        "report",
        size,
        partial(rt.report, [sweep]),
        lambda out: ["report", sweep.path, "--out", out],
        lambda _: (
            f"Tune's table alone {seconds(lambda: sweep.result_grid().get_dataframe()):.1f} s"
        ),
    )

    run, episodes = rt.load_run(scratch / "API/vectors10"), 10 * times
    yield Feature(
        "evaluate",
        f"{episodes} episodes",
        lambda _: run.evaluate(episodes),
        lambda _: ["evaluate", run.path, "--episodes", episodes],
        lambda _: f"a plain loop {seconds(partial(peers.play_plainly, run, episodes)):.1f} s",
    )


def _scores(out: Path) -> str:
    found = scores(rt.load_run(out).summary)
    own, *_ = found.values()
    plain = next(
        each for label, each in found.items() if label.endswith(("Unchanged agent", "at 0"))
    )
    return f"return {own.mean:+.1f}; no transfer {plain.mean:+.1f}"


def _timed(name: str, peer: Callable[[rt.Run], Any]) -> Callable[[Path], str]:
    return lambda out: f"{name} {seconds(partial(peer, rt.load_run(out))):.1f} s"


def _as_another_task(source: Path, number: int) -> str:
    """Under variants that change nothing, since agents of one task would be ranked as one."""
    copy = shutil.copytree(source, source.with_name(f"copy{number}"), dirs_exist_ok=True)
    manifest = json.loads((copy / "run.json").read_bytes())
    manifest["config"]["source"]["variants"] = [{"shift_sensors": 0}] * number
    (copy / "run.json").write_text(json.dumps(manifest))
    return str(copy)
