"""The pipeline, with each stage saved as it ends and read back when a run resumes."""

from dataclasses import asdict, replace
from typing import Any

from raytransfer.agents.saved import save_module
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.candidates import UNCHANGED, Selection
from raytransfer.correspondence.method import Diagnosis, Start
from raytransfer.correspondence.pipeline import Pipeline
from raytransfer.correspondence.problem import Problem, SourceData
from raytransfer.correspondence.saved import load_pair
from raytransfer.correspondence.training import Emit, Trained, TrainingLoop
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.transfer.artifacts import obtain_memory
from raytransfer.runs.checkpoints import CHECKPOINTS, Order, pausing_on_signal
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.runs.migrations import start_arrays
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory

START_ARRAYS = f"{CHECKPOINTS}/start"


class SavedPipeline(Pipeline):
    """`memory` is M_T, if it has been gathered already."""

    def __init__(
        self, plan: TransferPlan, source: SourceData, job: Job, memory: Memory | None = None
    ) -> None:
        config = plan.config
        super().__init__(source, plan.target, plan.method, config.seed, config.evaluation)
        self._plan, self._job, self._folder, self._memory = plan, job, job.folder, memory
        self.progress = job.progress
        if job.trainer:
            self.trainer = self._train_with_checkpoints

    def run(self) -> Selection:
        if self._is_done("selection"):
            return load_selection(self._folder)
        self._folder.write_json("settings", asdict(self.method.settings))
        return super().run()

    def gather(self) -> Memory:
        memory = self._memory or obtain_memory(self._plan, self._job)
        self.target.steps = self._folder.summary.get("target_steps", len(memory))
        self._folder.update_summary({"memory_steps": len(memory)})
        return memory

    def align(self, problem: Problem) -> Start:
        folder = self._folder
        if self._is_done("start"):
            summary, arrays = folder.summary, start_arrays(folder, START_ARRAYS)
            looks = summary.get("resemblance"), summary.get("looks_unchanged", False)
            return Start(load_pair(folder, "start"), *looks, arrays)
        start = super().align(problem)
        save_module(folder, "start", start.pair)
        if start.arrays:
            folder.write_arrays(START_ARRAYS, start.arrays)
        results: dict[str, Any] = {"looks_unchanged": start.looks_unchanged}
        if start.resemblance is not None:
            results["resemblance"] = start.resemblance
        self._finish("start", results)
        return start

    def train(self, start: Start, problem: Problem) -> Trained:
        folder = self._folder
        if self._is_done("training"):
            summary = folder.summary
            # Format 1 saved one map, and not its update.
            only = (
                {"trained": self.method.config.updates} if folder.has("trained.safetensors") else {}
            )
            names = summary.get("trained_maps", only)
            maps = {update: load_pair(folder, name) for name, update in names.items()}
            return Trained(maps, play_steps=summary.get("play_steps", 0))
        trained = super().train(start, problem)
        names = {
            "trained" if update == max(trained.maps) else f"{CHECKPOINTS}/trained_{update}": update
            for update in trained.maps
        }
        for name, update in names.items():
            save_module(folder, name, trained.maps[update])
        folder.write_metrics("correspondence", trained.history)
        if trained.gallery:
            folder.write_arrays("gallery", trained.gallery)
        results = {
            "trained_maps": names,
            "play_steps": trained.play_steps,
            "learning_steps": trained.learning_steps,
            "diverged": trained.diverged,
            "stopped_early": trained.order is Order.STOP,
            "train_nodes": trained.nodes,
        }
        self._finish("training", {key: value for key, value in results.items() if value})
        return trained

    def select(self, start: Start, trained: Trained, problem: Problem) -> Selection:
        selection = super().select(start, trained, problem)
        save_selection(self._folder, selection, self.target)
        return selection

    def _train_with_checkpoints(self, loop: TrainingLoop, show: Emit) -> Trained:
        job = self._job
        assert job.trainer

        def emit(row: Row) -> None:
            show(row)
            job.report("correspondence", row)

        checkpoints = job.checkpoints("correspondence", self._plan.config)
        with pausing_on_signal(job.root):
            trained = job.trainer(replace(loop, checkpoints=checkpoints), emit)
            if trained.order is Order.PAUSE:
                raise KeyboardInterrupt
        return trained

    def _is_done(self, stage: str) -> bool:
        return stage in self._folder.summary["stages"]

    def _finish(self, stage: str, results: dict[str, Any]) -> None:
        self._folder.stage(stage, lambda: results | {"target_steps": self.target.steps})


def save_selection(folder: RunFolder, selection: Selection, target: Task) -> None:
    """It replaces any earlier one."""
    save_module(folder, "correspondence", selection.pair)
    if selection.diagnosis.arrays:
        folder.write_arrays("diagnosis", selection.diagnosis.arrays)
    action_map = selection.pair.action_map
    performs = action_map.performs if isinstance(action_map, ActionMap) else range(target.actions)
    results = {
        **selection.verdict,
        "kept": selection.kept,
        "chosen_at_update": selection.update,
        "target_steps": selection.target_steps,
        "reward_scale": selection.reward_scale,
        "action_map": None if target.continuous else list(performs),
        "changes": selection.diagnosis.changes,
        "selection_returns": selection.returns,
    }
    folder.update_summary(results)
    folder.stage("selection", dict)


def load_selection(folder: RunFolder) -> Selection:
    summary, pair = folder.summary, load_pair(folder, "correspondence")
    arrays = folder.read_arrays("diagnosis") if folder.has("diagnosis.npz") else {}
    return Selection(
        pair,
        UNCHANGED if pair.changes_nothing else summary["kept"],
        summary["target_steps"],
        summary.get("reward_scale", 1.0),
        {key: summary[key] for key in ("verdict", "matched") if key in summary},
        summary.get("selection_returns", {}),
        summary.get("chosen_at_update"),
        Diagnosis(summary.get("changes", []), arrays),
    )
