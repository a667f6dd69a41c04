"""`adapt`, with its defaults, on the RL Zoo's agents under changed sensors, actuators and physics.

    python -m benchmarks.zoo_transfers FOLDER OUT [--only physics] [--finetune]

Each result is a file in OUT, so the benchmark resumes, and several copies may share the work.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout

import raytransfer as rt
from benchmarks.changed_bodies import returns
from benchmarks.zoo import ZooAgent, library_policy, load_model, zoo_agents
from benchmarks.zoo_cases import Case, cases
from benchmarks.zoo_finetuning import finetuned
from raytransfer.analysis.statistics import mean_interval

EPISODES = 20
SCORES = ("score", "no_transfer_score", "random_score", "source_score")


def transfer(case: Case, agent: ZooAgent, seed: int) -> dict:
    act = library_policy(load_model(agent))
    target, started = case.make(act, seed), time.process_time()
    summary = rt.adapt(
        agent.folder, agent.make_env, target.env, case.steps, seed, EPISODES, quiet=True
    ).summary
    row = {"seconds": time.process_time() - started}
    row |= {
        key: summary.get(key) for key in (*SCORES, "verdict", "kept", "target_steps", "changes")
    }
    if target.by_hand:
        row["by_hand"] = np.mean(returns(target.env, target.by_hand, EPISODES, seed))
    return row


def finetune(case: Case, agent: ZooAgent, seed: int) -> dict:
    act, started = library_policy(load_model(agent)), time.process_time()
    model = finetuned(agent, case.make(act, seed).env, case.steps, seed)
    seconds = time.process_time() - started
    scores = returns(case.make(act, seed).env, library_policy(model), EPISODES, seed)
    return {"finetuned": np.mean(scores), "finetuning_seconds": seconds}


def measure(work, case: Case, agent: ZooAgent, seed: int, out: Path) -> None:
    file = out / f"{work.__name__} {case.env} {case.change} {seed}.json"
    try:
        with FileLock(f"{file}.lock", timeout=0):
            if not file.exists():
                names = {"suite": case.suite, "env": case.env, "change": case.change, "seed": seed}
                file.write_text(json.dumps(row := names | work(case, agent, seed)))
                print(row, flush=True)
    except Timeout:
        pass


def report(out: Path) -> None:
    rows = pd.DataFrame(json.loads(file.read_text()) for file in out.glob("*.json"))
    rows = rows.groupby(["suite", "env", "change", "seed"]).first()
    rows = rows.reindex(columns=[*SCORES, "by_hand", "finetuned", "seconds"]).astype(float)
    gains = rows.sub(rows["random_score"], axis=0)
    rows["recovered"] = gains["score"] / gains["source_score"]
    # A ratio to a baseline that is no better than random play means nothing.
    baselines = gains.where(gains.gt(0.02 * gains["source_score"], axis=0))
    rows["of_by_hand"] = gains["score"] / baselines["by_hand"]
    rows["ratio"] = gains["score"] / baselines["no_transfer_score"]
    rows["finetuned_ratio"] = gains["finetuned"] / baselines["no_transfer_score"]
    by_case = rows.groupby(["suite", "env", "change"])
    table = by_case.mean().assign(
        lowest=by_case["score"].min(),
        highest=by_case["score"].max(),
        seconds=by_case["seconds"].max(),
    )
    print(table.round(2).to_string())
    if "physics" in rows.index:
        for column in ("ratio", "finetuned_ratio"):
            logs = np.log(rows.loc["physics", column].dropna().clip(lower=0.01))
            means = logs.groupby(["env", "change"]).mean().tolist()
            if len(means) > 1:
                low, high = np.exp(mean_interval(means)[1:])
                print(f"{column}: {np.exp(np.mean(means)):.2f} [{low:.2f}, {high:.2f}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="agents in the RL Zoo's layout")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", default="", help="a pattern that `suite env change` must hold")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--finetune", action="store_true", help="run the baseline for physics")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    gym.logger.min_level = gym.logger.ERROR
    options.out.mkdir(parents=True, exist_ok=True)
    agents = {(agent.env, agent.algorithm): agent for agent in zoo_agents(options.folder)}
    for seed in options.seeds:
        for case in cases():
            agent = agents.get((case.env, case.algorithm))
            if not (agent and re.search(options.only, f"{case.suite} {case.env} {case.change}")):
                continue
            if not options.finetune:
                measure(transfer, case, agent, seed, options.out)
            elif case.suite == "physics" and case.algorithm in ("sac", "tqc"):
                measure(finetune, case, agent, seed, options.out)
    report(options.out)


if __name__ == "__main__":
    main()
