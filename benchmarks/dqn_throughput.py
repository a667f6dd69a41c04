"""Pong steps a second while learning: ours, stock RLlib DQN, and Stable-Baselines3.

All three train the same network on batches of 64 every 16 steps, with 5-step returns, from 16
emulators. Each runs alone in a fresh process, and is timed after its warm-up.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from raytransfer.config.schema import DQNConfig, TaskConfig
from raytransfer.progress import Progress
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import collect

SETTINGS = DQNConfig(warmup_steps=1_000, replay_steps=20_000, clip_rewards=True)
PONG = TaskConfig(env="ALE/Pong-v5")
PEER_SECONDS = 12
# Long enough for replay to fill and wrap around twice.
OWN_STEPS = 66_000


@contextmanager
def on_ray() -> Iterator[None]:
    from raytransfer.distributed.runtime import connected

    with (
        TemporaryDirectory() as scratch,
        Progress().other_output_to(Path(scratch, "log")) as log,
        connected(None, 1, log),
    ):
        yield


def rate(advance: Callable[[], int]) -> float:
    """Steps a second, where `advance` trains a little and gives the steps so far."""
    while (first := advance()) < 2 * SETTINGS.warmup_steps:
        pass
    started = time.perf_counter()
    while True:
        steps, seconds = advance() - first, time.perf_counter() - started
        if seconds >= PEER_SECONDS:
            return steps / seconds


def ours() -> dict[str, Any]:
    from raytransfer.distributed.dqn import build_dqn
    from raytransfer.distributed.runtime import driver_threads
    from raytransfer.hardware import torch_threads

    task, marks = Task(PONG), []
    with on_ray(), torch_threads(driver_threads(SETTINGS.runners)):
        algorithm = build_dqn(task, SETTINGS, collect(task, None, 1000, seed=0), seed=0)
        while algorithm.env_steps < OWN_STEPS:
            algorithm.train()
            marks.append((algorithm.env_steps, time.perf_counter()))
        buffer = algorithm.local_replay_buffer
        algorithm.stop()

    def speed(part: np.ndarray) -> float:
        steps, seconds = part[-1] - part[0]
        return float(steps / seconds)

    return {
        "rate": speed(np.array(marks)),
        "quarters": [speed(part) for part in np.array_split(np.array(marks), 4)],
        "bytes": buffer.nbytes / len(buffer),
    }


def stock_rllib(runners: int, batched: bool) -> dict[str, Any]:
    from benchmarks.peers import build_rllib

    with on_ray():
        algorithm = build_rllib(SETTINGS, runners, batched)
        speed = rate(lambda: int(algorithm.train()["num_env_steps_sampled_lifetime"]))
        result = algorithm.train()
        algorithm.stop()
    updates = result["learners"]["default_policy"]["num_module_steps_trained"] / SETTINGS.batch_size
    assert result["env_runners"]["num_env_steps_sampled"] / updates == SETTINGS.steps_per_update
    return {"rate": speed}


def stable_baselines() -> dict[str, Any]:
    from benchmarks.peers import build_stable_baselines

    model = build_stable_baselines(Task(PONG), SETTINGS)
    return {"rate": rate(lambda: model.learn(512, reset_num_timesteps=False).num_timesteps)}


def alone(contender: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(contender, *arguments).result()


def main() -> None:
    print(f"Pong on {os.cpu_count()} CPUs\n{'':<38}{'steps/s':>8}{'ours is':>9}")
    own = alone(ours)
    print(f"{'raytransfer':<38}{own['rate']:>8,.0f}", flush=True)
    peers = {
        "Stock RLlib, remote runner": (stock_rllib, 1, False),
        "Stock RLlib, local runner": (stock_rllib, 0, False),
        "Stock RLlib, our emulator batch": (stock_rllib, 0, True),
        "Stable-Baselines3, our emulator batch": (stable_baselines,),
    }
    for name, call in peers.items():
        speed = alone(*call)["rate"]
        print(f"{name:<38}{speed:>8,.0f}{own['rate'] / speed:>8.1f}x", flush=True)
    print("Ours by quarter of the run:", ", ".join(f"{speed:,.0f}" for speed in own["quarters"]))
    print(f"Our replay: {own['bytes']:,.0f} bytes a step")


if __name__ == "__main__":
    main()
