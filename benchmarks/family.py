"""Choosing among 64 DQN agents, trained on CartPoles of varied physics, for 20 unseen ones.

    python -m benchmarks.family OUT [--seed 1000] [--transfer]

Each target's sensors are mixed. A pick is judged on the target's physics with its sensors as they
were, so that every way of picking gets the true map. `--transfer` also runs the whole transfer.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

import raytransfer as rt
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent
from raytransfer.analysis.statistics import mean_interval
from raytransfer.sources.library import find_library

ENV = "benchmarks.family:Pole-v0"
RANGES = {"length": (0.1, 2.5), "force_mag": (2.5, 40.0), "gravity": (3.0, 30.0)}
STEPS, EPISODES = 500, 20
LIBRARY = {
    "experiment": "source",
    "source": {"env": ENV},
    "dqn": {"steps": 20_000, "explore_steps": 5_000},
    "dynamics": {"memory_steps": 5_000, "updates": 500},
    "evaluation": {"episodes": 10},
    "sweep": {
        f"source.env_kwargs.{name}": {"low": low, "high": high, "log": True}
        for name, (low, high) in RANGES.items()
    },
    "tune": {"samples": 64},
}


def with_physics(env, **physics):
    vars(env).update(physics)
    env.polemass_length = env.masspole * env.length
    return env


if "Pole-v0" not in gym.registry:
    gym.register("Pole-v0", lambda **k: with_physics(CartPoleEnv(), **k), max_episode_steps=STEPS)


def true_score(physics: dict, policy) -> float:
    envs = with_physics(CartPoleVectorEnv(EPISODES, STEPS), **physics)
    observations, playing, steps = envs.reset(seed=12_345)[0], np.ones(EPISODES, bool), 0
    while playing.any():
        steps += playing.sum()
        observations, _, fell, ended, _ = envs.step(policy(observations[:, None]).argmax(axis=1))
        playing &= ~(fell | ended)
    return steps / EPISODES


def measure(library: str, policies: dict, seed: int, out: Path, transfers: bool) -> dict:
    rng = np.random.default_rng(seed)
    physics = {name: float(np.exp(rng.uniform(*np.log(span)))) for name, span in RANGES.items()}
    target = {"env": ENV, "env_kwargs": physics, "variants": [{"mix_sensors": seed}]}
    file = out / f"target_{seed}.json"
    row = json.loads(file.read_text()) if file.exists() else {}
    if "scores" not in row:
        row["scores"] = {name: true_score(physics, policy) for name, policy in policies.items()}
        row["random"] = true_score(physics, lambda states: rng.random((len(states), 2)))
    if "ranking" not in row:
        started = time.process_time()
        table = rt.rank(library, target, seed=seed, quiet=True)
        row |= {"seconds": time.process_time() - started, "ranking": table.to_dict("list")}
    file.write_text(json.dumps(row))
    table, scores = pd.DataFrame(row["ranking"]).set_index("source"), pd.Series(row["scores"])
    picked = {"`rank`": scores[table.index[0]]}
    for column in ("distance", "bellman_residual", "lsm_distance", "source_score"):
        evidence = -table[column] if column == "source_score" else table[column]
        # Ties, and picks without evidence, are by chance.
        tied = evidence.index[(evidence == evidence.min()) | evidence.isna().all()]
        picked[column] = scores[tied].mean()
    picked["a random pick"] = scores.mean()
    if transfers:
        config = {"experiment": "transfer", "source": library, "target": target, "seed": seed}
        summary = rt.run(config, out=out / f"transfer_{seed}", quiet=True).summary
        picked["the transfer's choice"] = scores[summary["chosen_source"]]
        picked["the transfer, with its own map"] = summary["score"]
    best = scores.max() - row["random"]
    shares = {name: (score - row["random"]) / best for name, score in picked.items()}
    return shares | {"seconds": row["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1_000)
    parser.add_argument("--targets", type=int, default=20)
    parser.add_argument("--transfer", action="store_true")
    options = parser.parse_args()
    library = str(rt.run(LIBRARY, out=options.out / "library").path)
    torch.set_num_threads(1)
    policies = {name: as_policy(load_agent(run)) for name, run in find_library(library).items()}
    seeds = range(options.seed, options.seed + options.targets)
    rows = [measure(library, policies, seed, options.out, options.transfer) for seed in seeds]
    print("Gain over random play, as a share of the best agent's in hindsight")
    for name, column in pd.DataFrame(rows).items():
        mean, low, high = mean_interval(column.tolist())
        print(f"  {name}: {mean:.2f} [{low:.2f}, {high:.2f}]")


if __name__ == "__main__":
    main()
