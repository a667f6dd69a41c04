"""Pong as someone else would build and disguise it: no raytransfer code, and no hint in its id."""

import ale_py
import gymnasium as gym
import numpy as np
from PIL import Image

gym.register_envs(ale_py)


class SmallGreyFrames(gym.Wrapper):
    """Four emulator frames a step, the last two pooled, after up to 30 idle ones at the start."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)

    def reset(self, **kwargs):
        _, info = self.env.reset(**kwargs)
        for _ in range(self.np_random.integers(1, 31)):
            screen = self.env.step(0)[0]
        return self.shrink(screen), info

    def step(self, action):
        screens, rewards, terminated, truncated, _ = zip(
            *[self.env.step(action) for _ in range(4)], strict=True
        )
        frame = self.shrink(np.maximum(*screens[-2:]))
        return frame, sum(rewards), any(terminated), any(truncated), {}

    def shrink(self, screen):
        doubled = Image.fromarray(screen).resize((336, 420), Image.Resampling.NEAREST)
        return np.asarray(doubled.reduce((4, 5)))


def make(degrees=0, zoom=1, mirror=False, side=84, resample="BILINEAR"):
    turn = np.radians(degrees)
    linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) / zoom
    linear = linear * [-1 if mirror else 1, 1]
    matrix = np.c_[linear, 42 - linear @ [side / 2, side / 2]].ravel().tolist()

    def disguise(frame):
        image = Image.fromarray(frame)
        method = Image.Resampling[resample]
        return np.asarray(image.transform((side, side), Image.Transform.AFFINE, matrix, method))

    env = gym.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0, obs_type="grayscale")
    space = gym.spaces.Box(0, 255, (side, side), np.uint8)
    env = gym.wrappers.TransformObservation(SmallGreyFrames(env), disguise, space)
    return gym.wrappers.FrameStackObservation(env, 4)


gym.register("Mystery-v0", make)
