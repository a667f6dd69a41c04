"""Choosing among several sources: rank them all cheaply, map the best few, and race those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent
from raytransfer.correspondence.candidates import UNCHANGED, Selection
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import RoughFit, TaskShape
from raytransfer.correspondence.selection import Race
from raytransfer.distributed.batches import map_batches, tune_batches
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.transfer.artifacts import obtain_memory
from raytransfer.experiments.transfer.stages import SavedPipeline, load_selection, save_selection
from raytransfer.hardware import keep_freed_memory
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.sources.library import PackedSource, stored_shape
from raytransfer.sources.ranking import Batch, Comparison, Fits, Ranker, Ranking
from raytransfer.sources.source import Source, load_data
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

# The rest of a large library would only swell the summary and the report.
MOST_ROWS = 1_000
WINNERS_FILES = ("start.safetensors", "trained.safetensors", "gallery.npz", "settings.json")
Sources = dict[str, RunFolder]


def choose_source(plan: TransferPlan, sources: Sources, job: Job) -> Source:
    """The winner. If it had rivals, its selection is now this run's."""
    memory = cache(lambda: obtain_memory(plan, job))
    # A run that resumes has lost these, and makes again the ones that it needs.
    fits: Fits = {}

    def rank() -> Row:
        ranker = Ranker(
            sources, plan.target, memory(), plan.method, plan.config.seed, job.progress, _fit_on_ray
        )
        ranking = ranker.run(plan.config.correspondence.shortlist)
        fits.update(ranking.fits)
        return _ranking_results(plan, sources, ranking)

    results = job.stage("ranking", rank)
    if "chosen_source" not in results:
        results = job.stage("choice", lambda: _compete(plan, sources, fits, memory(), job))
    winner = results["chosen_source"]
    return replace(Source.load(sources[winner]), rough_fit=fits.get(winner))


def _fit_on_ray(comparison: Comparison, sources: Batch) -> Iterator[Fits]:
    packed = [(name, PackedSource(source)) for name, source in sources]
    return map_batches(Comparison.rough_fits, comparison, packed)


def _ranking_results(plan: TransferPlan, sources: Sources, ranking: Ranking) -> Row:
    rows = ranking.rows + [{"source": name, "unfit": why} for name, why in plan.unfit.items()]
    results = {
        "ranking": rows[:MOST_ROWS],
        "ranked_sources": len(rows),
        "ranking_steps": ranking.target_steps,
    }
    rivals = {*_shortlisted(rows), *_unchanged_rivals(plan, sources, rows)}
    # Steps that ranking took are counted with the rest of the competition's.
    is_decided = len(rivals) == 1 and not ranking.target_steps
    return results | ({"chosen_source": rows[0]["source"]} if is_decided else {})


def _shortlisted(rows: list[Row]) -> list[str]:
    return [row["source"] for row in rows if row.get("shortlisted")]


def _unchanged_rivals(plan: TransferPlan, sources: Sources, rows: list[Row]) -> list[str]:
    """An agent may play well in a target that hardly resembles its task."""
    if not plan.selection_steps or plan.config.correspondence.always_map:
        return []
    names, target = [row["source"] for row in rows if "unfit" not in row], TaskShape.of(plan.target)
    fitting = (name for name in names if stored_shape(sources[name]).fits(target))
    return list(islice(fitting, plan.method.settings.shortlist.unchanged))


class _Candidate(NamedTuple):
    place: int
    source: PackedSource
    fit: RoughFit | None


@dataclass(frozen=True)
class _Shortlist:
    """Each source on it learns its correspondence in a run of its own."""

    plan: TransferPlan
    folder: RunFolder
    root: RunFolder
    memory: Memory

    def job(self, place: int) -> Job:
        parent = Job(self.folder, self.root, Progress(quiet=True)).on_ray()
        return parent.within(f"candidates/{place}", self.plan.config)

    def learn(self, batch: Sequence[_Candidate]) -> tuple[dict[str, float], None]:
        keep_freed_memory()
        for place, source, fit in batch:
            if not (job := self.job(place)).folder.summary["finished"]:
                with job.attempt():
                    data = replace(load_data(source), rough_fit=fit)
                    SavedPipeline(self.plan, data, job, self.memory).run()
        return {"sources": len(batch)}, None


def _learn_maps(
    plan: TransferPlan, sources: Sources, names: list[str], fits: Fits, memory: Memory, job: Job
) -> dict[str, RunFolder]:
    # A worker each, since they learn side by side.
    one = {"workers": 1}
    single = plan.config.correspondence.model_copy(update=one)
    config = plan.config.model_copy(update={"correspondence": single})
    method = type(plan.method)(plan.method.config.model_copy(update=one), config.loss)
    each = replace(plan, config=config, method=method, sources={})
    shortlist = _Shortlist(each, job.folder, job.root, memory)
    with job.progress.stage("Learning the shortlist's correspondences"):
        batches = [
            _Candidate(place, PackedSource(sources[name]), fits.get(name))
            for place, name in enumerate(names)
        ]
        tune_batches(
            _Shortlist.learn, shortlist, batches, lambda *_: None, job.folder.path / "tune"
        )
    return {name: shortlist.job(place).folder for place, name in enumerate(names)}


def _compete(
    plan: TransferPlan, sources: Sources, fits: Fits, memory: Memory, job: Job
) -> dict[str, Any]:
    summary = job.folder.summary
    rows = summary["ranking"]
    runs = _learn_maps(plan, sources, _shortlisted(rows), fits, memory, job)
    selections = {name: load_selection(run) for name, run in runs.items()}
    spent = sum(each.target_steps - len(memory) for each in selections.values())
    target = plan.target.counting_from(len(memory) + summary.get("ranking_steps", 0) + spent)
    unchanged = Selection(Correspondence.unchanged(target.state_shape), UNCHANGED, 0)
    # Unchanged agents come first, for they have the first claim.
    entries = {
        f"{name}, unchanged": (name, unchanged) for name in _unchanged_rivals(plan, sources, rows)
    }
    for name, selection in selections.items():
        label = f"{name}, unchanged" if selection.kept == UNCHANGED else f"{name}, mapped"
        entries[label] = name, selection
    plain = [label for label, (_, selection) in entries.items() if selection.kept == UNCHANGED]
    mapped = [label for label in entries if label not in plain]
    problem = load_data(sources[rows[0]["source"]]).facing(memory, target.action_space)
    seed, budget = derive_seed(plan.config.seed, "sources"), plan.selection_steps
    race = Race(target, problem, plan.method.settings.selection, budget, seed)
    with job.progress.stage("Choosing the source"):
        policies = {
            label: as_policy(selection.pair.adapted(load_agent(sources[name])))
            for label, (name, selection) in entries.items()
        }
        race.run(policies, budget)
    label = race.winner(plain, mapped) if any(race.returns.values()) else _first_of(entries, rows)
    winner, selection = entries[label]
    selection = replace(selection, target_steps=target.steps)
    if winner in runs:
        _copy_training(runs[winner], job.folder)
    else:
        selection = replace(selection, reward_scale=race.reward_scale)
    save_selection(job.folder, selection, target)
    ranked = [row | _earned(row["source"], entries, race) for row in rows]
    ranked.sort(key=lambda row: row["source"] != winner)
    results = {"ranking": ranked, "chosen_source": winner, "memory_steps": len(memory)}
    # Of a large library, only some sources have been aligned.
    aligned = runs[winner].summary | ranked[0] if winner in runs else ranked[0]
    return results | {key: aligned[key] for key in ["resemblance"] if key in aligned}


def _first_of(entries: dict[str, tuple[str, Selection]], rows: list[Row]) -> str:
    """Without play, the best ranked source's own selection."""
    return [label for label, (name, _) in entries.items() if name == rows[0]["source"]][-1]


def _earned(source: str, entries: dict[str, tuple[str, Selection]], race: Race) -> Row:
    """The best mean return of the source's policies in the race."""
    played = [race.returns[label] for label, (name, _) in entries.items() if name == source]
    means = [sum(returns) / len(returns) for returns in played if returns]
    return {"earned": max(means)} if means else {}


def _copy_training(run: RunFolder, folder: RunFolder) -> None:
    for name in filter(run.has, (*WINNERS_FILES, "metrics/correspondence.csv")):
        folder.write(name, run.read(name, lambda file: file.read()))
