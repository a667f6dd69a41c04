"""The stages that find a correspondence: its start, its training, and the choice between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_module, save_module
from raytransfer.correspondence.actions.effects import match_actions
from raytransfer.correspondence.actions.equivalent import settle_twins
from raytransfer.correspondence.frames.denoising import restores, round_trip_error
from raytransfer.correspondence.learner import Worker
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.selection import Choice, choose_by_play
from raytransfer.correspondence.starts import Memories, find_starts
from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.runtime import has_gpu, in_worker
from raytransfer.errors import DivergedError
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.mapping_loop import MappingLoop
from raytransfer.experiments.plans import TransferPlan
from raytransfer.runs.checkpoints import CHECKPOINTS, pausing_on_signal
from raytransfer.runs.folder import Row
from raytransfer.sources.library import Source
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

# Of the selection budget, for each start that nearly ties. Games must keep most for twin actions.
FRAME_HEAT_SHARE, VECTOR_HEAT_SHARE = 0.1, 0.2
TRAIN_RECORDS = f"{CHECKPOINTS}/train"
CLUTTER = f"{CHECKPOINTS}/clutter"


@dataclass
class Mapping:
    plan: TransferPlan
    source: Source
    job: Job
    recorded: Callable[[], Memory]
    """Gives M_T, which a resumed run may not need."""

    def learn(self) -> None:
        """Save the one to keep as `correspondence`."""
        self.job.folder.stage("start", self._find_start)
        self.job.folder.stage("training", self._train)
        self.job.folder.stage("selection", self._select)

    @cached_property
    def memories(self) -> Memories:
        source, target = self.source, self.recorded().without_flashes()
        actions = source.q.actions, self.plan.target.actions
        return Memories(source.random_memory, source.memory, target, actions)

    def _find_start(self) -> dict[str, Any]:
        config, folder, memories = self.plan.config, self.job.folder, self.memories
        torch.manual_seed(derive_seed(config.seed, "generators"))
        with self.job.progress.stage("Aligning"):
            starts = find_starts(memories, config.correspondence)
            share = FRAME_HEAT_SHARE if memories.target.pixels else VECTOR_HEAT_SHARE
            budget = int(share * self.plan.selection_steps) * len(starts)
            choice = self._play([start.pair for start in starts], budget, "heats")
        pair, results, clutter = starts[choice.winner]
        if clutter is not None:
            folder.write_arrays(CLUTTER, {"frames": clutter.round().short().numpy()})
        save_module(folder, "start", pair)
        if config.correspondence.is_aligned:
            save_module(folder, "correspondence", pair)
        steps = len(self.recorded())
        return {"memory_steps": steps, "target_steps": steps + choice.steps, **results}

    def _problem(self, start: Correspondence) -> Problem:
        source, folder, target = self.source, self.job.folder, self.memories.target
        if start.wiring:
            target = replace(target, actions=np.array(start.wiring.actions)[target.actions])
        clutter = torch.tensor(folder.read_arrays(CLUTTER)["frames"]) if restores(start) else None
        memories = source.memory, source.random_memory, target
        return Problem(source.q, source.dynamics, *memories, clutter)

    def _train(self) -> dict[str, Any]:
        job, config, settings = self.job, self.plan.config, self.plan.config.correspondence
        if not settings.updates:
            return {}
        start = load_module(job.folder, "start", Correspondence)
        checkpoints = job.checkpoints("correspondence", config)
        loop = MappingLoop(start, self._problem(start), config, self.plan.target, checkpoints)
        with (
            job.progress.stage("Learning the correspondence", settings.updates) as advance,
            pausing_on_signal(job.root),
        ):

            def receive(row: Row) -> None:
                advance(row["update"], f"loss {row['total']:.3f}")
                job.report("correspondence", row)

            if in_worker() and settings.workers == 1:
                outcome = loop(Worker(device=torch.device("cuda" if has_gpu() else "cpu")), receive)
            else:
                from raytransfer.distributed.train import train_on_workers

                use_gpu = settings.device != "cpu" and capacity("GPU") >= settings.workers
                storage = job.folder.path / TRAIN_RECORDS
                results = train_on_workers(loop, settings.workers, use_gpu, receive, storage)
                outcome = results[0][1] | {"train_nodes": [node for node, _ in results]}
            if outcome.pop("paused"):
                raise KeyboardInterrupt
        return outcome

    def _select(self) -> dict[str, Any]:
        """A lower loss need not play better, so training must beat a start that can play."""
        folder, summary = self.job.folder, self.job.folder.summary
        names = ["start"] if self.plan.config.correspondence.is_aligned else []
        names += ["trained"] if folder.has("trained.safetensors") else []
        if not names:
            raise DivergedError("the correspondence diverged; lower correspondence.learning_rate")
        pairs = [load_module(folder, name, Correspondence) for name in names]
        spent = summary["target_steps"]
        left = self.plan.selection_steps - (spent - len(self.recorded()))
        results: dict[str, Any] = {}
        with self.job.progress.stage("Choosing the map to keep"):
            if restores(pairs[0]):
                problem = self._problem(pairs[0])
                errors = [round_trip_error(pair, problem) for pair in pairs]
                choice = Choice(int(np.argmin(errors)), 0, [])
            else:
                choice = self._play(pairs, left // (2 if pairs[0].wiring else 1), "selection")
            pair, steps = pairs[choice.winner], choice.steps
            if pair.wiring:
                steps += self._rewire(pair, left - steps)
                results["action_map"] = pair.wiring.actions
        save_module(folder, "correspondence", pair)
        return results | {
            "target_steps": spent + summary.get("play_steps", 0) + steps,
            "kept": names[choice.winner],
            "selection_rewards": dict(zip(names, choice.rewards, strict=False)),
        }

    def _rewire(self, pair: Correspondence, budget: int) -> int:
        """Again, now that frames are clean. Gives the target steps spent."""
        source, _, target, actions = self.memories
        match = match_actions(source, target, pair.to_source, actions)
        pair.wiring, seed = None, derive_seed(self.plan.config.seed, "twins")
        values = as_policy(pair.target_q(self.source.q))
        pair.wiring, steps = settle_twins(self.plan.target, values, match, budget, seed)
        return steps

    def _play(self, pairs: Sequence[Correspondence], budget: int, purpose: str) -> Choice:
        policies = [as_policy(pair.target_q(self.source.q)) for pair in pairs]
        seed = derive_seed(self.plan.config.seed, purpose)
        return choose_by_play(self.plan.target, policies, budget, seed)
