"""Grid mazes: the one in Zhou and Yang's paper, a text file's, or a generated one."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import njit
from pydantic import Field, NonNegativeInt, validate_call
from scipy import ndimage

from raytransfer.errors import InputError
from raytransfer.tasks.compiled import uncounted

PAPER = """\
S.....#...
####..###.
.#....#...
.#......#.
.###.#..#.
..#..#..#.
..#.......
..###.....
.......###
###......G
"""
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
GOAL_REWARD, OBSTACLE_REWARD, STEP_REWARD = 10.0, -10.0, -0.1
MOST_CELLS = 1_000_000
ATTEMPTS = 200
Cell = tuple[int, int]
Side = Annotated[int, Field(ge=2, le=1000)]


class MazeModel(NamedTuple):
    """What compiled code needs of a maze. A state is an array holding its cell's number."""

    neighbours: np.ndarray
    """(cells, actions): where each move leads."""
    rewards: np.ndarray
    """For entering each cell."""
    terminal: np.ndarray
    start: int
    slip: float


@njit(cache=True)
def maze_reset(maze: MazeModel, state: np.ndarray, anywhere: bool, rng: Any) -> None:
    state[0] = maze.start
    while anywhere:
        state[0] = int(rng.random() * len(maze.terminal))
        anywhere = maze.terminal[int(state[0])]


@uncounted
def maze_step(maze: MazeModel, state: np.ndarray, action: int, rng: Any) -> tuple[float, bool]:
    if maze.slip > 0:
        draw = rng.random()
        if draw < maze.slip:
            action = int(draw / maze.slip * 4)
    cell = maze.neighbours[int(state[0]), action]
    state[0] = cell
    return maze.rewards[cell], maze.terminal[cell]


class Maze(gym.Env):
    """Up, down, left or right. The goal pays 10 and an obstacle -10, and both end the episode.

    The maze is `file`, or one generated at `size` from `layout_seed`, or else the paper's. Then
    `goal` moves the goal, to [row, column] or to the free cell that a number picks, and `moved`
    obstacles go to places drawn by `moved_seed`. With probability `slip`, a move is random.
    """

    @validate_call
    def __init__(
        self,
        file: Path | None = None,
        size: Side | tuple[Side, Side] | None = None,
        density: Annotated[float, Field(ge=0, le=0.5)] = 0.15,
        layout_seed: NonNegativeInt = 0,
        goal: Cell | NonNegativeInt | None = None,
        moved: NonNegativeInt = 0,
        moved_seed: NonNegativeInt = 0,
        slip: Annotated[float, Field(ge=0, le=1)] = 0,
    ) -> None:
        if file and size:
            raise InputError("a maze takes a file or a size, not both")
        if size:
            obstacles, start, own_goal = _generate(size, density, layout_seed)
        else:
            obstacles, start, own_goal = _parse(_read(file) if file else PAPER, str(file))
        self.goal = own_goal if goal is None else _place_goal(obstacles, start, goal)
        if not _reachable(obstacles, start)[self.goal]:
            raise InputError(f"the goal at {list(self.goal)} cannot be reached from the start")
        self.obstacles = _move(obstacles, start, self.goal, moved, moved_seed)
        self.model = _model(self.obstacles, start, self.goal, slip)
        self.observation_space = gym.spaces.Discrete(obstacles.size)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._state = np.zeros(1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state[0] = self.model.start
        return self.model.start, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        reward, ended = maze_step.py_func(self.model, self._state, action, self.np_random)
        return int(self._state[0]), float(reward), bool(ended), False, {}


@njit(cache=True)
def exact_return(maze: MazeModel, policy: np.ndarray | None, max_steps: int) -> float:
    """The expected return of `policy`, (cells, actions) probabilities, or with None the best."""
    values = np.zeros(len(maze.terminal))
    for _ in range(max_steps):
        arriving = maze.rewards + np.where(maze.terminal, 0.0, values)
        change = 0.0
        for cell in range(len(values)):
            chosen, best, mean = 0.0, -np.inf, 0.0
            for action in range(4):
                value = arriving[maze.neighbours[cell, action]]
                best, mean = max(best, value), mean + value / 4
                if policy is not None:
                    chosen += policy[cell, action] * value
            value = (1 - maze.slip) * (best if policy is None else chosen) + maze.slip * mean
            change, values[cell] = max(change, abs(value - values[cell])), value
        if change < 1e-9:
            break
    return values[maze.start]


def _read(file: Path) -> str:
    try:
        if file.stat().st_size > 4 * MOST_CELLS:
            raise InputError(f"{file} is too large; a maze has at most {MOST_CELLS:,} cells")
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read maze {file} as UTF-8 text: {error}") from None


def _parse(text: str, origin: str) -> tuple[np.ndarray, Cell, Cell]:
    lines = {number: line.strip().upper() for number, line in enumerate(text.splitlines(), 1)}
    rows = {number: line for number, line in lines.items() if line}
    width = len(next(iter(rows.values()), ""))
    for number, row in rows.items():
        if strange := set(row) - set(".#SG"):
            raise InputError(f"{origin}, line {number}: {min(strange)!r} is not one of . # S G")
        if len(row) != width:
            raise InputError(f"{origin} is ragged: line {number} has {len(row)} cells, not {width}")
    grid = np.array([list(row) for row in rows.values()], str)
    goals, starts = (np.argwhere(grid == mark).tolist() for mark in "GS")
    if len(goals) != 1:
        raise InputError(f"{origin} needs one goal, G, and has {len(goals)}")
    if len(starts) > 1 or (not starts and grid[0, 0] != "."):
        raise InputError(f"{origin} needs one start: an S, or a free top left cell")
    start = starts[0] if starts else [0, 0]
    return grid == "#", (start[0], start[1]), (goals[0][0], goals[0][1])


def _generate(size: int | Cell, density: float, seed: int) -> tuple[np.ndarray, Cell, Cell]:
    rows, columns = (size, size) if isinstance(size, int) else size
    rng, start, goal = np.random.default_rng(seed), (0, 0), (rows - 1, columns - 1)
    for _ in range(ATTEMPTS):
        obstacles = rng.random((rows, columns)) < density
        obstacles[start] = obstacles[goal] = False
        if _reachable(obstacles, start)[goal]:
            return obstacles, start, goal
    raise InputError(f"no maze of density {density} could be crossed; lower it")


def _place_goal(obstacles: np.ndarray, start: Cell, goal: Cell | int) -> Cell:
    if isinstance(goal, int):
        cells = [(r, c) for r, c in np.argwhere(_reachable(obstacles, start)).tolist()]
        cells.remove(start)
        if not cells:
            raise InputError("the start is walled in, so there is nowhere to put a goal")
        return cells[-1 - goal % len(cells)]
    inside = all(0 <= at < side for at, side in zip(goal, obstacles.shape, strict=True))
    if not inside or obstacles[goal] or goal == start:
        raise InputError(f"the goal {list(goal)} is outside the maze, an obstacle or the start")
    return goal


def _move(obstacles: np.ndarray, start: Cell, goal: Cell, count: int, seed: int) -> np.ndarray:
    if not count:
        return obstacles
    free = ~obstacles
    free[start] = free[goal] = False
    rng = np.random.default_rng(seed)
    for _ in range(ATTEMPTS if count <= min(free.sum(), obstacles.sum()) else 0):
        changed = obstacles.copy()
        changed.flat[rng.choice(np.flatnonzero(obstacles), count, replace=False)] = False
        changed.flat[rng.choice(np.flatnonzero(free), count, replace=False)] = True
        if _reachable(changed, start)[goal]:
            return changed
    raise InputError(f"{count} obstacles cannot be moved so that the goal stays in reach")


def _reachable(obstacles: np.ndarray, start: Cell) -> np.ndarray:
    regions, _ = ndimage.label(~obstacles)
    return regions == regions[start]


def _model(obstacles: np.ndarray, start: Cell, goal: Cell, slip: float) -> MazeModel:
    shape = obstacles.shape
    cells = np.indices(shape).reshape(2, -1, 1) + np.array(MOVES).T[:, None]
    rewards = np.where(obstacles, OBSTACLE_REWARD, STEP_REWARD)
    rewards[goal] = GOAL_REWARD
    return MazeModel(
        np.ravel_multi_index(tuple(cells), shape, mode="clip"),
        rewards.ravel(),
        rewards.ravel() != STEP_REWARD,
        int(np.ravel_multi_index(start, shape)),
        float(slip),
    )
