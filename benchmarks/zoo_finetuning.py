"""The baseline for changed physics: an agent trained on in the target by Stable-Baselines3."""

import json
from typing import Any
from zipfile import ZipFile

import gymnasium as gym
import torch

from benchmarks.zoo import ZooAgent, load_model

# The critics see a buffer of the agent's own play before anything is updated.
FIRST_STEPS = 1_000
INHERITED = ("gamma", "tau", "batch_size", "top_quantiles_to_drop_per_net")


def finetuned(agent: ZooAgent, target: gym.Env, steps: int, seed: int) -> Any:
    """A SAC or TQC model after `steps` in `target`, from its saved critics and temperature."""
    model = load_model(agent)
    with ZipFile(agent.model) as archive, archive.open("pytorch_variables.pth") as file:
        model.log_ent_coef.data = torch.load(file, "cpu", weights_only=True)["log_ent_coef"].data
    with ZipFile(agent.model) as archive:
        saved = json.loads(archive.read("data"))
    vars(model).update({key: saved[key] for key in INHERITED if key in saved})
    model.set_env(target)
    model.set_random_seed(seed)
    model.learning_starts, model.gradient_steps = 0, 0
    model.learn(FIRST_STEPS)
    model.gradient_steps = 1
    return model.learn(steps - FIRST_STEPS, reset_num_timesteps=False)
