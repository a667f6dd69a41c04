"""Changed physics: rounds of tuning the model to the target, learning in it, and playing."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.correspondence.actions.correction import Correction
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.soap import Average, Soap
from raytransfer.correspondence.vectors.episodes import Episodes
from raytransfer.correspondence.vectors.imagination import Imagination, Scene
from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.map_training import is_noisy
from raytransfer.correspondence.vectors.model import train_model
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.correspondence.vectors.source_view import SourceView
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.runs.folder import Row
from raytransfer.tasks.actions import ActionSpace, Actuators, action_size, is_continuous


def needs_correction(fit: MapFit, episodes: Episodes, settings: VectorSettings) -> bool:
    """Whether the mapped agent falls short, and a correction can be learned."""
    if not (episodes.transitions and settings.correction.rounds):
        return False
    if _is_unsteady(fit):
        return not episodes.are_good(settings.rounds.good, 2)
    return episodes.left > 0 and not episodes.are_good(settings.rounds.good)


def _is_unsteady(fit: MapFit) -> bool:
    """Noisy sensors fell a body now and then. The noisy model alone teaches it to keep its feet."""
    return fit.continuous and fit.source.ends_are_failures and is_noisy(fit)


class CorrectionRounds:
    """Learns a correction on top of a finished map. Draws follow torch's global seed.

    Args:
        mapped: The map, which stays as it is.
        fit: What it was trained as.
        agent: The source's.
        actions: The target's.
        episodes: Those played so far, and the budget for more.
        settings: The tunable numbers.
        average: Makes gradients the same on all workers.
    """

    def __init__(
        self,
        mapped: Correspondence,
        fit: MapFit,
        agent: nn.Module,
        actions: ActionSpace,
        episodes: Episodes,
        settings: VectorSettings,
        average: Average,
    ) -> None:
        self._mapped, self._source, self._episodes = mapped, fit.source, episodes
        self._settings, self._play = settings.correction, settings.rounds
        self._random = self._with_source_sensors(fit.random)
        self._model = fit.model_of_target().widened_for(self._random)
        self._optimiser = Soap(self._model.parameters(), average=average)
        self._imagination = Imagination(
            _new_correction(fit.source, actions),
            mapped.acting(agent),
            settings.imagination,
            average,
        )
        self._least_rounds = settings.correction.steadying_rounds if _is_unsteady(fit) else 0
        self.round, self.is_done = 0, False
        self._earlier = len(episodes.rounds)
        """Rounds of play before the first correction."""
        self._best: dict[str, Any] = {"gain": -np.inf}
        """The `round` that has played best: its `gain` over random play, and its `weights`."""

    def pair(self) -> Correspondence:
        parts = self._imagination.correction, self._model
        return self._mapped.with_correction(*deepcopy(parts))

    def candidates(self) -> dict[int, Correspondence]:
        """By their rounds: the last and the best, and at 0 the map alone, unless it is outdone."""
        gains, found = self._episodes.gains(), {self.round: self.pair()}
        before, after = gains[: self._earlier], gains[self._earlier :]
        if len(after) >= 3:
            is_outdone = bool(np.median(after[-3:]) > max(before))
        else:
            # The few episodes of selection would not show a fall that comes only now and then.
            is_outdone = self._least_rounds > 0
        if not is_outdone:
            found[0] = self._mapped
        if "round" in self._best:
            found[self._best["round"]] = best = deepcopy(self.pair())
            best.load_state_dict(self._best["weights"])
        return found

    def step(self) -> Row:
        """One round."""
        settings, episodes = self._settings, self._episodes
        spent = sum(map(len, episodes.rounds[self._earlier :]))
        done = max(spent / max(spent + episodes.left, 1), self.round / settings.rounds)
        if self.round < self._least_rounds and not episodes.left:
            done = self.round / self._least_rounds
        row = self._learn(done)
        self.round += 1
        is_spent = not episodes.left and self.round >= self._least_rounds
        self.is_done = is_spent or self.round == settings.rounds
        if not episodes.left:
            return row
        steps = max(episodes.left // (settings.rounds - self.round + 1), self._play.steps)
        gain = episodes.play(pair := self.pair(), steps, settings.play_noise)
        if gain >= self._best["gain"]:
            self._best = {"gain": gain, "round": self.round, "weights": pair.state_dict()}
        self.is_done |= episodes.are_solved()
        return row | {"episode_return": episodes.means()[-1]}

    def state_dict(self) -> dict[str, Any]:
        place = {name: getattr(self, name) for name in ("round", "is_done", "_earlier", "_best")}
        return {"place": place, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["place"])
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)

    def _parts(self) -> list[Any]:
        return [self._model, self._optimiser, *self._imagination.parts()]

    def _learn(self, done: float) -> Row:
        """`done` is the share of the rounds or of the steps that is spent."""
        settings, episodes = self._settings, self._episodes
        assert episodes.transitions
        played = self._with_source_sensors(episodes.transitions)
        latest = played.at(slice(-len(episodes.rounds[-1]), None))
        steps = Transitions.joined(self._random, played, played, latest)
        updates = settings.model_updates * (1 if self.round else 2)
        *_, loss = train_model(
            self._model, self._optimiser, steps, updates, settings.model_batch, settings.model_rate
        )
        left = min(1, 2 * (1 - done) + 0.1)
        scene, noise = self._scene(played, left), settings.noise * (1 - settings.noise_fall * done)
        if not self.round:
            self._imagination.train(scene, settings.value_iterations, 0, noise)
        error = self._imagination.train(scene, settings.iterations, settings.rate * left, noise)
        return {"target_model": loss, "value": error}

    def _scene(self, played: Transitions, left: float) -> Scene:
        source, settings = self._source, self._settings

        def starts(count: int) -> Tensor:
            """Mostly recent states. The source's show what to return to, where play falls short."""
            own = int(settings.source_share * count)
            places = (torch.rand(count - own) ** 0.6 * (played.rows - 1)).long()
            return torch.cat([source.agent.sample(own).states, played.states[places]])

        seen = torch.cat([source.random.states, source.agent.states, played.next_states])
        margin, rewards = 2 * seen.std(dim=0), torch.cat([self._random.rewards, played.rewards])
        return Scene(
            self._model,
            starts,
            seen.amin(dim=0) - margin,
            seen.amax(dim=0) + margin,
            float(rewards.std() + played.rewards.mean().abs()) or 1.0,
            # Without it, a body that cannot yet keep its balance settles for a quicker dive.
            settings.survival_bonus * left if source.ends_are_failures else 0,
        )

    @torch.no_grad()
    def _with_source_sensors(self, steps: Transitions) -> Transitions:
        states, after = (
            self._mapped.to_source(each[:, None])[:, 0]
            for each in (steps.states, steps.next_states)
        )
        return steps._replace(states=states, next_states=after)


def _new_correction(source: SourceView, actions: ActionSpace) -> Correction:
    states = source.agent.states
    correction = Correction(states.shape[1], action_size(actions), is_continuous(actions))
    scale = torch.maximum(states.std(dim=0), source.scale / 3)
    correction.state_mean, correction.state_scale = states.mean(dim=0), scale.where(scale > 0, 1)
    if isinstance(actions, gym.spaces.Box):
        actuators = Actuators(actions)
        correction.middle = torch.tensor(actuators.middle)
        correction.half_range = torch.tensor(actuators.half_range).clamp(min=1e-12)
    return correction
