"""Changed tasks and a method, as a user would write them in a file of their own."""

import gymnasium as gym
import numpy as np
import torch

from raytransfer.correspondence.generators import Generator
from raytransfer.correspondence.method import Diagnosis, Method, Start
from raytransfer.correspondence.pair import Correspondence

VECTORS = gym.spaces.Box(-np.inf, np.inf, (4,))
MIXING = np.random.default_rng(3).normal(size=(4, 4)).astype(np.float32)
UNITS = np.array([100, 100, 0.1, 57.3], np.float32)


def mix(observation):
    return MIXING @ observation + 1


def seen(change):
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), change, VECTORS)


def mixed():
    return seen(mix)


def in_other_units():
    return seen(lambda observation: UNITS * observation)


def signed_actions():
    actions = gym.spaces.Discrete(2, start=-1)
    return gym.wrappers.TransformAction(mixed(), lambda action: -action, actions)


class Counted(gym.Wrapper):
    """A robot: it counts its steps, and cannot be copied or closed."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def close(self):
        raise AssertionError("the only copy was closed")

    def __reduce__(self):
        raise AssertionError("the only copy was copied")


class Scaling(Generator):
    def __init__(self, input_shape, output_shape):
        super().__init__(input_shape, output_shape)
        self.factors = torch.nn.Parameter(torch.ones(input_shape))

    def forward(self, states):
        return states * self.factors


class MatchSpreads(Method):
    """Rescales each sensor, so that it varies as much as the source's does."""

    def defaults(self, given):
        return {"updates": 0}

    def align(self, problem):
        source, target = problem.random.source, problem.random.target
        pair = Correspondence.between(source, target, "changed:Scaling")
        factors = torch.tensor(source.frames.std(axis=0) / target.frames.std(axis=0))
        pair.to_source.factors.data[:], pair.to_target.factors.data[:] = factors, 1 / factors
        return [Start(pair)]

    def diagnose(self, pair, problem):
        return Diagnosis(["sensors rescaled"], {})


class Negating(MatchSpreads):
    """Its map makes things worse."""

    maps_actions = False

    def align(self, problem):
        (start,) = super().align(problem)
        start.pair.to_source.factors.data *= -1
        return [start]


gym.register("Blind-v0", lambda: seen(lambda _: np.random.normal(size=4)))
gym.register("Mixed-v0", mixed)
gym.register("OtherUnits-v0", in_other_units)
