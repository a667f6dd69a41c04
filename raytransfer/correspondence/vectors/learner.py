"""Training between vectors: the map first, then a correction if the agent still falls short."""

from collections.abc import Iterator
from typing import Any

from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.learner import frozen, seeded_torch
from raytransfer.correspondence.method import Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.vectors.episodes import Episodes
from raytransfer.correspondence.vectors.map_phases import MapPhases
from raytransfer.correspondence.vectors.physics import CorrectionRounds, needs_correction
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.correspondence.worker import Worker
from raytransfer.runs.folder import Row


class VectorLearner:
    """What `Learner` is to the training loop, with the same arguments and the same guarantees."""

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
        self.problem, self.seed, self.worker, self.settings = problem, seed, worker, settings
        self._agent = agent = frozen(problem.agent)
        self._episodes = episodes = Episodes(
            problem, agent, start.pair.delay, settings.rounds, seed
        )
        with seeded_torch(seed):
            self._map = MapPhases(
                start, problem, agent, episodes, dict(weights), config, settings, worker.average
            )
        self._correction: CorrectionRounds | None = None

    @property
    def pair(self) -> Correspondence:
        return (self._correction or self._map).pair()

    @property
    def update(self) -> int:
        return self._update_after(self._correction.round if self._correction else 0)

    @property
    def steps(self) -> int:
        return self._episodes.steps

    def learn(self) -> Iterator[Row]:
        while not self._map.is_done:
            yield self._step(self._map)
        if not self._correction and needs_correction(self._map.fit, self._episodes, self.settings):
            self._correction = self._new_correction()
        while self._correction and not self._correction.is_done:
            yield self._step(self._correction)

    def candidates(self) -> dict[int, Correspondence]:
        found = self._correction.candidates() if self._correction else {0: self.pair}
        return {self._update_after(rounds): pair for rounds, pair in found.items()}

    def state(self) -> dict[str, Any]:
        return {
            "episodes": self._episodes.state_dict(),
            "map": self._map.state_dict(),
            "correction": self._correction and self._correction.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        # Earlier versions trained vectors in another way, so their training starts again.
        if "map" not in state:
            return
        self._episodes.load_state_dict(state["episodes"])
        self._map.load_state_dict(state["map"])
        if state["correction"]:
            self._correction = self._new_correction()
            self._correction.load_state_dict(state["correction"])

    def _update_after(self, rounds: int) -> int:
        """An iteration of PPO counts as an update."""
        return self._map.update + rounds * self.settings.correction.iterations

    def _step(self, stage: MapPhases | CorrectionRounds) -> Row:
        with seeded_torch(hash((self.seed, self.worker.rank, self.update))):
            row = stage.step()
        return {"update": self.update} | row

    def _new_correction(self) -> CorrectionRounds:
        actions, average = self.problem.random.target_actions, self.worker.average
        mapped, fit = self._map.pair(), self._map.fit
        with seeded_torch(self.seed):
            return CorrectionRounds(
                mapped, fit, self._agent, actions, self._episodes, self.settings, average
            )
