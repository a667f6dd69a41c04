"""Our environments, for Gymnasium: `gym.make("raytransfer.envs:Maze-v0")`, or `...:Car-v0`.

`Physics` is a wrapper that changes any MuJoCo environment.
"""

import gymnasium as gym

from raytransfer.tasks.variants.physics import Physics

__all__ = ["Physics"]

gym.register("Maze-v0", "raytransfer.tasks.maze:Maze")
gym.register("Car-v0", "raytransfer.tasks.mountain_car:MountainCar")
