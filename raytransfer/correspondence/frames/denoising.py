"""The four-term loss for a layered correspondence between frames.

The map to the target is already fitted, so a round trip from the source is a pair with a known
answer. With the target's own clutter added on the way, the residual learns to remove it.
"""

from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from raytransfer.config.schema import LossConfig
from raytransfer.correspondence import losses
from raytransfer.correspondence.batches import gather, sample
from raytransfer.correspondence.discriminators import PatchDiscriminator
from raytransfer.correspondence.frames.activity import blurred, spread
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.learner import Draw, Learner, Terms
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem

# The round trip's two terms have an exact answer, and the other two only a rough one.
PAIRED_WEIGHT = 30.0
# What the fit may have got wrong: pixels of shift, blur, and a share of the contrast.
SHIFT, SPILL, CONTRAST = 0.1, 0.04, 0.08
WARM_UP = 20
# Grey levels of error beyond which its square counts for more than its size.
SQUARE_FROM = 10
JUDGED_STATES = 192


class RestoringLearner(Learner):
    betas = (0.9, 0.99)
    clutter: Tensor

    def _new_judges(self) -> list[nn.Module]:
        return [PatchDiscriminator(self.pair.to_source.output)]

    def _schedule(self) -> tuple[LossConfig, float]:
        return self.weights, super()._schedule()[1] * min(1, self.update / WARM_UP)

    def _draw(self, count: int, rng: np.random.Generator) -> Draw:
        problem, device = self.problem, self.worker.device
        random = sample(problem.random.source, max(count // 4, 1), rng, device).states
        expert = sample(problem.agent_memory, count - count // 4, rng, device).states
        states = torch.cat([expert, random[: count // 4]])
        target = sample(problem.random.target, len(random), rng, device)
        return Draw(
            random, states, target, _as_target(self.pair, self.clutter, states, rng, doubt=1)
        )

    def _generator_terms(self, draw: Draw, weights: LossConfig) -> tuple[Terms, list[Tensor]]:
        mapped, mapped_next, cycled = self._map_all(draw)
        terms = {"adversarial": losses.adversarial_loss(self.judges[0](mapped))}
        if weights.cycle:
            # L1 is content to wipe out small objects along with the noise, so it comes in late.
            error = mse_loss(cycled, draw.expert) / SQUARE_FROM
            error += min(1, 2 * self.update / self.settings.updates) * l1_loss(cycled, draw.expert)
            terms["cycle"] = PAIRED_WEIGHT * error / self.unit
        if weights.q:
            terms["q"] = PAIRED_WEIGHT * losses.q_loss(self.q, draw.expert, cycled) / self._q_unit
        if weights.model:
            error = losses.model_loss(self.dynamics, mapped, draw.target.actions, mapped_next)
            terms["model"] = error / self.unit
        terms["total"] = losses.total_loss(terms, weights)
        return terms, [mapped]

    def _map_all(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
        """Target states, those after them, and the round trip's: one pass, and each frame once."""
        generator, (target, _, after) = cast(LayeredGenerator, self.pair.to_source), draw.target
        new = generator.channels
        parts = [torch.cat([target, after[:, -new:]], dim=1), draw.shown]
        frames = [part.reshape(-1, new, *part.shape[2:]) for part in parts]
        both, cycled = generator(torch.cat(frames)).split([len(each) for each in frames])
        both = both.view(len(target), -1, *generator.size)
        return both[:, :-new], both[:, new:], cycled.view_as(draw.expert)

    @cached_property
    def _q_unit(self) -> float:
        """How much action values vary, which differs from agent to agent by orders of magnitude."""
        rng = np.random.default_rng(self.seed)
        states = sample(self.problem.agent_memory, 128, rng, self.worker.device).states
        return self.q(states).std().item() or 1.0


@torch.no_grad()
def round_trip_error(pair: Correspondence, problem: Problem, clutter: Tensor) -> float:
    """The Q loss on the source agent's states, through the target's clutter."""
    memory, rng = problem.agent_memory, np.random.default_rng(0)
    errors = []
    for states in gather(memory, spread(len(memory), JUDGED_STATES)).states.split(8):
        cycled = pair.to_source(_as_target(pair, clutter, states, rng, doubt=0))
        errors.append(losses.q_loss(problem.agent, states, cycled))
    return torch.stack(errors).mean().nan_to_num(torch.inf).item()


def _as_target(
    pair: Correspondence, clutter: Tensor, states: Tensor, rng: np.random.Generator, doubt: float
) -> Tensor:
    generator = cast(LayeredGenerator, pair.to_target)
    images = (states - generator.input.background).view(-1, generator.channels, *states.shape[2:])
    shift = rng.normal(0, doubt * 2 * SHIFT / max(states.shape[2:]), 2)
    images = generator.moved(images, torch.tensor(shift).to(states))
    images = generator.appearance(blurred(images, rng.normal(0, doubt * SPILL)))
    images *= torch.tensor(rng.normal(1, doubt * CONTRAST, (len(images), 1, 1, 1))).to(states)
    images += clutter[rng.integers(len(clutter), size=len(images))].to(states)
    images = images.view(len(states), -1, *generator.size)
    return (images + generator.output.background).clamp(0, 255)
