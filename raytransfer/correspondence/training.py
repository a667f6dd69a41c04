"""The loop that each worker runs: a method's learner, with checkpoints and snapshots."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raytransfer.agents.modules import as_policy
from raytransfer.config.schema import EvaluationConfig
from raytransfer.correspondence.examples import telling_state
from raytransfer.correspondence.learner import Learner, Worker
from raytransfer.correspondence.method import Method, Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.player import Player
from raytransfer.correspondence.problem import Problem
from raytransfer.hardware import torch_threads
from raytransfer.runs.checkpoints import Checkpoints, Order
from raytransfer.runs.folder import Row
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Rollout
from raytransfer.tasks.seeds import derive_seed

GALLERY_SHARES = (0, 0.1, 0.3, 1)
# Each term is near 1 when all is well.
DIVERGED_FROM = 1e6
NOT_TERMS = ("update", "total", "episode_return")
Emit = Callable[[Row], None]


@dataclass(frozen=True)
class Trained:
    maps: dict[int, Correspondence] = field(default_factory=dict)
    """The candidates, by their number of updates; empty if training diverged before it had any."""
    history: list[Row] = field(default_factory=list)
    gallery: dict[str, Any] = field(default_factory=dict)
    """One target frame, and how it was mapped as training went on."""
    play_steps: int = 0
    """Target steps of the paper's rounds of play."""
    learning_steps: int = 0
    """Target steps that the learner played, out of the budget for selection."""
    diverged: bool = False
    order: Order = Order.CARRY_ON
    """What ended training early, if anything did."""
    nodes: list[str] = field(default_factory=list)
    """Of the Ray Train workers, if it ran on any."""


@dataclass
class _Progress:
    """What the first worker keeps beside the learner, and checkpoints with it."""

    best: dict[str, Tensor] | None = None
    """The weights that have done best in rounds of play."""
    best_score: float = float("-inf")
    best_update: int = 0
    play_steps: int = 0
    gallery: dict[int, Tensor] = field(default_factory=dict)
    snapshots: dict[int, dict[str, Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingLoop:
    method: Method
    start: Start
    problem: Problem
    target: Task
    evaluation: EvaluationConfig
    seed: int
    budget: int = 0
    """Target steps that a method which `plays_in_training` may take."""
    checkpoints: Checkpoints | None = None

    def __call__(self, worker: Worker, emit: Emit) -> Trained:
        """Only the first worker emits rows, and gives maps."""
        # One thread, so that the map is the same wherever it is trained.
        with torch_threads(1), ExitStack() as stack:
            start = replace(self.start, pair=deepcopy(self.start.pair))
            seed = derive_seed(self.seed, "correspondence")
            problem = self.problem
            if self.method.plays_in_training and self.budget:
                problem = replace(problem, player=Player(self.target, worker, self.budget))
            learner = self.method.learner(start, problem, seed, worker)
            progress, rows = self._resume(learner)
            config, leads, rollout = self.method.config, worker.rank == 0, None
            if leads:
                for row in rows:
                    emit(row)
                self._add_to_gallery(learner, progress)
            if leads and config.play_every:
                count = min(config.play_games, self.target.most_copies)
                rollout = stack.enter_context(closing(Rollout(self.target.counting_from(), count)))
            order, diverged = Order.CARRY_ON, False
            for row in learner.learn():
                rows.append(row)
                terms = (value for name, value in row.items() if name not in NOT_TERMS)
                if diverged := not all(value < DIVERGED_FROM for value in terms):
                    break
                if leads:
                    row |= self._keep(learner, rollout, progress)
                    emit(row)
                    order = self._save(learner, progress)
                if order := _agreed(order, worker):
                    break
            if not leads or order is Order.PAUSE:
                return Trained(order=order)
            maps = self._candidates(learner, progress, diverged)
            steps = progress.play_steps, learner.steps
            return Trained(maps, rows, self._gallery(progress), *steps, diverged, order)

    def _resume(self, learner: Learner) -> tuple[_Progress, list[Row]]:
        if not self.checkpoints:
            return _Progress(), []
        progress = _Progress()
        if saved := self.checkpoints.load():
            learner.restore(saved["learner"])
            progress = _Progress(**saved["record"])
        rows = self.checkpoints.rows("correspondence")
        # A learner may start again, if it cannot use the saved state.
        rows[:] = [row for row in rows if row["update"] <= learner.update]
        return progress, rows

    def _save(self, learner: Learner, progress: _Progress) -> Order:
        if not self.checkpoints:
            return Order.CARRY_ON
        return self.checkpoints.after_step(
            lambda: {"learner": learner.state(), "record": vars(progress)}
        )

    def _keep(self, learner: Learner, rollout: Rollout | None, progress: _Progress) -> Row:
        """Whatever is due at this update: a round of play, a snapshot, a picture."""
        config, update = self.method.config, learner.update
        self._add_to_gallery(learner, progress)
        if rollout:
            is_due = update % config.play_every == 0 or update == config.updates
            return {"selection_score": self._play(learner, rollout, progress)} if is_due else {}
        due = update * self.method.snapshots // config.updates
        if len(progress.snapshots) < due and update < config.updates:
            progress.snapshots[update] = self._playable(learner).state_dict()
        return {}

    def _playable(self, learner: Learner) -> Correspondence:
        return learner.pair.for_play(self.problem.random.source, self.problem.random.target)

    def _play(self, learner: Learner, rollout: Rollout, progress: _Progress) -> float:
        """The paper's round of episodes, from the same starts each time. Later maps win ties."""
        pair = self._playable(learner)
        settings = self.evaluation.model_copy(update={"episodes": self.method.config.play_games})
        policy = as_policy(pair.adapted(self.problem.agent))
        returns, steps = rollout.play(policy, settings, derive_seed(self.seed, "rounds"))
        progress.play_steps += steps
        if (mean := float(np.mean(returns))) >= progress.best_score:
            progress.best = pair.state_dict()
            progress.best_score, progress.best_update = mean, learner.update
        return mean

    def _candidates(
        self, learner: Learner, progress: _Progress, diverged: bool
    ) -> dict[int, Correspondence]:
        if self.method.plays_in_training and not progress.best:
            return {} if diverged else learner.candidates()
        weights = {progress.best_update: progress.best} if progress.best else progress.snapshots
        maps = {update: deepcopy(learner.pair).cpu().eval() for update in weights}
        for update, pair in maps.items():
            pair.load_state_dict(weights[update])
        if not (diverged or progress.best):
            maps[learner.update] = self._playable(learner)
        return maps

    def _add_to_gallery(self, learner: Learner, progress: _Progress) -> None:
        memory, updates = self.problem.random.target, self.method.config.updates
        due = sum(learner.update >= share * updates for share in GALLERY_SHARES)
        if memory.pixels and len(progress.gallery) < due and learner.update not in progress.gallery:
            with torch.no_grad():
                mapped = learner.pair.to_source(telling_state(memory).to(learner.worker.device))
            progress.gallery[learner.update] = mapped[0, -1].round().clamp(0, 255).byte().cpu()

    def _gallery(self, progress: _Progress) -> dict[str, Any]:
        if not progress.gallery:
            return {}
        return {
            "updates": list(progress.gallery),
            "frame": telling_state(self.problem.random.target)[0, -1].byte().numpy(),
            "mapped": torch.stack(list(progress.gallery.values())).numpy(),
        }


Trainer = Callable[[TrainingLoop, Emit], Trained]
"""Runs the loop somewhere: in this process, or on Ray Train."""


def train_here(loop: TrainingLoop, emit: Emit) -> Trained:
    use_gpu = loop.method.config.device != "cpu" and torch.cuda.is_available()
    return loop(Worker(device=torch.device("cuda" if use_gpu else "cpu")), emit)


def _agreed(order: Order, worker: Worker) -> Order:
    """The first worker's order, on every worker."""
    votes = torch.zeros(len(Order), device=worker.device)
    if worker.rank == 0:
        votes[order] = 1
    worker.average([votes])
    return Order(int(votes.argmax()))
