"""What each worker runs: the learner, with checkpoints and the paper's rounds of play."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import save_module
from raytransfer.config.schema import TargetExperiment
from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.frames.denoising import RestoringLearner, restores
from raytransfer.correspondence.learner import Learner, Worker
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.runs.checkpoints import Checkpoints, Order
from raytransfer.runs.folder import Row
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Rollout
from raytransfer.tasks.seeds import derive_seed

GALLERY_SHARES = (0, 0.1, 0.3, 1)
# Each term is near 1 when all is well.
DIVERGED_FROM = 1e6


@dataclass
class Record:
    """What the first worker keeps beside the learner."""

    best: dict[str, Tensor] | None = None
    best_score: float = float("-inf")
    best_update: int = 0
    play_steps: int = 0
    gallery: dict[int, Tensor] = field(default_factory=dict)
    """One target state as it was mapped, by update."""


@dataclass(frozen=True)
class MappingLoop:
    start: Correspondence
    problem: Problem
    config: TargetExperiment
    target: Task
    checkpoints: Checkpoints

    def __call__(self, worker: Worker, emit: Callable[[Row], None]) -> dict[str, Any]:
        """The first worker saves `trained`, unless it diverged with nothing to show."""
        config, settings = self.config, self.config.correspondence
        seed = derive_seed(config.seed, "correspondence")
        kind = RestoringLearner if restores(self.start) else Learner
        learner = kind(deepcopy(self.start), self.problem, config.loss, settings, seed, worker)
        record, leads = Record(), worker.rank == 0
        if saved := self.checkpoints.load():
            learner.restore(saved["learner"])
            record = Record(**saved["record"])
        rows = self.checkpoints.rows("correspondence")
        if leads:
            for row in rows:
                emit(row)
            self._add_to_gallery(learner, record)
        order, diverged = Order.CARRY_ON, False
        with ExitStack() as stack:
            if leads and settings.play_every:
                rollout = stack.enter_context(closing(Rollout(self.target, settings.play_games)))
            for row in learner.learn():
                rows.append(row)
                terms = (value for name, value in row.items() if name not in ("update", "total"))
                if diverged := not all(value < DIVERGED_FROM for value in terms):
                    break
                if leads:
                    every, update = settings.play_every, learner.update
                    if every and (update % every == 0 or update == settings.updates):
                        row["selection_score"] = self._play(learner, rollout, record)
                    self._add_to_gallery(learner, record)
                    emit(row)
                    order = self.checkpoints.after_step(
                        lambda: {"learner": learner.state(), "record": vars(record)}
                    )
                if order := _agreed(order, worker):
                    break
        if leads and order is not Order.PAUSE:
            self._save(learner, record, diverged)
        played = {"play_steps": record.play_steps, "chosen_at_update": record.best_update}
        flags = {"diverged": diverged, "stopped_early": order is Order.STOP}
        return {
            "paused": order is Order.PAUSE,
            **(played if record.best else {}),
            **{name: True for name, is_set in flags.items() if is_set},
        }

    def _playable(self, learner: Learner) -> Correspondence:
        return learner.pair.for_play(self.problem.source_random_memory, self.problem.target_memory)

    def _play(self, learner: Learner, rollout: Rollout, record: Record) -> float:
        """One batch of games, on the same starts in every round. A tie goes to the later map."""
        pair = self._playable(learner)
        settings = self.config.evaluation.model_copy(update={"episodes": rollout.envs.count})
        policy = as_policy(pair.target_q(self.problem.q))
        returns, steps = rollout.play(policy, settings, derive_seed(self.config.seed, "rounds"))
        record.play_steps += steps
        if (mean := float(np.mean(returns))) >= record.best_score:
            record.best = pair.state_dict()
            record.best_score, record.best_update = mean, learner.update
        return mean

    def _add_to_gallery(self, learner: Learner, record: Record) -> None:
        due = sum(learner.update >= share * learner.settings.updates for share in GALLERY_SHARES)
        is_due = self.problem.target_memory.pixels and len(record.gallery) < due
        if is_due and learner.update not in record.gallery:
            with torch.no_grad():
                mapped = learner.pair.to_source(self._example().to(learner.worker.device))
            record.gallery[learner.update] = mapped[0, -1].round().clamp(0, 255).byte().cpu()

    def _example(self) -> Tensor:
        """A target state in which something moves where little does, such as a ball."""
        memory = self.problem.target_memory
        states, _, next_states = gather(memory, np.linspace(0, len(memory) - 1, 20).astype(int))
        moves = (states != next_states)[:, -1].flatten(1).float()
        rarity = (moves / moves.sum(dim=0).clamp(min=1) ** 4).sum(dim=1)
        return states[rarity.argsort()[10]][None]

    def _save(self, learner: Learner, record: Record, diverged: bool) -> None:
        folder = self.checkpoints.folder
        self.checkpoints.write_metrics()
        if record.gallery:
            mapped = torch.stack(list(record.gallery.values())).numpy()
            frame = self._example()[0, -1].byte().numpy()
            folder.write_arrays(
                "gallery", {"updates": list(record.gallery), "frame": frame, "mapped": mapped}
            )
        if record.best:
            learner.pair.load_state_dict(record.best)
            save_module(folder, "trained", learner.pair)
        elif not diverged:
            save_module(folder, "trained", self._playable(learner))


def _agreed(order: Order, worker: Worker) -> Order:
    """The first worker's order, on every worker."""
    votes = torch.zeros(len(Order), device=worker.device)
    votes[order] = worker.rank == 0
    worker.average([votes])
    return Order(int(votes.argmax()))
