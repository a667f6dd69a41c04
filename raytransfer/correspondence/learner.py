"""The loop that trains a correspondence under the four-term loss."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.config import CorrespondenceConfig, LossConfig
from raytransfer.correspondence import losses
from raytransfer.correspondence.batches import CPU, sample
from raytransfer.correspondence.discriminators import PatchDiscriminator
from raytransfer.correspondence.generators import Correspondence
from raytransfer.tasks.memory import Memory

REPORT_EVERY = 10
# Generators start nearly right and discriminators from nothing, so the latter must catch up.
JUDGE_RATE_FACTOR = 4


@dataclass(frozen=True)
class Problem:
    """All that the learner knows. Of the target, that is its memory alone."""

    q: nn.Module
    dynamics: nn.Module
    source_memory: Memory
    """The source agent's play, where its action values matter."""
    source_random_memory: Memory
    """Random play, which is what mapped target states should look like."""
    target_memory: Memory


@dataclass(frozen=True)
class Worker:
    """One of several copies of the loop, which stay equal by averaging their gradients."""

    rank: int = 0
    device: torch.device = CPU
    average_gradients: Callable[[list[nn.Parameter]], None] = lambda parameters: None


def learn(
    pair: Correspondence,
    problem: Problem,
    weights: LossConfig,
    settings: CorrespondenceConfig,
    seed: int,
    worker: Worker = Worker(),
) -> Iterator[dict[str, float]]:
    """Train `pair` in place, yielding the mean of each term every few updates."""
    torch.manual_seed(seed)
    rng = np.random.default_rng([seed, worker.rank])
    device, size = worker.device, settings.batch_size
    q, dynamics = (
        deepcopy(module).requires_grad_(False).to(device)
        for module in (problem.q, problem.dynamics)
    )
    judge_source = PatchDiscriminator(pair.to_source.output)
    judge_target = PatchDiscriminator(pair.to_target.output)
    judges = nn.ModuleList([judge_source, judge_target]).to(device)
    pair.to(device)
    generator_step = _stepper(pair, settings.learning_rate, worker)
    judge_step = _stepper(judges, JUDGE_RATE_FACTOR * settings.learning_rate, worker)
    unit = _foreground_size(problem.source_random_memory, seed)

    recent: list[Tensor] = []
    for update in range(1, settings.updates + 1):
        random_source = sample(problem.source_random_memory, size, rng, device).states
        expert_source = sample(problem.source_memory, size, rng, device).states
        source = torch.cat([random_source, expert_source])
        target, actions, next_target = sample(problem.target_memory, size, rng, device)

        mapped, mapped_next = pair.to_source(torch.cat([target, next_target])).chunk(2)
        source_as_target = pair.to_target(source)
        fake_target = source_as_target[:size]
        source_cycled, target_cycled = pair.to_source(source_as_target), pair.to_target(mapped)

        terms = {
            "adversarial": losses.adversarial_loss(judge_source(mapped))
            + losses.adversarial_loss(judge_target(fake_target)),
            "cycle": losses.cycle_loss(source, source_cycled, target, target_cycled) / unit,
            "q": losses.q_loss(q, source, source_cycled),
            "model": losses.model_loss(dynamics, mapped, actions, mapped_next) / unit,
        }
        terms["total"] = losses.total_loss(terms, weights)
        generator_step(terms["total"])

        terms["discriminator"] = losses.discriminator_loss(
            judge_source(random_source), judge_source(mapped.detach())
        ) + losses.discriminator_loss(judge_target(target), judge_target(fake_target.detach()))
        judge_step(terms["discriminator"])

        recent.append(torch.stack(list(terms.values())).detach())
        if update % REPORT_EVERY == 0 or update == settings.updates:
            means = torch.stack(recent).mean(dim=0).tolist()
            yield {"update": update, **dict(zip(terms, means, strict=True))}
            recent.clear()


def _stepper(module: nn.Module, rate: float, worker: Worker) -> Callable[[Tensor], None]:
    parameters = list(module.parameters())
    optimiser = torch.optim.Adam(parameters, rate, betas=(0.5, 0.999), fused=True)

    def step(loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward(inputs=parameters)
        worker.average_gradients(parameters)
        optimiser.step()

    return step


def _foreground_size(memory: Memory, seed: int) -> float:
    """The L1 cost of erasing all that moves: the unit in which weights suit any task."""
    states = sample(memory, 256, np.random.default_rng(seed)).states
    return (states - torch.from_numpy(memory.background)).abs().mean().item() or 1.0
