"""Acting with a run whose policy is a network."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from torch import nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.saved import agent_spaces, load_agent
from raytransfer.analysis.statistics import Estimate, mean_interval
from raytransfer.config.schema import EvaluationConfig
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.adapted import AdaptedAgent
from raytransfer.correspondence.episode import record_episode
from raytransfer.correspondence.export import RawPolicy
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.saved import load_pair
from raytransfer.correspondence.wrapper import AsSource
from raytransfer.errors import InputError
from raytransfer.hardware import keep_freed_memory, torch_threads
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import write_atomically
from raytransfer.sources.library import find_source
from raytransfer.tasks.actions import action_size, is_continuous
from raytransfer.tasks.given import EnvLike, as_env, as_task
from raytransfer.tasks.observations import Layout, TaskSpaces
from raytransfer.tasks.rollouts import play
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.stored import (
    named_task,
    plain_spaces,
    played_spaces,
    played_task,
    saved_spaces,
)


class Replay:
    """Reads each part of the run when it is first needed. `agent` stands in for the stored one."""

    def __init__(self, folder: RunFolder, agent: Agent | None = None) -> None:
        self._folder, self._given = folder, agent
        config = folder.config
        start = config.get("finetune", {}).get("start", "transfer")
        self._maps = config["experiment"] in ("transfer", "finetune") and start == "transfer"
        is_finetuned = start == "scratch" or folder.has("finetuned.safetensors")
        self._agent_name = "finetuned" if is_finetuned else "q"
        if not folder.has(f"{'correspondence' if self._maps else self._agent_name}.safetensors"):
            raise InputError(f"{folder.path} has not saved a policy yet")

    def policy(self) -> Callable[[Any], np.ndarray]:
        self.adapted.check_values()
        return self.adapted.values

    def act(self, observations: Any) -> np.ndarray:
        return self.adapted.act(observations)

    def exportable(self) -> tuple[nn.Module, gym.Space]:
        if not self.adapted.agent.storable:
            raise InputError(
                "the agent is a function, or a module that torch cannot trace, so it cannot be "
                "exported; use wrap"
            )
        return RawPolicy(self.adapted), self.adapted.spaces.observations

    def wrap(self, env: EnvLike) -> gym.Env:
        return AsSource(as_env(env), self._pair, self._source_spaces(), self._target_spaces)

    def evaluate(
        self, episodes: int, seed: int, gif: str | Path | None, env: EnvLike | None
    ) -> Estimate:
        folder, adapted = self._folder, self.adapted
        settings = EvaluationConfig(**folder.config["evaluation"] | {"episodes": episodes})
        keep_freed_memory()
        with torch_threads(1), ExitStack() as stack:
            layout = adapted.spaces.layout
            task = stack.enter_context(as_task(env, layout)) if env else played_task(folder)
            own = adapted.spaces.actions
            if (task.continuous, task.actions) != (is_continuous(own), action_size(own)):
                raise InputError(f"the policy has actions {own}, and {task} {task.action_space}")
            if gif:
                from raytransfer.analysis.animation import episode_gif

                gif_seed = derive_seed(seed, "replay", 1)
                episode = record_episode(task, adapted.agent, adapted.pair, settings, gif_seed)
                write_atomically(Path(gif), episode_gif(episode))
            played = play(task, adapted.policy, settings, derive_seed(seed, "replay"))
        return mean_interval(played.returns)

    @cached_property
    def adapted(self) -> AdaptedAgent:
        folder, pair = self._folder, self._pair
        if not (self._given or folder.has(f"{self._agent_name}.safetensors")):
            raise InputError(
                f"{folder.path} holds no agent, since a function cannot be stored; let yours play "
                "the environment that wrap gives"
            )
        agent = self._given or load_agent(folder, self._agent_name)
        if self._agent_name == "finetuned":
            # It has learned the target's own actions.
            pair = pair.with_actions(None)
        return AdaptedAgent(agent, pair, self._target_spaces)

    @cached_property
    def _pair(self) -> Correspondence:
        if self._maps:
            return load_pair(self._folder, "correspondence")
        return Correspondence.unchanged(self._folder.summary["observations"]["state_shape"])

    @cached_property
    def _target_spaces(self) -> TaskSpaces:
        if spaces := saved_spaces(self._folder, "played"):
            return spaces
        action_map = self._pair.action_map
        _, actions, _ = agent_spaces(self._folder, self._agent_name)
        if isinstance(action_map, ActionMap):
            actions = len(action_map.performs)
        return played_spaces(self._folder, actions)

    def _source_spaces(self) -> TaskSpaces:
        folder = self._folder
        if not self._maps:
            return self._target_spaces
        if spaces := saved_spaces(folder, "source"):
            return spaces
        # Format 1 names its source, which may have gone since.
        state_shape, actions, _ = agent_spaces(folder)
        source = folder.summary.get("chosen_source", folder.config["source"])
        with suppress(InputError):
            if isinstance(source, dict):
                spaces = named_task(source, folder).spaces
            else:
                spaces = played_spaces(find_source(source), actions)
            if spaces.layout.state_shape == state_shape:
                return spaces
        if (layout := self._target_spaces.layout).state_shape != state_shape:
            layout = Layout(state_shape if layout.pixels else state_shape[1:], state_shape)
        return plain_spaces(layout, actions)
