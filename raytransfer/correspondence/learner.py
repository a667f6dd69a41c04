"""The loop that trains a correspondence under the four-term loss."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence import losses
from raytransfer.correspondence.batches import CPU, Batch, sample
from raytransfer.correspondence.discriminators import (
    PatchDiscriminator,
    VectorDiscriminator,
    swap_with_pool,
)
from raytransfer.correspondence.gan.paper_networks import HALF_RANGE, PaperPatchGAN
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem

REPORT_EVERY = 10
# Judges must stay ahead of generators this small, or their gradients mislead.
JUDGE_RATE_FACTOR = 2
PAPER_POOL = 50
# The starts of a rotation layer take turns, and after each of these heats the worse half leaves.
HEAT_SHARE = 0.05
LONGEST_HEAT = 200
STATES_IN_A_HEAT = 64
# The other terms are content with a negative image, so the judges get the first word.
RAMP_SHARE = 0.2
LONGEST_RAMP = 200
Terms = dict[str, Tensor]


@dataclass(frozen=True)
class LearnerSettings:
    """The numbers of training under the four-term loss."""


@dataclass(frozen=True)
class Worker:
    """One of several copies of the loop, which stay equal by averaging their tensors in place."""

    rank: int = 0
    device: torch.device = CPU
    average: Callable[[list[Tensor]], None] = lambda tensors: None


class Draw(NamedTuple):
    source: Tensor
    """What the source's judge takes as real."""
    expert: Tensor
    target: Batch
    shown: Tensor = torch.empty(0)
    """`expert` as the target would show it, for a learner that knows."""


class Learner:
    """Trains `pair` in place. Its draws depend on the seed and the update alone, so it resumes."""

    betas = (0.5, 0.999)

    def __init__(
        self,
        pair: Correspondence,
        problem: Problem,
        weights: LossConfig,
        settings: CorrespondenceConfig,
        seed: int,
        worker: Worker = Worker(),
        tuning: LearnerSettings = LearnerSettings(),
    ) -> None:
        self.pair, self.problem, self.weights = pair.to(worker.device).train(), problem, weights
        self.settings, self.seed, self.worker = settings, seed, worker
        self.paper = settings.size == "paper"
        self.q, self.dynamics = (
            deepcopy(module).requires_grad_(False).to(worker.device)
            for module in (problem.agent, problem.dynamics)
        )
        torch.manual_seed(seed)
        self.judges = nn.ModuleList(self._new_judges()).to(worker.device)
        self.optimisers = [
            torch.optim.Adam(networks.parameters(), betas=self.betas, fused=True)
            for networks in (pair, self.judges)
        ]
        self.unit = HALF_RANGE if self.paper else _foreground_size(problem, seed)
        self.update = 0
        self.starts = list(range(pair.starts))
        """Those still in the running, the best first."""
        self.pools: list[list[Tensor]] = [[] for _ in self.judges]

    def _new_judges(self) -> list[nn.Module]:
        """The source's, then the target's."""
        judge: Callable[..., nn.Module] = PaperPatchGAN if self.paper else PatchDiscriminator
        judge = judge if self.problem.random.target.pixels else VectorDiscriminator
        return [judge(self.pair.to_source.output), judge(self.pair.to_target.output)]

    def learn(self) -> Iterator[dict[str, float]]:
        """Carry on to the last update, yielding the mean of each term every few."""
        recent: list[Tensor] = []
        # At the paper's size, ranking the starts costs more than a turn for each.
        shortest = self.pair.starts if self.paper else 1
        heat = int(np.clip(HEAT_SHARE * self.settings.updates, shortest, LONGEST_HEAT))
        while self.update < self.settings.updates:
            self.update += 1
            rng = np.random.default_rng([self.seed, self.worker.rank, self.update])
            self.pair.use_start(self.starts[self.update % len(self.starts)])
            terms = self._step(rng)
            if len(self.starts) > 1 and self.update % heat == 0:
                self._drop_worse_starts(rng)
            recent.append(torch.stack(list(terms.values())).detach())
            if self.update % REPORT_EVERY == 0 or self.update == self.settings.updates:
                means = torch.stack(recent).mean(dim=0)
                self.worker.average([means])
                self.pair.use_start(self.starts[0])
                yield {"update": self.update, **dict(zip(terms, means.tolist(), strict=True))}
                recent.clear()

    def _step(self, rng: np.random.Generator) -> Terms:
        draw = self._draw(self.settings.batch_size, rng)
        weights, rate = self._schedule()
        terms, fakes = self._generator_terms(draw, weights)
        self._descend(self.optimisers[0], terms["total"], rate)

        verdicts = []
        reals = (draw.source, draw.target.states)[: len(fakes)]
        for judge, real, fake, pool in zip(self.judges, reals, fakes, self.pools, strict=True):
            fake = swap_with_pool(fake.detach(), pool, PAPER_POOL * self.paper, rng)
            verdicts.append(losses.discriminator_loss(*judge(torch.cat([real, fake])).chunk(2)))
        terms["discriminator"] = torch.stack(verdicts).sum()
        judge_rate = rate if self.paper else JUDGE_RATE_FACTOR * rate
        self._descend(self.optimisers[1], terms["discriminator"], judge_rate)
        return terms

    def _schedule(self) -> tuple[LossConfig, float]:
        """Weights rise at first. The rate falls over the second half, so that the map settles."""
        updates, rate = self.settings.updates, self.settings.learning_rate
        if self.paper:
            return self.weights, rate
        risen = min(1, self.update / min(RAMP_SHARE * updates, LONGEST_RAMP)) ** 2
        weights = LossConfig(**{name: risen * weight for name, weight in self.weights})
        return weights, rate * min(1, 2 * (updates + 1 - self.update) / updates)

    def _generator_terms(self, draw: Draw, weights: LossConfig) -> tuple[Terms, list[Tensor]]:
        """Eq. 8, without the work of terms that have no weight; and the fakes of each task."""
        to_source, to_target = self.pair.to_source, self.pair.to_target
        target, actions, next_target = draw.target
        mapped, fake_target = to_source(target), to_target(draw.source)
        terms = {
            "adversarial": losses.adversarial_loss(self.judges[0](mapped))
            + losses.adversarial_loss(self.judges[1](fake_target))
        }
        if weights.cycle or weights.q:
            cycled = to_source(fake_target if self.paper else to_target(draw.expert))
        if weights.cycle:
            error = losses.cycle_loss(draw.expert, cycled, target, to_target(mapped))
            terms["cycle"] = error / self.unit
        if weights.q:
            terms["q"] = losses.q_loss(self.q, draw.expert, cycled)
        if weights.model:
            error = losses.model_loss(self.dynamics, mapped, actions, to_source(next_target))
            terms["model"] = error / self.unit
        terms["total"] = losses.total_loss(terms, weights)
        return terms, [mapped, fake_target]

    def _draw(self, count: int, rng: np.random.Generator) -> Draw:
        problem, device = self.problem, self.worker.device
        source = expert = sample(problem.agent_memory, count, rng, device).states
        if not self.paper:
            source = sample(problem.random.source, count, rng, device).states
        return Draw(source, expert, sample(problem.random.target, count, rng, device))

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
        (group,) = optimiser.param_groups
        group["lr"] = rate
        optimiser.zero_grad()
        loss.backward(inputs=group["params"])
        self.worker.average([p.grad for p in group["params"] if p.grad is not None])
        optimiser.step()

    @torch.no_grad()
    def _drop_worse_starts(self, rng: np.random.Generator) -> None:
        """All meet the same states, and judges that have trained against all of them.

        Every angle can be undone, so the round trip's terms would only favour the least blur.
        """
        weights = self.weights.model_copy(update={"cycle": 0, "q": 0})
        draw = self._draw(max(4, STATES_IN_A_HEAT // len(self.starts)), rng)
        totals = torch.zeros(len(self.starts), device=self.worker.device)
        for index, start in enumerate(self.starts):
            self.pair.use_start(start)
            totals[index] = self._generator_terms(draw, weights)[0]["total"]
        self.worker.average([totals])
        self.starts = [self.starts[index] for index in totals.argsort()[: len(totals) // 2]]

    def state(self) -> dict[str, Any]:
        parts: list[Any] = [self.pair, self.judges, *self.optimisers]
        counts = {"update": self.update, "starts": self.starts, "pools": self.pools}
        return {"parts": [part.state_dict() for part in parts], **counts}

    def restore(self, state: dict[str, Any]) -> None:
        parts: list[Any] = [self.pair, self.judges, *self.optimisers]
        for part, saved in zip(parts, state["parts"], strict=True):
            part.load_state_dict(saved)
        self.update, self.starts, self.pools = state["update"], state["starts"], state["pools"]


def _foreground_size(problem: Problem, seed: int) -> float:
    """The L1 cost of erasing all that moves: the unit in which weights suit any task."""
    memory = problem.random.source
    states = sample(memory, 256, np.random.default_rng(seed)).states
    return (states - torch.from_numpy(memory.background)).abs().mean().item() or 1.0
