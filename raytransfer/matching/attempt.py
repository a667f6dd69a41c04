"""One method's attempt at one target: its budget of episodes, and the account of what it used."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from raytransfer.config.schema import MatchingConfig
from raytransfer.matching.library import Library
from raytransfer.matching.q_learning import NO_LIMIT, Episodes, Learner

# Progress is checked each time the steps have grown by this share.
CHECK_GROWTH = 0.05


@dataclass
class Attempt:
    learner: Learner
    """Its weights are the result."""
    library: Library
    settings: MatchingConfig
    episodes: int
    rng: np.random.Generator
    """For the method's own draws, so that they leave the learner's alone."""
    is_solved: Callable[[np.ndarray], bool] | None = None
    """Looks at weights for the record; no method sees its answer."""
    source: int | None = None
    done: int = 0
    steps: int = 0
    probe_steps: int = 0
    solved_at: int | None = None
    _returns: list[np.ndarray] = field(default_factory=list)
    _steps: list[np.ndarray] = field(default_factory=list)
    _owed: float = 0.0
    _next_check: int = 0

    @property
    def left(self) -> int:
        return self.episodes - self.done

    def returns(self) -> np.ndarray:
        return np.concatenate(self._returns)

    def steps_so_far(self) -> np.ndarray:
        """At the end of each episode."""
        return np.concatenate(self._steps)

    def rounds(self) -> Iterator[int]:
        """Lengths of the stretches between matches, which grow as the target's values settle."""
        while self.left:
            yield max(1, int(self.done * (self.settings.rematch_growth - 1)))

    def learn(self, episodes: int, adviser: int | None = None) -> np.ndarray:
        """Run the learner, exploring by a source's advice if one is given. Gives the returns."""
        advice = None if adviser is None else self.library.weights[adviser]
        self.source = self.source if adviser is None else adviser
        end, returns = self.done + min(episodes, self.left), []
        while self.done < end:
            watching = self.is_solved is not None and self.solved_at is None
            limit = self._next_check - self.steps if watching else NO_LIMIT
            played = self.learner.run(end - self.done, advice, limit)
            returns.append(played.returns.copy())
            self._record(played)
            if self.is_solved and watching and self.steps >= self._next_check:
                self._next_check = int(self.steps * (1 + CHECK_GROWTH)) + 100
                self.solved_at = self.steps if self.is_solved(self.learner.weights) else None
        return np.concatenate(returns) if returns else np.zeros(0)

    def try_episode(self, learner: Learner, cap: int) -> float:
        """One episode of any learner, given up after `cap` steps.

        An episode given up earns no credit: its steps count, and the next one bears its losses.
        """
        rule = learner.rule
        learner.rule = rule._replace(max_steps=min(cap, rule.max_steps))
        played = learner.run(1)
        learner.rule = rule
        total, steps = float(played.returns[0]), int(played.steps[0])
        self.probe_steps += 0 if learner is self.learner else steps
        if steps == cap < rule.max_steps:
            self.steps += steps
            self._owed += min(total, 0)
        else:
            self._record(played)
        return total

    def _record(self, played: Episodes) -> None:
        self.done += len(played.steps)
        self._steps.append(self.steps + played.steps.cumsum())
        self.steps += int(played.steps.sum())
        played.returns[0] += self._owed
        self._owed = 0.0
        self._returns.append(played.returns)
