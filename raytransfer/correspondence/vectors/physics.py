"""Changed physics: rounds of tuning the source's model to the target, and learning in it."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from raytransfer.correspondence.actions.correction import Correction
from raytransfer.correspondence.soap import Average, Soap
from raytransfer.correspondence.vectors.imagination import Imagination, Scene
from raytransfer.correspondence.vectors.model import VectorModel, train_model
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.correspondence.vectors.source_view import SourceView
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.tasks.actions import ActionSpace, Actuators, action_size, is_continuous


class PhysicsLearner:
    """All the steps that it is given have the source's sensors and the target's actions.

    Args:
        model: The source's, taking the target's actions. It is tuned in place.
        agent: From mapped states to the agent's output for the target's actions.
        source: The source's play.
        random: The target's random play.
        actions: The target's.
        settings: The tunable numbers.
        average: Makes gradients the same on all workers.
    """

    def __init__(
        self,
        model: VectorModel,
        agent: nn.Module,
        source: SourceView,
        random: Transitions,
        actions: ActionSpace,
        settings: VectorSettings,
        average: Average,
    ) -> None:
        self.model, self.source, self.random = model, source, random
        self.settings = settings.correction
        self.correction = _new_correction(source, actions)
        self.imagination = Imagination(self.correction, agent, settings.imagination, average)
        self._optimiser = Soap(model.parameters(), average=average)

    def parts(self) -> list[Any]:
        """All that has a `state_dict`."""
        return [self.model, self._optimiser, *self.imagination.parts()]

    def learn(
        self, played: Transitions, fresh: int, is_first: bool, done: float
    ) -> dict[str, float]:
        """One round, on all the agent's steps so far, whose last `fresh` rows are new.

        `done` is the share of the target's steps that is spent. Rates and noise fall with it.
        """
        settings = self.settings
        steps = Transitions.joined(self.random, played, played, played.at(slice(-fresh, None)))
        updates = settings.model_updates * (2 if is_first else 1)
        *_, loss = train_model(
            self.model, self._optimiser, steps, updates, settings.model_batch, settings.model_rate
        )
        left = min(1, 2 * (1 - done) + 0.1)
        scene, noise = self._scene(played, left), settings.noise * (1 - settings.noise_fall * done)
        if is_first:
            self.imagination.train(scene, settings.value_iterations, 0, noise)
        error = self.imagination.train(scene, settings.iterations, settings.rate * left, noise)
        return {"target_model": loss, "value": error}

    def learned(self) -> tuple[Correction, VectorModel]:
        """Copies of the correction, and of the tuned model."""
        return deepcopy(self.correction), deepcopy(self.model)

    def _scene(self, played: Transitions, left: float) -> Scene:
        source, settings = self.source, self.settings

        def starts(count: int) -> Tensor:
            """Mostly recent states. The source's show what to return to, where play falls short."""
            own = int(settings.source_share * count)
            places = (
                (torch.rand(count - own) ** 0.6 * played.rows).long().clamp(max=played.rows - 1)
            )
            return torch.cat([source.agent.sample(own).states, played.states[places]])

        seen = torch.cat([source.random.states, source.agent.states, played.next_states])
        margin, rewards = 2 * seen.std(dim=0), torch.cat([self.random.rewards, played.rewards])
        # Without it, a body that cannot yet keep its balance settles for a quicker dive.
        ends_are_failures = source.agent.terminated.mean() < source.random.terminated.mean() / 5
        return Scene(
            self.model,
            starts,
            seen.amin(dim=0) - margin,
            seen.amax(dim=0) + margin,
            float(rewards.std() + played.rewards.mean().abs()) or 1.0,
            settings.survival_bonus * left if ends_are_failures else 0,
        )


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
