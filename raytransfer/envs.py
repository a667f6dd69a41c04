"""Our environments, for Gymnasium: `gym.make("raytransfer.envs:Maze-v0")`, or `...:Car-v0`."""

import gymnasium as gym

gym.register("Maze-v0", "raytransfer.tasks.maze:Maze")
gym.register("Car-v0", "raytransfer.tasks.mountain_car:MountainCar")
