"""Small environments for match tests, with the oddities and faults of other people's."""

import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SPACES = {
    "shifted": spaces.Discrete(7, start=-3),
    "tuple": spaces.Tuple([spaces.Discrete(3, start=1), spaces.Discrete(4)]),
    "multi": spaces.MultiDiscrete([3, 2, 4], start=[0, -1, 5]),
    "box": spaces.Box(-2, 3, (2, 2)),
    "nested": spaces.Dict(
        b=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary(2)]),
        a=spaces.Box(0, 1, ()),
        c=spaces.MultiDiscrete([[2, 3], [4, 2]]),
    ),
}


class Chain(gym.Env):
    """Action -1 goes left and 0 goes right. From its 40th step it gives `reward` or `state`."""

    action_space = spaces.Discrete(2, start=-1)

    def __init__(self, reward=None, state=None, box=False, slip=0.0):
        self.observation_space = spaces.Box(0, 5, (1,)) if box else spaces.Discrete(6)
        self.reward, self.state, self.box, self.slip, self.steps = reward, state, box, slip, 0

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self._seen(), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        stays = np.random.rand() < self.slip or random.random() < self.slip
        self.cell = self.cell if stays else max(self.cell + (1 if action == 0 else -1), 0)
        seen, reward = self._seen(), -1.0
        if self.steps >= 40:
            seen = seen if self.state is None else np.array(self.state, float)
            reward = reward if self.reward is None else float(self.reward)
        return seen, reward, self.cell == 5, False, {}

    def _seen(self):
        return np.float32([self.cell]) if self.box else self.cell


class Noise(gym.Env):
    """Random observations from one of SPACES."""

    action_space = spaces.Discrete(3, start=10)

    def __init__(self, space):
        self.observation_space = SPACES[space]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


gym.register("Chain-v0", Chain, max_episode_steps=50)
gym.register("Noise-v0", Noise)
