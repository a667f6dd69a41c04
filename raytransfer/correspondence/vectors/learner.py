"""Training between vectors: train the map, play, train again, then correct the actions."""

from collections.abc import Iterator
from copy import deepcopy
from math import ceil
from typing import Any

import numpy as np
import torch

from raytransfer.agents.modules import as_policy
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.learner import REPORT_EVERY, Worker, frozen, seeded_torch
from raytransfer.correspondence.method import Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.soap import falling
from raytransfer.correspondence.vectors.episodes import Episodes
from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.map_training import (
    MapTrainer,
    as_pair,
    train_briefly,
)
from raytransfer.correspondence.vectors.physics import PhysicsLearner
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.correspondence.vectors.starts import completed, fit_from, is_rough
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.runs.folder import Row
from raytransfer.tasks.seeds import derive_seed


class VectorLearner:
    """Its draws depend on the seed and the number of the update alone, so it resumes exactly.

    The map's updates fall into phases. The first learns from random play. Each later one begins
    with play of the mapped agent, which reaches states that random play never shows. If the agent
    still falls short, the remaining target steps go to rounds of correction.
    """

    def __init__(
        self,
        start: Start,
        problem: Problem,
        weights: LossConfig,
        config: CorrespondenceConfig,
        seed: int,
        worker: Worker,
        settings: VectorSettings,
    ) -> None:
        self.start, self.problem, self.config, self.seed = start, problem, config, seed
        self.worker, self.settings, self._weights = worker, settings, dict(weights)
        self._agent = frozen(problem.agent)
        self._episodes = Episodes(problem, start.pair.delay, settings.rounds)
        with seeded_torch(seed):
            self._fit: MapFit = fit_from(start, problem, settings.likelihood)
        self._is_exact = not is_rough(start)
        self._trainer = self._new_trainer()
        self._physics: PhysicsLearner | None = None
        self.update, self._phase, self._round, self._is_mapped = 0, 0, 0, False
        self._mapped_at = self._first_round_at = 0
        self._loss = np.inf
        """At the start of this phase."""
        self._best: dict[str, Any] = {}
        """The round of correction whose episodes have gone best: its return, update and weights."""

    @property
    def pair(self) -> Correspondence:
        """The best so far."""
        pair = self._map()
        return pair.with_correction(*self._physics.learned()) if self._physics else pair

    @property
    def steps(self) -> int:
        """Of the target, that it has played."""
        return self._episodes.steps

    def learn(self) -> Iterator[Row]:
        while not self._is_mapped:
            with self._seeded():
                row = self._train_map()
            yield row
        while self._wants_round():
            with self._seeded():
                row = self._correct()
            yield row

    def candidates(self) -> dict[int, Correspondence]:
        """By their number of updates: the map, and its last and its best correction."""
        maps = {self._mapped_at or self.update: self._map()}
        if self._physics:
            maps[self.update] = self.pair
        if self._best:
            maps[self._best["update"]] = best = deepcopy(self.pair)
            best.load_state_dict(self._best["weights"])
        return maps

    def state(self) -> dict[str, Any]:
        """What `restore` needs. It shares the learner's tensors, so save it before going on."""
        names = (
            "update",
            "_phase",
            "_round",
            "_is_mapped",
            "_mapped_at",
            "_first_round_at",
            "_best",
            "_loss",
        )
        return {
            "place": {name: getattr(self, name) for name in names},
            "episodes": self._episodes.state(),
            "fit": self._fit.state_dict(),
            "parts": [part.state_dict() for part in (self._physics or self._trainer).parts()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go back to a `state` of a learner that was built with the same arguments."""
        vars(self).update(state["place"])
        self._episodes.restore(state["episodes"])
        self._fit.load_state_dict(state["fit"])
        self._trainer = self._new_trainer()
        self._physics = self._new_physics() if self._round else None
        for part, saved in zip(
            (self._physics or self._trainer).parts(), state["parts"], strict=True
        ):
            part.load_state_dict(saved)

    def _seeded(self) -> Any:
        return seeded_torch(hash((self.seed, self.worker.rank, self.update)))

    def _map(self) -> Correspondence:
        with seeded_torch(self.seed):
            return completed(as_pair(self._fit), self._fit, self.start, self.problem)

    def _phase_ends(self) -> list[int]:
        """Phases share the updates equally. A good start needs only the first."""
        updates, phases = self.config.updates, self.settings.rounds.most + 1
        ends = np.linspace(0, updates, phases + 1)[1:]
        if self._is_exact or self._fit.sensors_are_fixed:
            ends = ends[-1:] if self.config.play_every else ends[:1]
        elif not self._episodes.budget:
            ends = np.array([updates / 2, updates])
        return sorted({min(REPORT_EVERY * ceil(end / REPORT_EVERY), updates) for end in ends})

    def _train_map(self) -> Row:
        ends = [0, *self._phase_ends()]
        first, last = ends[self._phase : self._phase + 2]
        rate = self.config.learning_rate * (self.settings.rounds.later_rate if first else 1)
        played, recent = self._episodes.transitions, []
        for _ in range(min(REPORT_EVERY, last - self.update)):
            done = (self.update - first) / (last - first)
            self.update += 1
            terms = self._trainer.step(played, self.config.batch_size, falling(rate, done))
            recent.append(torch.stack(list(terms.values())).detach())
        self.worker.average([means := torch.stack(recent).mean(dim=0)])
        row = {"update": self.update} | dict(zip(terms, means.tolist(), strict=True))
        if self.update == last:
            row |= self._end_phase(is_last=last == ends[-1])
        return row

    def _end_phase(self, is_last: bool) -> Row:
        episodes, rounds = self._episodes, self.settings.rounds
        is_solved = self._is_exact or episodes.are_good(rounds.solved, 2)
        # Where it can be played, an affine map gets its chance first.
        is_untried = episodes.budget and not episodes.steps
        if not (is_solved or is_last or is_untried or episodes.are_good(rounds.good)):
            self._try_nonlinear()
        has_settled = self._loss - self._fit.judged(episodes.transitions) < rounds.settled
        self._is_mapped = is_last or is_solved or has_settled
        row = self._play(rounds.steps) if episodes.left and not is_solved else {}
        if self._is_mapped:
            self._mapped_at = self.update
        else:
            self._phase += 1
            self._trainer, self._loss = self._new_trainer(), self._fit.judged(episodes.transitions)
        return row

    def _try_nonlinear(self) -> None:
        """A network extrapolates worse than an affine map, so it must gain much to be kept."""
        fit, settings, played = self._fit, self.settings.likelihood, self._episodes.transitions
        if fit.sensors_are_fixed or not (
            fit.to_source.encoder.is_affine and self._weights["model"]
        ):
            return
        trial = deepcopy(fit, {id(fit.source): fit.source, id(fit.random): fit.random})
        trial.to_source.encoder.is_affine = False
        rate = self.config.learning_rate * self.settings.rounds.later_rate

        def trained(each: MapFit) -> float:
            return train_briefly(each, settings.nonlinear_trial, rate, played, self.worker.average)

        bar = trained(trial) + settings.nonlinear_gain
        # The gain may be only that of more updates.
        if bar < fit.judged(played) and bar < trained(fit):
            self._fit = trial

    def _play(self, steps: int, noise: float = 0) -> Row:
        policy = as_policy(self.pair.adapted(self._agent))
        seed = derive_seed(self.seed, "play", self.update)
        return {"episode_return": self._episodes.play(policy, steps, seed, noise)}

    def _wants_round(self) -> bool:
        settings, episodes = self.settings.correction, self._episodes
        if not episodes.steps or self._round >= settings.rounds or self._best.get("is_last"):
            return False
        if self._physics:
            return not episodes.are_good(self.settings.rounds.solved, 2)
        return episodes.left > 0 and not episodes.are_good(self.settings.rounds.good)

    def _correct(self) -> Row:
        settings, episodes = self.settings.correction, self._episodes
        if is_first := not self._physics:
            self._physics, self._first_round_at = self._new_physics(), episodes.steps
        assert self._physics and episodes.transitions
        spent = episodes.steps - self._first_round_at
        done = max(spent / (spent + episodes.left), self._round / settings.rounds)
        played = self._mapped(episodes.transitions)
        row = self._physics.learn(played, episodes.fresh, is_first, done)
        self.update += settings.iterations
        self._round += 1
        if not episodes.left:
            self._best["is_last"] = True
            return {"update": self.update, **row}
        share = episodes.left // (settings.rounds - self._round + 1)
        row |= self._play(max(share, self.settings.rounds.steps), settings.play_noise)
        if row["episode_return"] >= self._best.get("return", -np.inf):
            weights = self.pair.state_dict()
            self._best = {
                "return": row["episode_return"],
                "update": self.update,
                "weights": weights,
            }
        return {"update": self.update, **row}

    def _new_trainer(self) -> MapTrainer:
        agent = self._agent if self.problem.agent.differentiable else None
        return MapTrainer(self._fit, agent, self._weights, self.worker.average)

    def _new_physics(self) -> PhysicsLearner:
        fit, pair = self._fit, self._map()
        random = self._mapped(fit.random)
        with seeded_torch(self.seed):
            return PhysicsLearner(
                fit.model_of_target().widened_for(random),
                pair.acting(self._agent),
                fit.source,
                random,
                self.problem.random.target_actions,
                self.settings,
                self.worker.average,
            )

    @torch.no_grad()
    def _mapped(self, steps: Transitions) -> Transitions:
        to_source = self._map().to_source
        states, after = (
            to_source(each[:, None])[:, 0] for each in (steps.states, steps.next_states)
        )
        return steps._replace(states=states, next_states=after)
