"""Each agent of an RL Zoo folder, imported and in its own library, on the same seeds."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from benchmarks.zoo import ZooAgent, library_policy, load_model, zoo_agents
from raytransfer.agents.modules import as_policy
from raytransfer.experiments.agent_files import import_agent
from raytransfer.tasks.actions import to_env
from raytransfer.tasks.environments import BorrowedTask

Act = Callable[[np.ndarray], np.ndarray]
COLUMNS = ["Agent", "Its library", "Imported", "Largest action gap", "Library, µs", "Imported, µs"]


def play(env: gym.Env, act: Act, episodes: int) -> tuple[float, np.ndarray]:
    """The mean return, and the observations that were acted on."""
    total, seen = 0.0, []
    for seed in range(episodes):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            seen.append(observation)
            observation, reward, terminated, truncated, _ = env.step(act(observation[None])[0])
            total, ended = total + float(reward), terminated or truncated
    return total / episodes, np.array(seen)


def microseconds(act: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray) -> float:
    """Of CPU time, for a batch of one."""
    start, few = time.process_time(), inputs[:200]
    for each in few:
        act(each[None])
    return (time.process_time() - start) / len(few) * 1e6


def compare(agent: ZooAgent, episodes: int) -> list[Any]:
    with closing(agent.make_env()) as env:
        task = BorrowedTask(env)
        policy = as_policy(import_agent(str(agent.folder), task, allow_pickle=False))

        def imported(batch: np.ndarray) -> np.ndarray:
            return to_env(task.action_space, policy(task.spaces.states(batch)))

        own = library_policy(load_model(agent))
        (expected, seen), (score, _) = play(env, own, episodes), play(env, imported, episodes)
    gap = np.abs(own(seen) - imported(seen)).max()
    times = microseconds(own, seen), microseconds(policy, task.spaces.states(seen))
    scores = f"{expected:,.0f}", f"{score:,.0f}"
    return [agent, *scores, f"{gap:.0e}" if gap else 0, *map(round, times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds ALGORITHM/TASK_1/TASK.zip, as the zoo's agents do")
    parser.add_argument("--episodes", type=int, default=3)
    arguments = parser.parse_args()
    if not (agents := zoo_agents(arguments.folder)):
        parser.error(f"{arguments.folder} holds no ALGORITHM/TASK_1/TASK.zip")
    torch.set_num_threads(1)
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    for agent in agents:
        print("|", " | ".join(map(str, compare(agent, arguments.episodes))), "|", flush=True)


if __name__ == "__main__":
    main()
