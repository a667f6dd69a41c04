"""Mountain car, with its physics and controls open to change."""

import math
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import njit
from pydantic import Field, validate_call

from raytransfer.tasks.compiled import uncounted

LEFT, RIGHT, TOP_SPEED = -1.2, 0.6, 0.07


class CarModel(NamedTuple):
    """What compiled code needs of a car. A state is an array of position and velocity."""

    gravity: float
    force: float
    """Negative with reversed controls."""
    goal: float


@njit(cache=True)
def car_reset(car: CarModel, state: np.ndarray, anywhere: bool, rng: Any) -> None:
    if anywhere:
        state[0], state[1] = rng.uniform(LEFT, car.goal), rng.uniform(-TOP_SPEED, TOP_SPEED)
    else:
        state[0], state[1] = rng.uniform(-0.6, -0.4), 0.0


@uncounted
def car_step(car: CarModel, state: np.ndarray, action: int, rng: Any) -> tuple[float, bool]:
    velocity = state[1] + (action - 1) * car.force - car.gravity * math.cos(3 * state[0])
    velocity = min(max(velocity, -TOP_SPEED), TOP_SPEED)
    state[0] = min(max(state[0] + velocity, LEFT), RIGHT)
    state[1] = 0.0 if state[0] == LEFT and velocity < 0 else velocity
    return -1.0, state[0] >= car.goal


class MountainCar(gym.Env):
    """Push left, coast or push right, at a cost of 1 a step, until the car passes `goal`."""

    @validate_call
    def __init__(
        self,
        gravity: Annotated[float, Field(ge=0, le=1)] = 0.0025,
        force: Annotated[float, Field(gt=0, le=1)] = 0.001,
        goal: Annotated[float, Field(gt=-0.4, le=RIGHT)] = 0.5,
        reversed_controls: bool = False,
    ) -> None:
        self.model = CarModel(float(gravity), -force if reversed_controls else force, float(goal))
        low, high = np.array([[LEFT, -TOP_SPEED], [RIGHT, TOP_SPEED]], np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Discrete(3)
        self._state = np.zeros(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        car_reset.py_func(self.model, self._state, False, self.np_random)
        return self._state.astype(np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, ended = car_step.py_func(self.model, self._state, action, self.np_random)
        return self._state.astype(np.float32), reward, bool(ended), False, {}
