"""Ranking sources for a target: all by signature, the nearest by a fit, and a family by play."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from raytransfer.agents.saved import load_memory
from raytransfer.analysis.verdict import RESEMBLES_FROM
from raytransfer.correspondence.method import Method
from raytransfer.correspondence.pipeline import Pipeline, rough_fit
from raytransfer.correspondence.problem import RandomPlay, RoughFit, TaskShape
from raytransfer.hardware import keep_freed_memory
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.sources.entry import Entry
from raytransfer.sources.family import is_related, rank_family
from raytransfer.sources.library import entry_of, stored_shape
from raytransfer.sources.signature import distances, signature
from raytransfer.sources.source import load_data
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory

Batch = Sequence[tuple[str, RunFolder]]
Fits = dict[str, RoughFit]


@dataclass(frozen=True)
class Comparison:
    """A target to set sources beside."""

    method: Method
    memory: Memory
    actions: ActionSpace
    seed: int

    def rough_fits(self, batch: Batch) -> Fits:
        keep_freed_memory()
        found, target = {}, self.memory.without_flashes()
        for name, source in batch:
            own = load_memory(source, "random_memory").without_flashes()
            random = RandomPlay(own, target, stored_shape(source).action_space, self.actions)
            found[name] = rough_fit(self.method, random, self.seed)
        return found


def fit_here(comparison: Comparison, sources: Batch) -> Iterator[Fits]:
    return (comparison.rough_fits([source]) for source in sources)


class Ranking(NamedTuple):
    rows: list[Row]
    """One for each source, the best first."""
    fits: Fits
    """By source."""
    target_steps: int
    """Spent on play, beyond the memory."""


class Merit(NamedTuple):
    """Resemblance alone is fooled by a task with a plain background, which fits many others."""

    distances: Mapping[str, float]
    weight: float

    def __call__(self, source: str, resemblance: float) -> float:
        return resemblance - self.weight * self.distances[source]


def by_signature(entries: Mapping[str, Entry], memory: Memory, actions: int) -> list[Row]:
    """A row for each source, the nearest first to the target whose random play is `memory`."""
    apart = distances(signature(memory, actions), [each.signature for each in entries.values()])
    rows: list[Row] = [
        {"source": name, "env": e.env, "task": e.task, "distance": far, "source_score": e.score}
        for (name, e), far in zip(entries.items(), apart.tolist(), strict=True)
    ]
    return sorted(rows, key=lambda row: (row["distance"], -row["source_score"], row["source"]))


@dataclass
class Ranker:
    """`sources` are by name, and `method` can map `target` onto each. `memory` is M_T."""

    sources: Mapping[str, RunFolder]
    target: Task
    memory: Memory
    method: Method
    seed: int
    progress: Progress = field(default_factory=lambda: Progress(quiet=True))
    fit_all: Callable[[Comparison, Batch], Iterator[Fits]] = fit_here

    def run(self, wanted: int) -> Ranking:
        """Up to `wanted` rows are `shortlisted`, as worth a correspondence."""
        settings = self.method.settings.shortlist
        entries = {name: entry_of(source) for name, source in self.sources.items()}
        rows = by_signature(entries, self.memory, self.target.actions)
        merit = Merit({row["source"]: row["distance"] for row in rows}, settings.distance_weight)
        fits = self._fit_nearest(_one_for_each_task(rows, entries), merit)
        by_task = {entries[name].task_digest: fit.resemblance for name, fit in fits.items()}
        for row in rows:
            if (task := entries[row["source"]].task_digest) in by_task:
                row["resemblance"] = by_task[task]
        # Agents of one task tie, whatever chance did to their signatures.
        merits = {
            entries[name].task_digest: merit(name, fit.resemblance) for name, fit in fits.items()
        }
        best = max(sorted(fits), key=lambda name: merits[entries[name].task_digest])
        family = [row for row in rows if is_related(entries[row["source"]], entries[best])]
        family, steps = family[: settings.family], 0
        if len(family) > wanted and fits[best].resemblance >= RESEMBLES_FROM:
            family, steps = self._rank_family(family, best, fits[best])
        else:
            family = []

        def standing(row: Row) -> tuple[float, float]:
            """Sources that were not fitted tie, and so keep their order."""
            task = entries[row["source"]].task_digest
            return (merits[task], row["source_score"]) if task in merits else (-inf, 0)

        placed, bar = {row["source"] for row in family}, max(merits.values()) - settings.near_best
        others = sorted((r for r in rows if r["source"] not in placed), key=standing, reverse=True)
        near = [r for r in others if standing(r)[0] >= bar and r["resemblance"] >= RESEMBLES_FROM]
        shortlist = {row["source"] for row in (family + near or others[:1])[:wanted]}
        rows = [row | {"shortlisted": row["source"] in shortlist} for row in family + others]
        return Ranking(rows, fits, steps)

    def _fit_nearest(self, names: list[str], merit: Merit) -> Fits:
        """In a library, a task is spared if not even a perfect fit would put it first."""
        most = self.method.settings.shortlist.fitted
        if len(names) <= most:
            return self._fit(names)
        nearest, *others = names[:most]
        fits = self._fit([nearest])
        bar = merit(nearest, fits[nearest].resemblance)
        rivals = [name for name in others if merit(name, 1) > bar]
        return fits | self._fit(rivals) if rivals else fits

    def _fit(self, names: list[str]) -> Fits:
        comparison = Comparison(self.method, self.memory, self.target.action_space, self.seed)
        fits: Fits = {}
        with self.progress.stage("Aligning the nearest sources", len(names)) as advance:
            for part in self.fit_all(comparison, [(name, self.sources[name]) for name in names]):
                fits |= part
                advance(len(fits), f"{len(fits)} of {len(names)} tasks")
        return fits

    def _rank_family(self, rows: list[Row], best: str, fit: RoughFit) -> tuple[list[Row], int]:
        """They share their sensors and actions, so the map onto `best` serves them all."""
        source = replace(load_data(self.sources[best]), rough_fit=fit)
        budget = self.method.config.selection_steps if self.target.live else 0
        pipeline = Pipeline(
            source, self.target, self.method, self.seed, progress=self.progress, step_limit=budget
        )
        problem = source.facing(self.memory, self.target.action_space)
        pair, target = pipeline.align(problem).pair, pipeline.target
        with self.progress.stage("Comparing the agents"):
            settings, left = self.method.settings, budget - target.steps
            ranked, _ = rank_family(
                rows, self.sources, pair, problem, target, settings, left, self.seed
            )
        return ranked, target.steps


def unfit_reasons(shapes: Mapping[str, TaskShape], target: Task, method: Method) -> dict[str, str]:
    """For each source that `method` cannot map the target onto, why not."""
    wanted = TaskShape.of(target)
    reasons = {name: method.why_unfit(shape, wanted) for name, shape in shapes.items()}
    return {name: reason for name, reason in reasons.items() if reason}


def _one_for_each_task(rows: list[Row], entries: Mapping[str, Entry]) -> list[str]:
    """Random play is the same for all agents of a task, so the longest memory stands for them.

    Each id's nearest task comes first, or the many variations of one id would crowd out the rest.
    """
    tasks: dict[str, list[str]] = {}
    for row in rows:
        tasks.setdefault(entries[row["source"]].task_digest, []).append(row["source"])
    nearest = [
        min(names, key=lambda name: (-entries[name].memory_steps, -entries[name].score, name))
        for names in tasks.values()
    ]
    firsts = set({entries[name].env: name for name in reversed(nearest)}.values())
    return sorted(nearest, key=lambda name: name not in firsts)
