"""A small task with Box actions, whose physics can be changed, and a controller for it."""

import gymnasium as gym
import numpy as np
import torch


class Hover(gym.Env):
    """A puck on unequal, stiffening springs must be held at (0.5, 0)."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(-2, 2, (2,))

    def __init__(self, wind=0.0):
        self.wind = np.array([wind, -wind])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([-0.6, 0.4]) + self.np_random.normal(0, 0.1, 2)
        self.speed = self.np_random.normal(0, 0.1, 2)
        return self._seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        spring = np.array([0.3, 1.0]) * self.place + 0.3 * self.place**3
        force = np.array([2.0, 1.4]) * action - spring - np.array([0.5, 1.0]) * self.speed
        self.speed = self.speed + 0.1 * (force + self.wind)
        self.place = self.place + 0.1 * self.speed
        return self._seen(), -float(np.abs(self.place - [0.5, 0]).sum()), False, False, {}

    def _seen(self):
        return np.r_[self.place, self.speed].astype(np.float32)


def controller():
    agent = torch.nn.Linear(4, 2)
    agent.weight.data = -torch.tensor([[2.0, 0, 1.2, 0], [0, 2.0, 0, 1.2]])
    agent.bias.data = torch.tensor([1.1, 0])
    return agent


def function(observations):
    return (np.array([1.1, 0]) - 2 * observations[:, :2] - 1.2 * observations[:, 2:]).clip(-2, 2)


gym.register("Hover-v0", Hover, max_episode_steps=100)
