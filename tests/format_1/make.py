"""Makes runs.tar.xz: a run of every kind in format 1, and how each one acted.

Run it with the release that wrote the format first on the path, and the tests' modules after it:

    PYTHONPATH=CHECKOUT_OF_fbb6975:tests python tests/format_1/make.py
"""

import os
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from ray.rllib.algorithms.dqn import DQNConfig

import raytransfer as rt
from raytransfer.distributed.runtime import connected
from raytransfer.runs.folder import RunFolder

ARCHIVE = Path(__file__).absolute().with_name("runs.tar.xz")
SMALL = {"dynamics": {"memory_steps": 1000, "updates": 30}, "evaluation": {"episodes": 4}}
MIXED = {"env": "CartPole-v1", "variants": [{"mix_sensors": 5}, {"actions": [1, 0]}]}
TURNED = {"env": "toys:Catch-v0", "variants": [{"rotate": 90}, {"actions": [1, 2, 0]}]}
MAZE = {"env": "raytransfer.envs:Maze-v0"}
CATCH_DQN = {"steps": 16_000, "warmup_steps": 1000, "explore_steps": 5000, "n_step": 2}


def source(env, **keys):
    return SMALL | {"experiment": "source", "source": {"env": env, **keys}}


def transfer(name, target, **keys):
    settings = {"memory_steps": 1000, "selection_steps": 1000, "updates": 20} | keys
    config = {"experiment": "transfer", "source": name, "target": target}
    return config | {"correspondence": settings, "evaluation": {"episodes": 4}}


CONFIGS = {
    "source": source("toys:Catch-v0") | {"dqn": CATCH_DQN},
    "own_class": source("CartPole-v1", q="own_agents:Balancer"),
    "own_function": source("toys:Catch-v0", q="own_agents:local_class"),
    "stable_baselines": source("FrozenLake-v1", q="dqn.zip"),
    "rllib": source("CartPole-v1", q="checkpoint", allow_pickle=True),
    "vectors": transfer("own_class", MIXED),
    "frames": transfer("source", TURNED),
    "warp": transfer("source", TURNED | {"variants": [{"rotate": 90}]}, generator="warp"),
    "choice": transfer(["own_class", "rllib"], MIXED),
    "finetune": transfer("source", TURNED, updates=0)
    | {"experiment": "finetune", "finetune": {"steps": 2000}},
    "sweep": transfer("source", {"env": "toys:Catch-v0"}, generator="rotation", updates=100)
    | {"sweep": {"loss.model": [0, 1]}},
    "match": {"experiment": "match", "source": MAZE | {"vary": {"goal": [1, 2]}}, "target": MAZE}
    | {"seeds": 2, "episodes": 100},
}
# Each is stopped as it is about to record this stage.
UNFINISHED = {
    "unfinished_source": (CONFIGS["own_class"], "dynamics"),
    "unfinished_vectors": (CONFIGS["vectors"], "selection"),
    "unfinished_frames": (CONFIGS["frames"] | {"checkpoint_seconds": 0}, "training"),
}


def save_agents():
    sb3.DQN("MlpPolicy", "FrozenLake-v1", buffer_size=9, seed=0).save("dqn.zip")
    config = DQNConfig().environment("CartPole-v1").rl_module(model_config={"fcnet_hiddens": [8]})
    algorithm = config.build_algo()
    algorithm.save_to_path(Path("checkpoint").absolute())
    algorithm.stop()


def stop_at(last):
    stage = RunFolder.stage

    def stopping(folder, name, work):
        if name == last:
            if name == "training":
                work()
                folder.remove("trained.safetensors")
            raise KeyboardInterrupt
        stage(folder, name, work)

    return patch.object(RunFolder, "stage", stopping)


def record_actions(name):
    run = rt.load_run(name)
    task = run.config.get("target", run.config["source"])
    space = gym.make((task[0] if isinstance(task, list) else task)["env"]).observation_space
    space.seed(0)
    observations = np.stack([space.sample() for _ in range(8)])
    values = run.policy()(observations)
    np.savez(f"{name}.npz", observations=observations, values=values, score=run.evaluate().mean)


def without_logs(entry):
    entry.uname = entry.gname = ""
    is_log = entry.name.endswith(("ray.log", ".lock")) or "events.out" in entry.name
    return None if is_log or "checkpoints/train" in entry.name else entry


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    with Path("ray.log").open("w") as log, connected(None, 2, log):
        save_agents()
        for name, config in CONFIGS.items():
            rt.run(config, out=name)
            record_actions(name)
        for name, (config, stage) in UNFINISHED.items():
            with stop_at(stage), suppress(KeyboardInterrupt):
                rt.run(config, out=name)
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for name in [*CONFIGS, *UNFINISHED, *(f"{name}.npz" for name in CONFIGS), "dqn.zip"]:
            archive.add(name, filter=without_logs)
