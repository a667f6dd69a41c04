"""Matching against the dense eigensolver, and the speed of the compiled learners."""

import time
import tracemalloc

import numpy as np
from scipy import linalg

from benchmarks.costs import seconds
from raytransfer import LatentStructureMatcher
from raytransfer.matching.features import Basis
from raytransfer.matching.q_learning import Rule, new_learner
from raytransfer.tasks.maze import Maze
from raytransfer.tasks.mountain_car import MountainCar

FEATURES = 400


def library(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sources around 20 centres, and a target near one of them."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(count + 1, FEATURES))
    rows += 2 * rng.normal(size=(20, FEATURES))[rng.integers(20, size=count + 1)]
    return rows[1:], rows[:1]


def against_dense() -> None:
    sources, target = library(3_000)
    ours, dense = (LatentStructureMatcher(solver=s).fit(sources) for s in ("auto", "dense"))
    own = seconds(lambda: ours.distances(target), 9)
    print(f"One target, 3,000 sources: {own * 1e3:.0f} ms")
    full = seconds(lambda: dense.distances(target), 1)
    print(f"  dense solver: {full:.2f} s ({full / own:.0f}x)")
    matrix = ours.factor_ @ ours.factor_.T
    lowest = seconds(lambda: linalg.eigh(matrix, subset_by_index=[0, 2]), 1)
    print(f"  LAPACK asked for three eigenvectors only: {lowest:.2f} s ({lowest / own:.0f}x)")


def at_scale(count: int) -> None:
    tracemalloc.start()
    sources, target = library(count)
    matcher = LatentStructureMatcher()
    fit = seconds(lambda: matcher.fit(sources), 1)
    match = seconds(lambda: matcher.distances(target), 3)
    peak = tracemalloc.get_traced_memory()[1] / 1e9
    tracemalloc.stop()
    print(f"{count:,} sources: fit {fit:.2f} s, one target {match:.2f} s, peak {peak:.2f} GB")


def learner_speed(env: Maze | MountainCar, episodes: int) -> None:
    rule = Rule(0.01, 0.99, 0.1, 1_000)
    learner = new_learner(env.model, Basis.for_env(env), env.action_space.n, rule, 0, 20_000)
    learner.run(1)
    started = time.perf_counter()
    steps = learner.run(episodes).steps.sum()
    print(f"{type(env).__name__}: {steps / (time.perf_counter() - started) / 1e6:.1f}M steps/s")


if __name__ == "__main__":
    against_dense()
    at_scale(10_000)
    at_scale(100_000)
    learner_speed(Maze(), 1_000_000)
    learner_speed(MountainCar(), 20_000)
