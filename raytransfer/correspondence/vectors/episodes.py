"""The target's episodes that training plays, and how they compare with the source's."""

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.agents.modules import as_policy
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.references import references
from raytransfer.correspondence.vectors.settings import RoundSettings
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed


class Episodes:
    """Rounds of `agent`'s play, which leave part of the budget for selection."""

    def __init__(
        self, problem: Problem, agent: nn.Module, delay: int, settings: RoundSettings, seed: int
    ) -> None:
        self._problem, self._agent, self._delay = problem, agent, delay
        self._settings, self._seed = settings, seed
        self._budget, self._horizon = 0, settings.horizon
        if player := problem.player:
            self._budget = int(player.budget * (1 - settings.selection_share))
            self._horizon = min(player.time_limit or settings.horizon, settings.horizon)
        self.rounds: list[Memory] = []
        self.transitions: Transitions | None = None
        """All so far, each action beside the step in which its effect is seen."""

    @property
    def steps(self) -> int:
        return sum(map(len, self.rounds))

    @property
    def left(self) -> int:
        """Steps that may yet be played; 0 if they are too few to be worth a round."""
        left = self._budget - self.steps
        return left if left >= self._settings.least_steps else 0

    def play(self, pair: Correspondence, steps: int, noise: float = 0) -> float:
        """A round of whole episodes, of about so many `steps`. Gives its gain, as `gains` does."""
        assert self._problem.player
        policy = as_policy(pair.adapted(self._agent))
        seed = derive_seed(self._seed, "round", len(self.rounds))
        limits = int(0.7 * steps), self.left, self._horizon
        self._add(self._problem.player.play(policy, *limits, seed, noise))
        return self._gain(self.rounds[-1])[0]

    def means(self) -> list[float]:
        """The mean return of each round."""
        return [float(np.mean(each.returns(self._horizon))) for each in self.rounds]

    def gains(self) -> list[float]:
        """Of each round over random play, for an episode of full length."""
        return [self._gain(each)[0] for each in self.rounds]

    def are_good(self, share: float, rounds: int = 1) -> bool:
        """Whether the latest `rounds` all recovered this `share` of the source's gain."""
        latest = [self._gain(each) for each in self.rounds[-rounds:]]
        return sum(home is not None and own >= share * home for own, home in latest) == rounds

    def are_solved(self) -> bool:
        """Whether the latest rounds have matched the source for too long to be put down to luck."""
        steps = np.cumsum([len(each) for each in reversed(self.rounds)])
        rounds = int(np.searchsorted(steps, self._settings.proving_steps)) + 1
        return self.are_good(self._settings.solved, rounds)

    def state_dict(self) -> dict[int, dict[str, Tensor]]:
        return {
            number: {name: torch.from_numpy(array) for name, array in memory.arrays().items()}
            for number, memory in enumerate(self.rounds)
        }

    def load_state_dict(self, state: dict[int, dict[str, Tensor]]) -> None:
        self.rounds = []
        for arrays in state.values():
            self._add(Memory(**{name: tensor.numpy() for name, tensor in arrays.items()}))

    def _gain(self, played: Memory) -> tuple[float, float | None]:
        """A round's gain, and the source's at home, unless their rewards are unrelated."""
        # The end of the budget may have cut its only episode short.
        is_cut = played.last.sum() == 1 and not played.terminated[-1]
        horizon = len(played) if is_cut else self._horizon
        # Random play gives the rewards' units, unless it earned nothing.
        rewards = self._problem.random.target.rewards
        random, source, _ = references(
            self._problem, rewards if rewards.any() else played.rewards, horizon
        )
        chance, stretch = float(np.mean(random)), self._horizon / horizon
        own = stretch * (float(np.mean(played.returns(horizon))) - chance)
        return own, stretch * (float(np.mean(source)) - chance) if source else None

    def _add(self, memory: Memory) -> None:
        self.rounds.append(memory)
        whole = Memory.joined(self.rounds).undelayed(self._delay)
        # Episodes that are shorter than the delay show the effect of no action.
        if len(whole):
            self.transitions = Transitions.of(whole, self._problem.random.action_counts[1])
