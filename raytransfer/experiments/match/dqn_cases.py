"""One trial of a match that learns with DQN: alone, on advice, or from a source's weights."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.imported import Trainable
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent
from raytransfer.config.schema import DQNConfig, MatchExperiment
from raytransfer.correspondence.method import Settings
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.pipeline import gather_memory
from raytransfer.distributed.dqn import FlatDQN
from raytransfer.experiments.dqn_training import DQNTraining
from raytransfer.experiments.goals import Goal, steps_to
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.match.dqn_library import DQNLibrary, case_folder
from raytransfer.experiments.trainable import trainable
from raytransfer.matching.auto_settings import AUTO_DQN
from raytransfer.matching.cases import CURVE_POINTS, Case, Outcome, batch_results
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.sources.family import rank_family
from raytransfer.sources.source import load_data
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import play
from raytransfer.tasks.seeds import derive_seed

NO_SOURCE = -1
ADVISED = ("lsm", "cosine", "random_source")


def run_dqn_cases(
    shared: tuple[
        MatchExperiment, DQNLibrary, Sequence[Task], Collection[int], RunFolder, RunFolder
    ],
    jobs: Sequence[tuple[int, Case]],
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """As `run_cases`. Each case has a folder of its own, in which it resumes."""
    config, library, targets, wanted, folder, root = shared
    parent, outcomes = Job(folder, root, Progress(quiet=True)), []
    for number, case in jobs:
        # Every method meets the same seed, so that comparisons are paired.
        own = config.model_copy(update={"seed": derive_seed(case.seed, "learner", case.target)})
        job = parent.within(case_folder(number), own)
        if not job.folder.summary["finished"]:
            with job.attempt():
                _Trial(own, library, targets[case.target], case, job).run()
        outcomes.append(_outcome(job.folder, library))
    return batch_results(jobs, outcomes, wanted)


@dataclass
class _Trial:
    config: MatchExperiment
    library: DQNLibrary
    target: Task
    case: Case
    job: Job
    start: Trainable | None = field(default=None, init=False)

    def run(self) -> None:
        config, job = self.config, self.job
        is_auto = self.case.method == "auto"
        probed = job.stage("probes", self._probe if is_auto else dict)
        spent, source = probed.get("probe_steps", 0), probed.get("source", NO_SOURCE)
        settings = self._settings(spent, adopts=source != NO_SOURCE)
        if source != NO_SOURCE:
            data = load_data(self.library.run(source))
            self.start = trainable(data, None, settings, probed["reward_scale"])
        job.stage("dqn", lambda: self._train(settings, spent))
        policy, seed = as_policy(load_agent(job.folder)), derive_seed(config.seed, "score")
        returns = play(self.target, policy, config.evaluation, seed).returns
        job.folder.update_summary({"score": float(np.mean(returns))})

    def _probe(self) -> Row:
        """Rank the sources by their values on random play, race the best, and adopt one of use."""
        config, runs, names = self.config, self.library.runs, self.library.values.names.tolist()
        target, budget = self.target.counting_from(), AUTO_DQN.probe_share * config.dqn.steps
        random_steps = max(min(int(budget / 4), AUTO_DQN.random_steps), 2)
        memory = gather_memory(target, random_steps, config.seed)
        rows: list[Row] = [{"source": n, "source_score": runs[n].summary["score"]} for n in names]
        problem = load_data(runs[names[0]]).facing(memory, target.action_space)
        pair, left = Correspondence.unchanged(target.state_shape), int(budget) - target.steps
        (best, *_), race = rank_family(
            rows, runs, pair, problem, target, Settings(), left, config.seed
        )
        returns = race.returns[best["source"]]
        is_useful = bool(returns) and race.baselines.is_useful(returns)
        played = [each for own in race.returns.values() for each in own]
        return {
            "source": names.index(best["source"]) if is_useful else NO_SOURCE,
            "probe_steps": target.steps,
            "probe_return": float(np.mean([*race.baselines.random, *played])),
            "reward_scale": race.reward_scale,
        }

    def _settings(self, spent: int, adopts: bool) -> DQNConfig:
        dqn = self.config.dqn
        # The trials share the CPUs, so each steps its own environments.
        changes = {
            "runners": 1,
            "explore_prob": self.case.explore_prob,
            "steps": max(dqn.steps - spent, 1),
        }
        if adopts:
            rate = AUTO_DQN.rate_share * dqn.learning_rate
            changes |= {"explore_steps": 0, "learning_rate": rate}
        return dqn.model_copy(update=changes)

    def _train(self, settings: DQNConfig, spent: int) -> Row:
        config, start, learner = self.config, self.start, self.config.learner
        training = DQNTraining(self.target, settings, config, self.job, "q", start, not start)
        choose = self._chooser() if self.case.method in ADVISED else None
        if choose:
            agent = cache(lambda source: load_agent(self.library.run(source)))

            def adviser(algorithm: FlatDQN) -> Agent | None:
                return agent(choose(algorithm.snapshot())) if algorithm.updates else None

            training.adviser = adviser
        goal = None
        if learner.goal is not None:
            goal = Goal(self.target, config, learner.goal, learner.check_every)
        is_met = bool(goal and start and goal.check(start) >= goal.score)
        if goal and not is_met:
            training.measure = goal.measure
        results = training.run()
        if choose:
            results["source"] = choose(load_agent(self.job.folder))
        if goal and (steps := 0 if is_met else steps_to(goal.score, training.history)) is not None:
            results["steps_to_goal"] = spent + steps
        return results

    def _chooser(self) -> Callable[[Agent], int]:
        """From the target's network to the source that is to advise it."""
        library, values, settings = self.library, self.library.values, self.config.matching
        if self.case.method == "cosine":
            return lambda network: int(values.cosines(library.table(network)).argmax())
        if self.case.method == "lsm":
            matcher = values.matcher(settings.n_components, settings.mu)
            return lambda network: int(matcher.predict(library.table(network).reshape(1, -1))[0])
        drawn = np.random.default_rng(derive_seed(self.config.seed, "method")).integers(len(values))
        return lambda network: int(drawn)


def _outcome(folder: RunFolder, library: DQNLibrary) -> Outcome:
    summary, history = folder.summary, folder.metrics("dqn").dropna(subset="running_return")
    spent = summary.get("probe_steps", 0)
    learning = spent + summary["env_steps"]
    steps = np.linspace(0, learning, CURVE_POINTS + 1)[1:]
    # If no episode ended in training, the score is all that is known of its returns.
    curve = np.full(len(steps), summary["score"])
    if len(history):
        curve = np.interp(steps, spent + history["env_steps"], history["running_return"])
    curve[steps <= spent] = summary.get("probe_return", np.nan)
    row: dict[str, Any] = {
        "mean_return": float(curve.mean()),
        "score": summary["score"],
        "target_steps": learning + summary["other_steps"],
        "probe_steps": spent,
        "selection_steps": summary["other_steps"],
        "steps_to_goal": summary.get("steps_to_goal", np.nan),
        "source": summary.get("source", NO_SOURCE),
    }
    return Outcome(row, curve, steps, library.table(load_agent(folder)))
