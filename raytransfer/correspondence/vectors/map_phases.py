"""Training the map in phases, with play between them.

The first phase learns from random play. The mapped agent's own play then reaches states that random
play never shows, and each later phase learns from all steps so far.
"""

from copy import deepcopy
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import nn

from raytransfer.config.schema import CorrespondenceConfig
from raytransfer.correspondence.learner import REPORT_EVERY, seeded_torch
from raytransfer.correspondence.method import Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.soap import Average, falling
from raytransfer.correspondence.vectors.episodes import Episodes
from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.map_training import MapTrainer, as_pair, train_briefly
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.correspondence.vectors.starts import completed, fit_from, is_rough, unmapped_fit
from raytransfer.runs.folder import Row


class MapPhases:
    """Draws follow torch's global seed. `agent` is the problem's, frozen."""

    def __init__(
        self,
        start: Start,
        problem: Problem,
        agent: nn.Module,
        episodes: Episodes,
        weights: dict[str, float],
        config: CorrespondenceConfig,
        settings: VectorSettings,
        average: Average,
    ) -> None:
        self._start, self._problem, self._episodes, self._average = (
            start,
            problem,
            episodes,
            average,
        )
        self._weights, self._config, self._settings = weights, config, settings
        self._agent = agent if problem.agent.differentiable else None
        self.fit = fit_from(start, problem, settings.likelihood)
        self._trainer = self._new_trainer()
        self.update, self.is_done = 0, False
        self._loss = np.inf
        """At the start of this phase."""
        self._best: dict[str, Any] = {"gain": -np.inf, "is_unmapped": False}
        """Of the map that has played best. Its `gain` is over random play."""

    def pair(self) -> Correspondence:
        # Building it draws weights, which must not depend on when it is asked for.
        with seeded_torch(0):
            return completed(as_pair(self.fit), self.fit, self._start, self._problem)

    def step(self) -> Row:
        """A few updates, and whatever ends a phase. Gives the mean of each term."""
        ends = self._phase_ends()
        first = max(end for end in (0, *ends) if end <= self.update)
        last = min(end for end in ends if end > self.update)
        rate = self._later_rate if first else self._config.learning_rate
        played, recent = self._episodes.transitions, []
        for _ in range(min(REPORT_EVERY, last - self.update)):
            done = (self.update - first) / (last - first)
            terms = self._trainer.step(played, self._config.batch_size, falling(rate, done))
            recent.append(torch.stack(list(terms.values())).detach())
            self.update += 1
        self._average([means := torch.stack(recent).mean(dim=0)])
        row = dict(zip(terms, means.tolist(), strict=True))
        if self.update == last:
            rounds = len(self._episodes.rounds)
            self._end_phase(is_last=last == ends[-1])
            self._trainer = self._new_trainer()
            if len(self._episodes.rounds) > rounds:
                row["episode_return"] = self._episodes.means()[-1]
        return row

    def state_dict(self) -> dict[str, Any]:
        place = {name: getattr(self, name) for name in ("update", "is_done", "_loss", "_best")}
        optimisers = [part.state_dict() for part in self._trainer.parts()]
        return {"place": place, "fit": self.fit.state_dict(), "optimisers": optimisers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["place"])
        self.fit.load_state_dict(state["fit"])
        self._trainer = self._new_trainer()
        for part, saved in zip(self._trainer.parts(), state["optimisers"], strict=True):
            part.load_state_dict(saved)

    @property
    def _later_rate(self) -> float:
        return self._config.learning_rate * self._settings.rounds.later_rate

    def _new_trainer(self) -> MapTrainer:
        return MapTrainer(self.fit, self._agent, self._weights, self._average)

    def _phase_ends(self) -> list[int]:
        """Phases share the updates equally. An exact start needs only the first."""
        updates = self._config.updates
        ends = np.linspace(0, updates, self._settings.rounds.most + 2)[1:]
        if self._config.play_every:
            # The paper's rounds of play go on to the last update.
            ends = ends[-1:]
        elif not is_rough(self._start):
            ends = ends[:1]
        return sorted({min(REPORT_EVERY * ceil(end / REPORT_EVERY), updates) for end in ends})

    def _end_phase(self, is_last: bool) -> None:
        episodes, rounds = self._episodes, self._settings.rounds
        self.is_done = True
        if not is_rough(self._start):
            return
        is_first = not episodes.rounds and episodes.left
        if is_first and self._plays_well_unmapped():
            return
        # A map that has yet to be played gets that chance first.
        is_untried = is_first and not self.fit.sensors_are_fixed
        if not (is_last or is_untried or episodes.are_good(rounds.good)):
            self._try_nonlinear()
        if self.fit.sensors_are_fixed:
            return
        has_settled = self._loss - self.fit.judged(episodes.transitions) < rounds.settled
        best = self._best["gain"]
        gain = self._play() if episodes.left else best
        # The other half of the steps is then better spent on a correction.
        has_stalled = 0 < episodes.left < episodes.steps and gain < rounds.least_progress * best
        # Under other physics, a map may fit the source's model better and yet play no better.
        is_needless = self._best["is_unmapped"] and len(episodes.rounds) > 2
        self.is_done = (
            is_last
            or (has_settled and (episodes.steps >= rounds.proving_steps or not episodes.left))
            or is_needless
            or episodes.are_solved()
            or (not episodes.left and episodes.are_good(rounds.solved))
            or (has_stalled and not episodes.are_good(rounds.good))
        )
        if self.is_done and (self._best["is_unmapped"] or gain < best - abs(best) / 2):
            self.fit.load_state_dict(self._best["weights"])
        self._loss = self.fit.judged(episodes.transitions)

    def _plays_well_unmapped(self) -> bool:
        """Play with the sensors as they are, if they may be unchanged. If that is good, keep it."""
        mapped = self.fit
        if not mapped.sensors_are_fixed:
            if not (unmapped := unmapped_fit(self._start, mapped)):
                return False
            self.fit = unmapped
        self._play()
        is_good = self._episodes.are_good(self._settings.rounds.good)
        if not is_good:
            self.fit = mapped
        return is_good

    def _play(self) -> float:
        gain = self._episodes.play(self.pair(), self._settings.rounds.steps)
        bar = self._best["gain"]
        if self._best["is_unmapped"]:
            bar += (self._settings.rounds.least_progress - 1) * abs(bar)
        if gain >= bar or self._episodes.are_good(self._settings.rounds.good):
            weights, is_unmapped = deepcopy(self.fit.state_dict()), self.fit.sensors_are_fixed
            self._best = {"gain": gain, "weights": weights, "is_unmapped": is_unmapped}
        return gain

    def _try_nonlinear(self) -> None:
        """A network extrapolates worse than an affine map, so it must gain much to be kept."""
        fit, settings, played = self.fit, self._settings.likelihood, self._episodes.transitions
        if not (fit.to_source.encoder.is_affine and self._weights["model"]):
            return

        def trained(is_affine: bool) -> tuple[float, MapFit]:
            trial = deepcopy(fit, {id(fit.source): fit.source, id(fit.random): fit.random})
            trial.sensors_are_fixed, trial.to_source.encoder.is_affine = False, is_affine
            updates, rate = settings.nonlinear_trial, self._later_rate
            return train_briefly(trial, updates, rate, played, self._average), trial

        loss, nonlinear = trained(is_affine=False)
        bar = loss + settings.nonlinear_gain
        # The gain may be only that of more updates.
        if bar < fit.judged(played) and bar < trained(is_affine=True)[0]:
            self.fit = nonlinear
