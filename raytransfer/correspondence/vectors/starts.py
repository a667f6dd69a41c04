"""From a rough map to a start for the pipeline, and from a start to a map in training."""

from typing import cast

import numpy as np
import torch

from raytransfer.correspondence.actions.actuators import ActuatorMap
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.method import Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem, RandomPlay
from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.correspondence.vectors.moments import Affine
from raytransfer.correspondence.vectors.networks import VectorGenerator
from raytransfer.correspondence.vectors.settings import LikelihoodSettings
from raytransfer.correspondence.vectors.source_view import SourceView
from raytransfer.correspondence.vectors.transitions import Transitions


def source_view(problem: Problem) -> SourceView:
    actions, memories = problem.agent.actions, (problem.random.source, problem.agent_memory)
    random, own = (Transitions.of(memory, actions) for memory in memories)
    return SourceView(cast(VectorModel, problem.dynamics), random, own)


def affine_pair(to_source: Affine, random: RandomPlay) -> Correspondence:
    pair = Correspondence.between(random.source, random.target, "vector").eval()
    cast(VectorGenerator, pair.to_source).start_at(*map(torch.tensor, to_source))
    cast(VectorGenerator, pair.to_target).start_at(*map(torch.tensor, to_source.inverse()))
    return pair


def is_rough(start: Start) -> bool:
    """Whether the likelihood chose it. Otherwise the moments alone have given an exact map."""
    return "actions" in start.arrays


def fit_from(start: Start, problem: Problem, settings: LikelihoodSettings) -> MapFit:
    random, pair = problem.random.undelayed(start.pair.delay), start.pair
    generator = cast(VectorGenerator, pair.to_source)
    matrix, centre = generator.matrix.double().numpy(), generator.input.background[0].numpy()
    sensors = Affine(matrix, generator.offset.numpy() - centre @ matrix)
    own, seen = random.action_counts
    if random.target.continuous:
        actions = start.arrays["actions"]
    else:
        actions = np.eye(own)[cast(ActionMap, pair.action_map).performs]
    steps = Transitions.of(random.target, seen)
    fit = MapFit(source_view(problem), steps, sensors, actions, random.target.continuous, settings)
    fit.sensors_are_fixed = start.looks_unchanged and is_rough(start)
    return fit


@torch.no_grad()
def completed(pair: Correspondence, fit: MapFit, start: Start, problem: Problem) -> Correspondence:
    """`pair`, which maps sensors, with `fit`'s actions and `start`'s delay."""
    action_map = start.pair.action_map
    if fit.continuous:
        action_map = ActuatorMap.of(*fit.performs(), problem.random.target_actions)
    pair = pair.with_actions(action_map)
    return pair.with_delay(start.pair.delay, fit.model_of_target()) if start.pair.delay else pair
