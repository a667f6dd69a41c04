"""Training a layered correspondence under the four-term loss.

The map to the target is already fitted, so a source state's round trip has a known answer: the
state itself. The target's own clutter is added on the way, and the residual learns to remove it.
"""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence import losses
from raytransfer.correspondence.batches import gather, sample, sample_states
from raytransfer.correspondence.discriminators import PatchDiscriminator
from raytransfer.correspondence.frames.activity import spread
from raytransfer.correspondence.frames.images import blurred
from raytransfer.correspondence.frames.layered import LayeredGenerator
from raytransfer.correspondence.frames.settings import DenoisingSettings, FrameSettings
from raytransfer.correspondence.learner import Draw, Learner, Terms, Worker
from raytransfer.correspondence.method import Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem

CLUTTER = "clutter"
"""In a start's arrays: what the source does not explain of some of the target's frames."""


class DenoisingLearner(Learner):
    """Trains only the map to the source, so only the source has a discriminator.

    It takes `Learner`'s arguments, but a whole `start` for its clutter, and the frame method's
    `settings`.
    """

    def __init__(
        self,
        start: Start,
        problem: Problem,
        weights: LossConfig,
        config: CorrespondenceConfig,
        seed: int,
        worker: Worker,
        settings: FrameSettings,
    ) -> None:
        training = replace(settings.training, betas=settings.denoising.betas)
        super().__init__(start.pair, problem, weights, config, seed, worker, training)
        self.denoising = settings.denoising
        self._clutter = torch.tensor(start.arrays[CLUTTER])

    def _new_discriminators(self) -> list[nn.Module]:
        return [PatchDiscriminator(self.pair.to_source.output)]

    def _weights_now(self) -> dict[str, float]:
        return self.weights

    def _rate_now(self) -> float:
        return super()._rate_now() * min(1, self.update / self.denoising.warm_up)

    def _draw(self, count: int, rng: np.random.Generator) -> Draw:
        """A quarter of the round trips start from random play. Other terms get a quarter batch."""
        problem, device, quarter = self.problem, self.worker.device, count // 4
        random = sample_states(problem.random.source, max(quarter, 1), rng, device)
        expert = sample_states(problem.agent_memory, count - quarter, rng, device)
        states = torch.cat([expert, random[:quarter]])
        target = sample(problem.random.target, len(random), rng, device)
        simulated = _as_target(self.pair, self._clutter, states, rng, self.denoising)
        return Draw(random, states, target, simulated)

    def _generator_terms(self, draw: Draw, weights: dict[str, float]) -> tuple[Terms, list[Tensor]]:
        settings = self.denoising
        mapped, mapped_next, cycled = self._map_all(draw)
        terms = {"adversarial": losses.adversarial_loss(self.discriminators[0](mapped))}
        if weights["cycle"]:
            risen = min(1, self.update / (settings.absolute_ramp_share * self.config.updates))
            error = mse_loss(cycled, draw.expert) / settings.square_from
            error += risen * l1_loss(cycled, draw.expert)
            terms["cycle"] = settings.cycle_scale * error / self.unit
        if weights["q"]:
            error = losses.q_loss(self.agent, draw.expert, cycled)
            terms["q"] = settings.q_scale * error / self._q_deviation
        if weights["model"]:
            error = losses.model_loss(self.dynamics, mapped, draw.target.actions, mapped_next)
            terms["model"] = error / self.unit
        return terms, [mapped]

    def _map_all(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
        """The target's states, its next states and the simulated states, mapped to the source.

        They go through in one batch, and a frame that two states share goes only once.
        """
        generator, (target, _, after) = cast(LayeredGenerator, self.pair.to_source), draw.target
        new = generator.channels
        parts = [torch.cat([target, after[:, -new:]], dim=1), draw.expert_in_target]
        frames = [part.reshape(-1, new, *part.shape[2:]) for part in parts]
        both, cycled = generator(torch.cat(frames)).split([len(each) for each in frames])
        both = both.view(len(target), -1, *generator.size)
        return both[:, :-new], both[:, new:], cycled.view_as(draw.expert)

    @cached_property
    def _q_deviation(self) -> float:
        """How much the agent's outputs vary. Agents differ in this by orders of magnitude."""
        rng, count = np.random.default_rng(self.seed), self.denoising.q_unit_states
        states = sample_states(self.problem.agent_memory, count, rng, self.worker.device)
        return self.agent(states).std().item() or 1.0


@torch.no_grad()
def round_trip_error(
    pair: Correspondence, start: Start, problem: Problem, settings: DenoisingSettings
) -> float:
    """The Q loss on the agent's states, after a round trip through the clutter of `start`.

    An agent that is only a function has no values to compare, so it gets the squared pixel error.
    """
    memory, rng = problem.agent_memory, np.random.default_rng(0)
    clutter = torch.tensor(start.arrays[CLUTTER])
    exact = replace(settings, shift_error=0.0, blur_error=0.0, contrast_error=0.0)
    errors = []
    for states in gather(memory, spread(len(memory), settings.comparison_states)).states.split(8):
        cycled = pair.to_source(_as_target(pair, clutter, states, rng, exact))
        if problem.agent.differentiable:
            errors.append(losses.q_loss(problem.agent, states, cycled))
        else:
            errors.append(mse_loss(cycled, states))
    return torch.stack(errors).mean().nan_to_num(torch.inf).item()


def _as_target(
    pair: Correspondence,
    clutter: Tensor,
    states: Tensor,
    rng: np.random.Generator,
    settings: DenoisingSettings,
) -> Tensor:
    """Source `states` as the target would show them, with random errors in the map, and clutter."""
    generator = cast(LayeredGenerator, pair.to_target)
    images = (states - generator.input.background).view(-1, generator.channels, *states.shape[2:])
    shift = rng.normal(0, 2 * settings.shift_error / max(states.shape[2:]), 2)
    images = generator.moved(images, torch.tensor(shift).to(states))
    images = generator.appearance(blurred(images, rng.normal(0, settings.blur_error)))
    images *= torch.tensor(rng.normal(1, settings.contrast_error, (len(images), 1, 1, 1))).to(
        states
    )
    images += clutter[rng.integers(len(clutter), size=len(images))].to(states)
    images = images.view(len(states), -1, *generator.size)
    return (images + generator.output.background).clamp(0, 255)
