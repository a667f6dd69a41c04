"""One method's attempt at one target: its budget of episodes, and the account of what it used."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from raytransfer.config.schema import MatchingConfig
from raytransfer.matching.library import Library
from raytransfer.matching.q_learning import NO_LIMIT, Episodes, Learner

# `is_solved` is asked each time the steps have grown by this share.
CHECK_GROWTH = 0.05
CHECKPOINTS = 16
MOST_CHECKPOINT_BYTES = 256 << 20


@dataclass
class Attempt:
    learner: Learner
    """Its last weights, or else one of their checkpoints, become the trial's policy."""
    library: Library
    settings: MatchingConfig
    episodes: int
    rng: np.random.Generator
    """For the method's own draws, so that they do not change the learner's."""
    is_solved: Callable[[np.ndarray], bool] | None = None
    """Whether some weights are nearly optimal. It is for the results; methods must not use it."""
    source: int | None = None
    """The source in use, as an index into the library."""
    done: int = 0
    """Episodes so far."""
    steps: int = 0
    """Target steps so far, `probe_steps` included."""
    probe_steps: int = 0
    solved_at: int | None = None
    """The steps taken when `is_solved` first held."""
    checkpoints: list[np.ndarray] = field(default_factory=list)
    """Weights from evenly spaced episodes, oldest first."""
    _returns: list[np.ndarray] = field(default_factory=list)
    _steps: list[np.ndarray] = field(default_factory=list)
    _owed: float = 0.0
    _next_check: int = 0

    @property
    def left(self) -> int:
        """Episodes not yet used."""
        return self.episodes - self.done

    def returns(self) -> np.ndarray:
        """Of each episode so far."""
        return np.concatenate([np.zeros(0), *self._returns])

    def steps_so_far(self) -> np.ndarray:
        """At the end of each episode."""
        return np.concatenate(self._steps)

    def rounds(self) -> Iterator[int]:
        """Episodes to learn for between matches. They grow, as the target's values settle."""
        while self.left:
            yield max(1, int(self.done * (self.settings.rematch_growth - 1)))

    def learn(self, episodes: int, adviser: int | None = None) -> np.ndarray:
        """Run the learner, and give the returns.

        Parameters
        ----------
        episodes : how many, if so many are left.
        adviser : the source whose best action is taken when exploring; by default a random one is.
        """
        advice = None
        if adviser is not None:
            advice, self.source = self.library.weights[adviser], adviser
        end, returns = self.done + min(episodes, self.left), [np.zeros(0)]
        interval = math.ceil(self.episodes / CHECKPOINTS)
        while self.done < end:
            watching = self.is_solved is not None and self.solved_at is None
            limit = self._next_check - self.steps if watching else NO_LIMIT
            to_checkpoint = interval - self.done % interval
            played = self.learner.run(min(end - self.done, to_checkpoint), advice, limit)
            returns.append(played.returns.copy())
            self._record(played)
            if self.done % interval == 0 and self.left:
                self.keep_checkpoint(self.learner.weights)
            if self.is_solved and watching and self.steps >= self._next_check:
                self._next_check = int(self.steps * (1 + CHECK_GROWTH)) + 100
                self.solved_at = self.steps if self.is_solved(self.learner.weights) else None
        return np.concatenate(returns)

    def try_episode(
        self, learner: Learner, cap: int, max_shortfall: float = math.inf, grace: float = 0.0
    ) -> float:
        """Run one episode that may be cut short, and give its return so far.

        An episode cut short does not count as one. Its steps do count, and a negative return is
        added to the next episode's, so that cutting episodes short cannot hide losses.

        Parameters
        ----------
        learner : the attempt's own, or another, whose steps are then `probe_steps`.
        cap : the most steps.
        max_shortfall, grace : to cut it short when it goes worse than predicted; see `Rule`.
        """
        steps_allowed = learner.rule.max_steps
        rule = learner.rule._replace(
            max_steps=min(cap, steps_allowed), max_shortfall=max_shortfall, grace=grace
        )
        played = replace(learner, rule=rule).run(1)
        total, steps = float(played.returns[0]), int(played.steps[0])
        if learner is not self.learner:
            self.probe_steps += steps
        if played.ended[0] or steps == steps_allowed:
            self._record(played)
        else:
            self.steps += steps
            self._owed += min(total, 0)
        return total

    def finish_first_episode(self, so_far: float) -> None:
        """Play out the first episode, straight after it was cut short with the return `so_far`."""
        rule = self.learner.rule
        rest = rule._replace(max_steps=rule.max_steps - self.steps, resume=True)
        self._owed = so_far
        self._record(replace(self.learner, rule=rest).run(1))

    def keep_checkpoint(self, weights: np.ndarray) -> None:
        """Offer `weights` as the trial's policy, should later ones play badly when frozen."""
        self.checkpoints.append(weights.copy())
        most = min(2 * CHECKPOINTS, max(1, MOST_CHECKPOINT_BYTES // weights.nbytes))
        del self.checkpoints[:-most]

    def _record(self, played: Episodes) -> None:
        self.done += len(played.steps)
        self._steps.append(self.steps + played.steps.cumsum())
        self.steps += int(played.steps.sum())
        played.returns[0] += self._owed
        self._owed = 0.0
        self._returns.append(played.returns)
