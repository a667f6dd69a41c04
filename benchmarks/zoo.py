"""The agents in a folder of the RL Zoo's layout, and Stable-Baselines3's own way to play them."""

import json
import pickle
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import torch
import yaml

# The zoo's tasks that Gymnasium has retired, and their nearest successors.
MUJOCO = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
SUCCESSORS = {f"{name}-v3": f"{name}-v4" for name in MUJOCO} | {
    "LunarLander-v2": "LunarLander-v3",
    "LunarLanderContinuous-v2": "LunarLanderContinuous-v3",
    "Pendulum-v0": "Pendulum-v1",
}
# Ant-v3 had places for contact forces, which were all zero when the zoo's agents were trained.
ENV_KWARGS = {"Ant-v4": {"use_contact_forces": True, "contact_force_range": (0, 0)}}
IN_CONTRIB = ("qrdqn", "tqc", "trpo")


class ZooAgent(NamedTuple):
    algorithm: str
    """As the zoo's folders spell it, such as `sac`."""
    env: str
    """The id of the task that it plays today."""
    model: Path
    """Its zip."""

    def __str__(self) -> str:
        return f"{self.algorithm.upper()} {self.env}"

    @property
    def folder(self) -> Path:
        return self.model.parent

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return ENV_KWARGS.get(self.env, {})

    def make_env(self) -> gym.Env:
        """Its task, with the wrappers that its config names."""
        path = self.model.with_suffix("") / "config.yml"
        config = dict(yaml.load(path.read_text(), yaml.BaseLoader)[0]) if path.exists() else {}
        with warnings.catch_warnings(action="ignore"):
            env = gym.make(self.env, **self.env_kwargs)
        wrappers = config.get("env_wrapper", [])
        for wrapper in wrappers if isinstance(wrappers, list) else [wrappers]:
            [(name, arguments)] = wrapper.items() if isinstance(wrapper, dict) else [(wrapper, {})]
            env = resolve_name(name)(env, **{k: yaml.safe_load(v) for k, v in arguments.items()})
        return env


def zoo_agents(folder: str | Path) -> list[ZooAgent]:
    """Each ALGORITHM/TASK_N/TASK.zip in `folder`."""
    return [
        ZooAgent(model.parents[1].name, SUCCESSORS.get(model.stem, model.stem), model)
        for model in sorted(Path(folder).glob("*/*/*.zip"))
        if model.parent.name.startswith(model.stem)
    ]


def load_model(agent: ZooAgent) -> Any:
    """Its model in Stable-Baselines3, behind its VecNormalize. This unpickles, so trust the files.

    Old zips name Gym's classes and hold another Python's bytecode, so the model is built afresh
    and given their weights.
    """
    from stable_baselines3.common.save_util import json_to_data
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs: Any = DummyVecEnv([agent.make_env])
    if (statistics := agent.model.with_suffix("") / "vecnormalize.pkl").exists():
        envs = _normalised(envs, statistics)
    with ZipFile(agent.model) as archive, archive.open("policy.pth") as file:
        weights, saved = (
            torch.load(file, "cpu", weights_only=False),
            json.loads(archive.read("data")),
        )
    data = json_to_data(json.dumps({key: saved[key] for key in ("policy_class", "policy_kwargs")}))
    settings = {key: value for key, value in data["policy_kwargs"].items() if key != "device"}
    if isinstance(layers := settings.get("net_arch"), list) and isinstance(layers[0], dict):
        settings["net_arch"] = layers[0]
    options = {"use_sde": True} if saved.get("use_sde") else {}
    library = import_module("sb3_contrib" if agent.algorithm in IN_CONTRIB else "stable_baselines3")
    model = getattr(library, agent.algorithm.upper())(
        data["policy_class"], envs, policy_kwargs=settings, device="cpu", **options
    )
    model.policy.load_state_dict(weights)
    return model


def library_policy(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    """The model's `predict`, from a batch of raw observations."""
    normaliser = model.get_vec_normalize_env()

    def act(batch: np.ndarray) -> np.ndarray:
        batch = normaliser.normalize_obs(batch) if normaliser else batch
        return model.predict(batch, deterministic=True)[0]

    return act


def _normalised(envs: Any, path: Path) -> Any:
    from stable_baselines3.common.vec_env import VecNormalize

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        saved = vars(_WithoutGym(file).load())
    settings = {key: saved[key] for key in ("norm_obs", "clip_obs", "epsilon")}
    normaliser = VecNormalize(envs, training=False, norm_reward=False, **settings)
    if normaliser.norm_obs:
        normaliser.obs_rms = saved["obs_rms"]
    return normaliser


class _Ignored:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _WithoutGym(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_old = module.startswith(("gym.", "numpy.random")) or name == "VecNormalize"
        return _Ignored if is_old else super().find_class(module, name)
