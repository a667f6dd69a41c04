"""Ranking several sources by how much a target resembles their tasks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from raytransfer.agents.saved import agent_action_space, agent_spaces, load_memory
from raytransfer.analysis.verdict import RESEMBLES_FROM
from raytransfer.config.schema import TaskConfig
from raytransfer.correspondence.method import Method
from raytransfer.correspondence.problem import RandomPlay, TaskShape
from raytransfer.hardware import keep_freed_memory
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

# A source this far below the best in resemblance is not worth a correspondence.
NEAR_BEST = 0.15


@dataclass(frozen=True)
class Comparison:
    """A target to set sources beside."""

    method: Method
    memory: Memory
    actions: ActionSpace
    seed: int

    def resemblances(self, batch: Sequence[tuple[str, RunFolder]]) -> dict[str, float]:
        keep_freed_memory()
        found, target = {}, self.memory.without_flashes()
        for key, source in batch:
            torch.manual_seed(derive_seed(self.seed, "generators"))
            own = load_memory(source, "random_memory").without_flashes()
            random = RandomPlay(own, target, shape_of(source).action_space, self.actions)
            found[key] = self.method.resemblance(random)
        return found


def shape_of(source: RunFolder) -> TaskShape:
    return TaskShape(agent_spaces(source)[0], agent_action_space(source))


def one_for_each_task(sources: Mapping[str, RunFolder]) -> dict[str, RunFolder]:
    """Random play is the same for all agents of a task, so the longest memory stands for them."""
    by_length = sorted(sources, key=lambda n: (sources[n].config["dynamics"]["memory_steps"], n))
    return {_task_of(sources[name]): sources[name] for name in by_length}


def ranking(
    sources: Mapping[str, RunFolder], resemblances: Mapping[str, float], shortlist: int
) -> list[Row]:
    """A row for each source, the best first. `resemblances` are by `one_for_each_task`'s keys."""
    rows: list[Row] = [
        {
            "source": name,
            "resemblance": resemblances[_task_of(source)],
            "source_score": source.summary["score"],
        }
        for name, source in sources.items()
    ]
    rows.sort(key=lambda row: (-row["resemblance"], -row["source_score"], row["source"]))
    bar = max(rows[0]["resemblance"] - NEAR_BEST, RESEMBLES_FROM)
    near = sum(row["resemblance"] >= bar for row in rows)
    count = min(max(near, 1), shortlist)
    return [row | {"shortlisted": place < count} for place, row in enumerate(rows)]


def _task_of(source: RunFolder) -> str:
    """With its observations, since one id may have meant other things in other runs."""
    task = [source.config["source"][key] for key in TaskConfig.model_fields]
    return json.dumps([task, source.summary["observations"]], sort_keys=True)
