"""Ways to learn a target with a library at hand. Each spends an Attempt's episodes."""

from collections.abc import Callable
from typing import SupportsInt

import numpy as np
from scipy.special import softmax

from raytransfer.catalogue import METHODS, find
from raytransfer.matching.attempt import Attempt

Method = Callable[[Attempt], None]
PRQ_COOLING = 0.05


def greedy(attempt: Attempt) -> None:
    """No transfer, and no exploration but what starting from zero values gives."""
    attempt.learner.rule = attempt.learner.rule._replace(explore_prob=0.0)
    attempt.learn(attempt.left)


def epsilon_greedy(attempt: Attempt) -> None:
    """No transfer; explores at random."""
    attempt.learn(attempt.left)


def random_source(attempt: Attempt) -> None:
    """Advice from a source drawn at random."""
    attempt.learn(attempt.left, int(attempt.rng.integers(len(attempt.library))))


def cosine(attempt: Attempt) -> None:
    """Advice from the source whose weights have the largest cosine with the target's."""
    _advise(attempt, lambda weights: attempt.library.cosines(weights).argmax())


def lsm(attempt: Attempt) -> None:
    """Advice from the source that latent structure matching picks (Algorithms 1 and 2)."""
    matcher = attempt.library.matcher(attempt.settings.n_components, attempt.settings.mu)
    _advise(attempt, lambda weights: matcher.predict(weights.reshape(1, -1))[0])


def prq(attempt: Attempt) -> None:
    """Policy reuse: each episode's adviser, or none, is drawn by a cooling softmax of its gains."""

    def choose(means: np.ndarray, counts: np.ndarray) -> int:
        chances = softmax(PRQ_COOLING * attempt.done * means)
        return int(chances[:-1].cumsum().searchsorted(attempt.rng.random()))

    _choose_each_episode(attempt, choose)


def bandit(attempt: Attempt) -> None:
    """Each episode's adviser, or none, is chosen by UCB1 on the returns that it has brought."""
    untried = attempt.rng.permutation(len(attempt.library) + 1).tolist()

    def choose(means: np.ndarray, counts: np.ndarray) -> int:
        if untried:
            return untried.pop()
        return int(np.argmax(means + np.ptp(means) * np.sqrt(np.log(attempt.done) / 2 / counts)))

    _choose_each_episode(attempt, choose)


def hindsight(attempt: Attempt) -> None:
    """Advice from the source that, tried on this very seed, does best: a ceiling, not a method."""
    totals = [
        attempt.learner.copy().run(attempt.left, advice).returns.sum()
        for advice in attempt.library.weights
    ]
    attempt.learn(attempt.left, int(np.argmax(totals)))


def find_method(name: str) -> Method:
    return find("method", name, METHODS)


def _advise(attempt: Attempt, match: Callable[[np.ndarray], SupportsInt]) -> None:
    """Values that are all zero match nothing, so until they change exploration is random."""
    for episodes in attempt.rounds():
        weights = attempt.learner.weights
        attempt.learn(episodes, int(match(weights)) if weights.any() else None)


def _choose_each_episode(attempt: Attempt, choose: Callable[[np.ndarray, np.ndarray], int]) -> None:
    """The last arm is the learner's own greedy policy."""
    own, advised = len(attempt.library), attempt.learner.rule
    unadvised = advised._replace(explore_prob=0.0)
    means, counts = np.zeros((2, own + 1))
    while attempt.left:
        arm = choose(means, counts)
        attempt.learner.rule = unadvised if arm == own else advised
        (total,) = attempt.learn(1, None if arm == own else arm)
        counts[arm] += 1
        means[arm] += (total - means[arm]) / counts[arm]
    attempt.source = None if counts.argmax() == own else int(counts.argmax())
