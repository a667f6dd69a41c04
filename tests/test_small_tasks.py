import codecs

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sklearn.kernel_approximation import RBFSampler

from raytransfer import InputError
from raytransfer.config.schema import LearnerConfig, SourceTraining
from raytransfer.matching.cases import train_source
from raytransfer.matching.features import Basis, typical_states
from raytransfer.matching.q_learning import Rule, new_learner
from raytransfer.tasks.maze import Maze, exact_return
from raytransfer.tasks.mountain_car import MountainCar
from raytransfer.tasks.worlds import world_of


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("Maze-v0", {}),
        ("Maze-v0", {"size": [6, 9], "slip": 0.2, "moved": 2, "goal": 3}),
        ("Car-v0", {"gravity": 0.002, "reversed_controls": True}),
    ],
)
def test_environments_pass_gymnasiums_check(name, kwargs):
    env = gym.make(f"raytransfer.envs:{name}", **kwargs).unwrapped
    check_env(env, skip_render_check=True)
    assert env.observation_space.contains(env.reset()[0])


@pytest.mark.parametrize("reverse", [False, True])
def test_the_car_moves_as_gymnasiums(reverse):
    ours, theirs = MountainCar(reversed_controls=reverse), gym.make("MountainCar-v0").unwrapped
    state, done = ours.reset(seed=0)[0], False
    theirs.reset(seed=0)
    while not done:
        action = 2 * int(state[1] > 0)
        state, _, done, *_ = ours.step(2 - action if reverse else action)
        expected, _, their_done, *_ = theirs.step(action)
        np.testing.assert_allclose(state, expected, atol=1e-5)
        assert done == their_done


def test_the_papers_maze_takes_18_steps():
    assert exact_return(Maze().model, None, 400) == pytest.approx(10 - 17 * 0.1)


def test_exact_returns_agree_with_playing_a_slippery_maze():
    env, rng = Maze(size=4, slip=0.3, density=0.2), np.random.default_rng(0)
    policy, returns = rng.dirichlet([1, 4, 1, 4], 16), []
    env.reset(seed=0)
    for _ in range(3000):
        cell, total = env.reset()[0], 0
        for _ in range(10):
            cell, reward, done, *_ = env.step(policy[cell].cumsum().searchsorted(rng.random()))
            total += reward
            if done:
                break
        returns.append(total)
    assert exact_return(env.model, policy, 10) == pytest.approx(np.mean(returns), abs=0.45)


def test_moving_obstacles_keeps_their_number():
    plain, moved = Maze().obstacles, Maze(moved=3, moved_seed=5).obstacles
    assert (moved.sum(), (plain != moved).sum()) == (plain.sum(), 6)


def test_maze_files_as_editors_save_them(tmp_path):
    (tmp_path / "m.txt").write_bytes(codecs.BOM_UTF8 + b"\r\n.#g  \r\n\r\n.s.\r\n\r\n")
    maze = Maze(file=tmp_path / "m.txt")
    assert (maze.goal, maze.model.start, maze.obstacles.sum()) == ((0, 2), 4, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("...\n..\n..G", "ragged: line 2 has 2 cells, not 3"),
        ("...\n...", "needs one goal, G, and has 0"),
        ("", "needs one goal"),
        (".#G", "cannot be reached"),
        (".x\n.G", "line 1: 'X' is not one of"),
        ("SSG", "needs one start"),
    ],
)
def test_bad_maze_files_name_their_cause(tmp_path, text, message):
    (tmp_path / "m.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        Maze(file=tmp_path / "m.txt")


def test_features_equal_scikit_learns():
    env = MountainCar()
    states = typical_states(env, 2000, seed=0)
    scaled = (states - states.mean(axis=0)) / states.std(axis=0)
    expected = [
        RBFSampler(gamma=gamma, n_components=100, random_state=index).fit_transform(scaled)
        for index, gamma in enumerate([5, 2, 1, 0.5])
    ]
    np.testing.assert_allclose(Basis.for_env(env).expand(states), np.hstack(expected), atol=1e-5)


def value_iteration(table, discount):
    values = np.zeros((len(table), 4))
    for _ in range(300):
        best = values.max(axis=1)
        for state, action in np.ndindex(values.shape):
            outcomes = table[state][action]
            values[state, action] = sum(
                p * (r + discount * best[s] * (not end)) for p, s, r, end in outcomes
            )
    return values


def test_compiled_q_learning_reaches_value_iteration():
    env = Maze()
    model = env.model
    table = [
        [[(1, s, model.rewards[s], model.terminal[s])] for s in row] for row in model.neighbours
    ]
    training = SourceTraining(steps=1_000_000)
    weights = train_source(env, Basis.table(100), LearnerConfig(discount=0.9), training, seed=0)
    free = ~model.terminal
    np.testing.assert_allclose(weights.T[free], value_iteration(table, 0.9)[free], atol=1e-3)


def test_any_gymnasium_task_runs_through_the_same_learner():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    learner = new_learner(world_of(env), Basis.for_env(env), 4, Rule(1.0, 0.9, 0.8, 100), seed=0)
    learner.run(2000)
    np.testing.assert_allclose(learner.weights.T, value_iteration(env.unwrapped.P, 0.9), atol=1e-5)


def test_rbf_learning_improves_on_the_car():
    env = MountainCar()
    learner = new_learner(world_of(env), Basis.for_env(env), 3, Rule(0.01, 1.0, 0.0, 10_000), 0)
    steps = learner.run(200).steps
    assert steps[0] > 500 > 200 > np.median(steps[-50:])


def test_advice_is_taken_with_explore_prob():
    # With a learning rate of 0, the learner always goes up and the adviser always left.
    learner = new_learner(Maze().model, Basis.table(100), 4, Rule(0.0, 0.9, 0.3, 5000), 0, 5000)
    learner.weights[0] = 1
    learner.run(1, advice=np.roll(learner.weights, 2, axis=0))
    shares = np.bincount(learner.experience.outcomes[:, 0].astype(int), minlength=4) / 5000
    assert shares == pytest.approx([0.7, 0, 0.3, 0], abs=0.02)
