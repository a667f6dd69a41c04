"""An environment that crashes or blocks as native simulators do, and logs its steps."""

import ctypes
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


def deadlock():
    """Native code that holds the interpreter, and that no signal interrupts."""
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


FAULTS = {
    "none": lambda: None,
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(3),
    "sleep": lambda: time.sleep(1000),
    "deadlock": deadlock,
}


class Faulty(gym.Env):
    """Each step adds a byte to the file `log`, and fails if that is its `first` to `last` byte."""

    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, log, fault="none", first=1, last=10**9):
        self.log, self.fault, self.failing = Path(log), FAULTS[fault], range(first, last + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        with self.log.open("ab") as file:
            file.write(b".")
        if self.log.stat().st_size in self.failing:
            self.fault()
        return self.np_random.random(2, np.float32), float(action), False, False, {}


gym.register("Faulty-v0", Faulty, max_episode_steps=10)
