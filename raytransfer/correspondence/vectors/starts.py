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
    actions = problem.random.action_counts[0]
    memories = problem.random.source, problem.agent_memory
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


def unmapped_fit(start: Start, fit: MapFit) -> MapFit | None:
    """The map that changes nothing, if `start` fitted only a little better than no map did."""
    if not start.arrays.get("may_be_unchanged"):
        return None
    sensors, actions = len(fit.source.mean), np.eye(*fit.actions.shape)
    identity = Affine(np.eye(sensors), np.zeros(sensors))
    plain = MapFit(fit.source, fit.random, identity, actions, fit.continuous, fit.settings)
    plain.sensors_are_fixed = True
    return plain


@torch.no_grad()
def completed(pair: Correspondence, fit: MapFit, start: Start, problem: Problem) -> Correspondence:
    """`pair`, which maps sensors, with `fit`'s actions and `start`'s delay."""
    action_map, (matrix, offset) = start.pair.action_map, fit.performs()
    if fit.continuous:
        action_map = ActuatorMap.of(matrix, offset, problem.random.target_actions)
    if fit.sensors_are_fixed and fit.keeps_actions():
        action_map = None
    pair = pair.with_actions(action_map)
    return pair.with_delay(start.pair.delay, fit.model_of_target()) if start.pair.delay else pair
