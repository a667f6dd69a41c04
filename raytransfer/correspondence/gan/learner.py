"""Training from the loss alone: the choice among a rotation's starts, and the paper's recipe."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from raytransfer.correspondence import losses
from raytransfer.correspondence.batches import sample, sample_states
from raytransfer.correspondence.gan.paper_networks import HALF_RANGE, PaperPatchGAN
from raytransfer.correspondence.gan.rotation import STARTS, rotation_layers
from raytransfer.correspondence.learner import Draw, Learner, LearnerSettings, Share, Terms


@dataclass(frozen=True)
class GANLearnerSettings(LearnerSettings):
    """Training from the loss alone.

    At the paper's size the weights and the one learning rate are constant, and the unit of `cycle`
    and `model` is 127.5 grey levels.
    """

    round_share: Share = 0.05
    """The share of the updates after each of which the worse half of a rotation's starts goes."""
    longest_round: PositiveInt = 200
    """The most updates between two such halvings."""
    ranking_states: PositiveInt = 64
    """States that a ranking of the starts may use, divided among them."""
    least_ranking_states: PositiveInt = 4
    """The fewest states on which one start is ranked."""
    pool: NonNegativeInt = 50
    """At the paper's size, how many earlier fakes are kept to show each discriminator again."""


class GANLearner(Learner):
    """Also chooses among the starts of a rotation layer, by successive halving.

    Between updates the pair is set to the start that led the last ranking.
    """

    settings: GANLearnerSettings

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        """The arguments are `Learner`'s, with `GANLearnerSettings` as the settings."""
        super().__init__(*arguments, **keywords)
        self._rotations = rotation_layers(self.pair)
        self.starts = list(range(STARTS)) if self._rotations else [0]
        """Those that remain, the best first."""
        self.pools: list[list[Tensor]] = [[] for _ in self.discriminators]
        """Earlier fakes of each task. Only the paper's recipe keeps any."""

    def state(self) -> dict[str, Any]:
        return super().state() | {"starts": self.starts, "pools": self.pools}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.starts, self.pools = state["starts"], state["pools"]

    def _step(self, rng: np.random.Generator) -> Terms:
        self._use_start(self.starts[self.update % len(self.starts)])
        terms = super()._step(rng)
        if len(self.starts) > 1 and self.update % self._round_length() == 0:
            self.starts = self._ranked_starts(rng)[: len(self.starts) // 2]
        self._use_start(self.starts[0])
        return terms

    def _round_length(self) -> int:
        updates = int(self.settings.round_share * self.config.updates)
        return min(max(updates, 1), self.settings.longest_round)

    def _use_start(self, start: int) -> None:
        for rotation in self._rotations:
            rotation.in_use.fill_(start)

    @torch.no_grad()
    def _ranked_starts(self, rng: np.random.Generator) -> list[int]:
        """By the adversarial and model losses on the same states, the best first.

        Any angle can be undone, so the cycle and Q losses would only favour the least blur.
        """
        weights = self.weights | {"cycle": 0.0, "q": 0.0}
        count = self.settings.ranking_states // len(self.starts)
        draw = self._draw(max(count, self.settings.least_ranking_states), rng)
        totals = torch.zeros(len(self.starts), device=self.worker.device)
        for index, start in enumerate(self.starts):
            self._use_start(start)
            totals[index] = losses.total_loss(self._generator_terms(draw, weights)[0], weights)
        self.worker.average([totals])
        return [self.starts[index] for index in totals.argsort()]


class PaperLearner(GANLearner):
    """The published recipe. Its real source states are the agent's, not a random policy's."""

    def _new_discriminators(self) -> list[nn.Module]:
        return [PaperPatchGAN(), PaperPatchGAN()]

    def _state_unit(self) -> float:
        return HALF_RANGE

    def _draw(self, count: int, rng: np.random.Generator) -> Draw:
        problem, device = self.problem, self.worker.device
        expert = sample_states(problem.agent_memory, count, rng, device)
        return Draw(expert, expert, sample(problem.random.target, count, rng, device))

    def _weights_now(self) -> dict[str, float]:
        return self.weights

    def _rate_now(self) -> float:
        return self.config.learning_rate

    def _fakes_to_show(self, task: int, fakes: Tensor, rng: np.random.Generator) -> Tensor:
        return swap_with_pool(fakes, self.pools[task], self.settings.pool, rng)

    def _round_length(self) -> int:
        # With networks this large, a ranking costs more than an update for every start.
        return max(super()._round_length(), STARTS)


def swap_with_pool(
    fakes: Tensor, pool: list[Tensor], size: int, rng: np.random.Generator
) -> Tensor:
    """Fill `pool` with `size` fakes. After that, swap each new one, by an even chance, for one."""
    shown = list(fakes)
    for index, fake in enumerate(fakes):
        if len(pool) < size:
            pool.append(fake.clone())
        elif size and rng.random() < 0.5:
            place = rng.integers(size)
            shown[index], pool[place] = pool[place].to(fake.device), fake.clone()
    return torch.stack(shown)
