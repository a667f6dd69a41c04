"""Small tasks whose answers can be worked out."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Five cells. Leaving on the right pays 1, and on the left 0.3."""

    observation_space = gym.spaces.Discrete(5)
    action_space = gym.spaces.Discrete(2, start=7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(5))
        return self.cell, {}

    def step(self, action):
        self.cell += {7: -1, 8: 1}[int(action)]
        reward = {-1: 0.3, 5: 1.0}.get(self.cell, 0.0)
        return min(max(self.cell, 0), 4), reward, bool(reward), False, {}


class Catch(gym.Env):
    """A ball falls on a colour screen, and a paddle at the bottom should be under it."""

    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, turns=0, broken=False):
        self.turns, self.broken = turns, broken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle = self.np_random.integers(1, 5), self.np_random.integers(1, 7)
        self.height = 0
        return self.draw(), {}

    def step(self, action):
        if self.broken:
            raise RuntimeError("the simulator broke")
        self.paddle = np.clip(self.paddle + action - 1, 1, 6)
        self.height += 1
        done = self.height == 6
        return self.draw(), done * (1.0 if self.ball == self.paddle else -1.0), done, False, {}

    def draw(self):
        cells = np.full((8, 8, 3), 30, np.uint8)
        cells[self.height, self.ball] = 250, 200, 30
        cells[7, self.paddle] = 30, 120, 250
        return np.rot90(cells.repeat(4, 0).repeat(4, 1), self.turns).copy()


class Counter(gym.Env):
    """A stack of three frames, each showing its step's number. Every step pays that number."""

    observation_space = gym.spaces.Box(0, 255, (3, 20, 20), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, break_at=None):
        self.break_at, self.total = break_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.length = 0, self.np_random.integers(1, 12)
        return self.draw(), {}

    def step(self, action):
        self.count += 1
        self.total += 1
        if self.total == self.break_at:
            raise RuntimeError("the simulator broke")
        return self.draw(), float(self.count), self.count == self.length, False, {}

    def draw(self):
        shown = np.maximum(self.count - np.array([2, 1, 0]), 0).astype(np.uint8)
        return np.tile(shown[:, None, None], (1, 20, 20))


gym.register("Corridor-v0", Corridor, max_episode_steps=20)
gym.register("Catch-v0", Catch)
gym.register("Counter-v0", Counter, max_episode_steps=8)
