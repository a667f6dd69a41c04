"""The loop that trains a correspondence under the four-term loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence import losses
from raytransfer.correspondence.batches import CPU, Batch, sample, sample_states
from raytransfer.correspondence.discriminators import PatchDiscriminator, VectorDiscriminator
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.worker import Worker

# Not a setting: `correspondence.play_every` must be a multiple of it.
REPORT_EVERY = 10

Terms = dict[str, Tensor]
Share = Annotated[float, Field(gt=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class LearnerSettings:
    """Training under the four-term loss.

    The logged `total` is `adversarial`, plus each weight of `loss` times the logged term of that
    name. `q` is in the agent's own units. `cycle` and `model` are in units of the foreground: the
    mean absolute difference of a source state from the median state. So an error of 1 is as bad
    as erasing all that moves, and weights near 1 suit any task.
    """

    betas: tuple[Beta, Beta] = (0.5, 0.999)
    """Adam's, for the generators and the discriminators."""
    discriminator_rate_factor: PositiveFloat = 2.0
    """The discriminators' learning rate over the generators'. If they lag, they mislead."""
    ramp_share: Share = 0.2
    """The share of the updates over which the three weights rise from zero. The adversarial term
    leads at first, since it alone can tell a frame from its negative."""
    longest_ramp: PositiveInt = 200
    """The most updates that this rise takes."""
    decay_share: Share = 0.5
    """The last share of the updates, over which the learning rate falls to zero."""
    unit_states: PositiveInt = 256
    """Source states on which the size of the foreground is measured."""


class Draw(NamedTuple):
    """The data of one update. States are (batch, *state_shape)."""

    source: Tensor
    """The states that the source's discriminator takes as real."""
    expert: Tensor
    """Source states for the round trip to the target and back."""
    target: Batch
    expert_in_target: Tensor = torch.empty(0)
    """`expert` as the target would show it, for a learner that can simulate that."""


class Learner:
    """Trains `pair` in place, on frames or vectors.

    Its random draws depend on the seed and the number of the update alone, so a restored learner
    ends where an unbroken one does. It changes neither `problem` nor torch's global state.

    Args:
        pair: The generators to train.
        problem: The source's agent and dynamics, and both tasks' states.
        weights: Those of eq. 8. The Q loss is left out if the agent has no gradients.
        config: Gives the number of updates, the batch size and the learning rate.
        seed: Of the discriminators' weights and of every draw.
        worker: This copy's place among those that train together.
        settings: The other tunable numbers.
    """

    steps = 0
    """Of the target, that it has played through `problem.player`."""

    def __init__(
        self,
        pair: Correspondence,
        problem: Problem,
        weights: LossConfig,
        config: CorrespondenceConfig,
        seed: int,
        worker: Worker = Worker(),
        settings: LearnerSettings = LearnerSettings(),
    ) -> None:
        self.pair, self.problem = pair.to(worker.device).train(), problem
        self.config, self.seed, self.worker, self.settings = config, seed, worker, settings
        self.weights: dict[str, float] = dict(weights)
        if not problem.agent.differentiable:
            self.weights["q"] = 0.0
        if self.weights["q"]:
            self.agent = frozen(problem.agent, worker.device)
        self.dynamics = frozen(problem.dynamics, worker.device)
        with seeded_torch(seed):
            self.discriminators = nn.ModuleList(self._new_discriminators()).to(worker.device)
        self.optimisers = [
            torch.optim.Adam(networks.parameters(), betas=settings.betas, fused=True)
            for networks in (pair, self.discriminators)
        ]
        self.unit = self._state_unit()
        self.update = 0

    def learn(self) -> Iterator[dict[str, float]]:
        """Carry on to the last update. Every few, yield `update` and the mean of each term."""
        while self.update < self.config.updates:
            last = min((self.update // REPORT_EVERY + 1) * REPORT_EVERY, self.config.updates)
            recent = []
            # A user's generator may draw from torch's generator, as dropout does.
            seed = hash((self.seed, self.worker.rank, self.update))
            with seeded_torch(seed, self.worker.device):
                while self.update < last:
                    self.update += 1
                    rng = np.random.default_rng([self.seed, self.worker.rank, self.update])
                    terms = self._step(rng)
                    recent.append(torch.stack([term.detach() for term in terms.values()]))
            means = torch.stack(recent).mean(dim=0)
            self.worker.average([means])
            terms = dict(zip(terms, means, strict=True))
            terms["total"] = losses.total_loss(terms, self.weights)
            yield {"update": self.update} | {name: term.item() for name, term in terms.items()}

    def candidates(self) -> dict[int, Correspondence]:
        """For a method that `plays_in_training`: the maps to choose from, by their updates."""
        return {self.update: self.pair}

    def state(self) -> dict[str, Any]:
        """What `restore` needs. It shares the learner's tensors, so save it before going on."""
        return {"parts": [part.state_dict() for part in self._parts()], "update": self.update}

    def restore(self, state: dict[str, Any]) -> None:
        """Go back to a `state` of a learner that was built with the same arguments."""
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)
        self.update = state["update"]

    def _parts(self) -> list[Any]:
        return [self.pair, self.discriminators, *self.optimisers]

    def _new_discriminators(self) -> list[nn.Module]:
        """The source's, then the target's."""
        kind = PatchDiscriminator if self.problem.random.target.pixels else VectorDiscriminator
        return [kind(self.pair.to_source.output), kind(self.pair.to_target.output)]

    def _state_unit(self) -> float:
        """The error in a state that counts as 1: here, the size of the foreground."""
        memory = self.problem.random.source
        states = sample_states(memory, self.settings.unit_states, np.random.default_rng(self.seed))
        return (states - torch.from_numpy(memory.background)).abs().mean().item() or 1.0

    def _step(self, rng: np.random.Generator) -> Terms:
        """One update of the generators, then one of the discriminators."""
        draw = self._draw(self.config.batch_size, rng)
        weights, rate = self._weights_now(), self._rate_now()
        terms, fakes = self._generator_terms(draw, weights)
        self._descend(self.optimisers[0], losses.total_loss(terms, weights), rate)

        reals, errors = (draw.source, draw.target.states), []
        for task, discriminator in enumerate(self.discriminators):
            fake = self._fakes_to_show(task, fakes[task].detach(), rng)
            scores = discriminator(torch.cat([reals[task], fake]))
            errors.append(losses.discriminator_loss(*scores.chunk(2)))
        terms["discriminator"] = torch.stack(errors).sum()
        rate *= self.settings.discriminator_rate_factor
        self._descend(self.optimisers[1], terms["discriminator"], rate)
        return terms

    def _draw(self, count: int, rng: np.random.Generator) -> Draw:
        problem, device = self.problem, self.worker.device
        expert = sample_states(problem.agent_memory, count, rng, device)
        source = sample_states(problem.random.source, count, rng, device)
        return Draw(source, expert, sample(problem.random.target, count, rng, device))

    def _weights_now(self) -> dict[str, float]:
        ramp = min(self.settings.ramp_share * self.config.updates, self.settings.longest_ramp)
        risen = min(1, self.update / ramp) ** 2
        return {name: risen * weight for name, weight in self.weights.items()}

    def _rate_now(self) -> float:
        left = self.config.updates + 1 - self.update
        decay = self.settings.decay_share * self.config.updates
        return self.config.learning_rate * min(1, left / decay)

    def _generator_terms(self, draw: Draw, weights: dict[str, float]) -> tuple[Terms, list[Tensor]]:
        """The terms of eq. 8 that have weight, and the fakes for each discriminator."""
        to_source, to_target = self.pair.to_source, self.pair.to_target
        target, actions, next_target = draw.target
        fake_source, fake_target = to_source(target), to_target(draw.source)
        terms = {
            "adversarial": losses.adversarial_loss(self.discriminators[0](fake_source))
            + losses.adversarial_loss(self.discriminators[1](fake_target))
        }
        if weights["cycle"] or weights["q"]:
            cycled = to_source(
                fake_target if draw.expert is draw.source else to_target(draw.expert)
            )
        if weights["cycle"]:
            error = losses.cycle_loss(draw.expert, cycled, target, to_target(fake_source))
            terms["cycle"] = error / self.unit
        if weights["q"]:
            terms["q"] = losses.q_loss(self.agent, draw.expert, cycled)
        if weights["model"]:
            error = losses.model_loss(self.dynamics, fake_source, actions, to_source(next_target))
            terms["model"] = error / self.unit
        return terms, [fake_source, fake_target]

    def _fakes_to_show(self, task: int, fakes: Tensor, rng: np.random.Generator) -> Tensor:
        """What discriminator number `task` trains on, given this update's fakes."""
        return fakes

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
        (group,) = optimiser.param_groups
        group["lr"] = rate
        optimiser.zero_grad()
        loss.backward(inputs=group["params"])
        self.worker.average([p.grad for p in group["params"] if p.grad is not None])
        optimiser.step()


def frozen[M: nn.Module](module: M, device: torch.device = CPU) -> M:
    return deepcopy(module).requires_grad_(False).eval().to(device)


@contextmanager
def seeded_torch(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and afterwards put back their states."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        # `torch.manual_seed` would reach every GPU of the caller's.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
        yield
