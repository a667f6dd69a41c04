"""Box actions in tasks, rollouts and variants."""

import pickle
from contextlib import closing
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from conftest import make_task
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import check_env

import raytransfer as rt
from raytransfer.config.schema import EvaluationConfig
from raytransfer.envs import Physics
from raytransfer.tasks.actions import action_bounds, to_env
from raytransfer.tasks.environments import BorrowedTask, Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import Rollout, best_constant_returns, collect

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
UNEVEN = Box(np.float32([0, -4, 10]), np.float32([1, 4, 14]))


class Echo(gym.Env):
    """Shows the step's number, and then the action that it got. The first actuator is rewarded."""

    def __init__(self, actions=UNEVEN, length=5):
        self.action_space, self.length = actions, length
        self.observation_space = Box(-np.inf, np.inf, (1 + int(np.prod(actions.shape)),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        observation = np.float32([self.steps, *action.ravel()])
        return observation, float(observation[1]), self.steps == self.length, False, {}


gym.register("Echo-v0", Echo)


def always(*action):
    return lambda states: np.tile(action, (len(states), 1))


def seen(memory, column="next_states"):
    return memory.frames[getattr(memory, column)[:, 0]]


def varied(*variants, steps=10, action=(0.75, 1, 11)):
    return collect(make_task("Echo-v0", variants=list(variants)), always(*action), steps, 0)


@pytest.mark.parametrize(
    "space", [UNEVEN, Box(-0.1, 0.3, (2, 2), np.float64), Box(-2, 2, (2,), int), Box(-1, 1, ())]
)
def test_random_play_is_uniform_and_remembered_as_taken(space):
    memory = collect(BorrowedTask(Echo(space)), None, 600, seed=0)
    low, high = action_bounds(space)
    assert memory.actions.dtype == np.float32
    np.testing.assert_equal(memory.actions, seen(memory)[:, 1:])
    shares = (memory.actions - low) / (high - low)
    np.testing.assert_allclose(np.quantile(shares, [0, 0.5, 1]), [0, 0.5, 1], atol=0.06)
    assert all(each in space for each in to_env(space, np.outer([-99, 99], np.ones(len(low)))))


def test_infinite_bounds_count_as_one_and_clip_nothing():
    space = Box(np.float32([-np.inf, 0, 3]), np.inf)
    np.testing.assert_equal(action_bounds(space), ([-1, 0, 3], [1, 1, 5]))
    np.testing.assert_equal(to_env(space, np.array([[-7, 7, 0]])), [[-7, 7, 3]])
    assert to_env(Discrete(3, start=4), np.eye(3)[[2, 0]]).tolist() == [6, 4]


def test_a_policy_is_clipped_and_never_replaced_by_a_random_action():
    memory = collect(make_task("Echo-v0"), always(5, 1, 0), 20, seed=0, explore_prob=1)
    assert (memory.actions == [1, 1, 10]).all()


@pytest.mark.parametrize("task", [make_task("Echo-v0"), BorrowedTask(Echo())])
def test_noise_is_a_share_of_half_the_range_for_each_copy(task):
    memory = collect(task, always(0.5, 0, 12), 900, 0, noise=np.array([0, 0.1, 0.3]), copies=3)
    spreads = memory.actions.reshape(3, 300, 3).std(axis=1)
    np.testing.assert_allclose(spreads, np.outer([0, 0.1, 0.3], [0.5, 4, 2]), rtol=0.15)
    assert task.steps == 900


@pytest.mark.parametrize("env", ["Pendulum-v1", "ALE/Pong-v5"])
def test_a_cut_truncates_and_restarts(env):
    memory = collect(make_task(env), None, 50, seed=0, cut=10, copies=2)
    assert np.flatnonzero(memory.last).tolist() == [9, 19, 24, 34, 44, 49]
    assert not memory.terminated.any()
    runs_on = (memory.frames[memory.next_states[:-1]] == memory.frames[memory.states[1:]]).reshape(
        49, -1
    )
    np.testing.assert_equal(runs_on.all(axis=1), ~memory.last[:-1])


def test_episodes_are_recorded_joined_and_valued():
    with closing(Rollout(make_task("Echo-v0"), 1)) as rollout:
        whole = rollout.record_episode(always(1, 0, 12), 0, horizon=9)
        cut = rollout.record_episode(always(0, 0, 12), 0, horizon=3)
    both = Memory.joined([whole, cut])
    assert seen(both)[:, 0].tolist() == [1, 2, 3, 4, 5, 1, 2, 3]
    assert np.flatnonzero(both.last).tolist() == [4, 7]
    assert (whole.expected_return(100), whole.expected_return(2)) == (5, 2)
    assert both.expected_return(100) == 5
    assert collect(make_task("Echo-v0"), always(1, 0, 12), 9, 0, cut=3).expected_return(40) == 40


def test_a_policy_with_state_hears_of_episodes_and_of_the_actions_taken():
    class Counting:
        def __init__(self):
            self.ages, self.taken = np.full(2, 99), []

        def restart(self, ended):
            self.ages[ended] = 0

        def took(self, actions):
            self.taken.append(actions)
            self.ages += 1

        def __call__(self, states):
            np.testing.assert_equal(self.ages, states[:, 0, 0])
            return np.full((2, 3), 9.0)

    memory = collect(make_task("Echo-v0"), policy := Counting(), 24, 0, noise=0.1, copies=2)
    np.testing.assert_equal(np.stack(policy.taken, axis=1).reshape(24, 3), memory.actions)


def test_the_constant_baseline_is_the_middle_of_the_range():
    assert best_constant_returns(make_task("Echo-v0"), EvaluationConfig(episodes=2), 0) == [2.5] * 2


def test_actions_that_cannot_be_taken_name_their_cause():
    for bad in (np.nan, np.inf):
        with pytest.raises(rt.InputError, match="action of NaN or infinity"):
            varied(action=(0, bad, 0))
    with pytest.raises(rt.InputError, match=r"shape \(1, 2\), not \(batch, 3\)"):
        varied(action=(0, 0))
    with pytest.raises(rt.InputError, match=r"MultiDiscrete.*must be Discrete or a Box"):
        BorrowedTask(Echo(MultiDiscrete([2, 2])))


@pytest.mark.parametrize(
    ("variants", "action", "performed"),
    [
        ([{"permute_actuators": [2, 0, 1]}], (11, 0.75, 1), (0.75, 1, 11)),
        ([{"scale_actuators": [-1, 8, 0.5]}], (0.75, 1, 11), (0.25, 4, 11.5)),
        ([{"mix_actuators": [[0, 1, 0], [1, 0, 1], [0, 0, -1]]}], (1, 2, 11), (0.75, 2, 13)),
        (
            [{"permute_actuators": [2, 0, 1]}, {"scale_actuators": [-1, 1, 1]}],
            (11, 0.75, 1),
            (0.75, 1, 13),
        ),
    ],
)
def test_actuator_variants_with_exact_answers(variants, action, performed):
    memory = varied(*variants, action=action)
    assert (memory.actions == action).all()
    assert (seen(memory)[:, 1:] == performed).all()


def test_sensor_variants_with_exact_answers():
    plain = seen(varied())
    np.testing.assert_allclose(seen(varied({"saturate_sensors": 2})), 2 * np.tanh(plain / 2))
    waves = {"angle_to_sin_cos": [2, 1]}
    expected = [1, np.sin(0.75), np.cos(0.75), np.sin(1), np.cos(1), 11]
    np.testing.assert_allclose(seen(varied(waves))[0], expected, rtol=1e-6)
    back = seen(varied(waves, {"sin_cos_to_angle": [[1, 2], [3, 4]]}))
    np.testing.assert_allclose(back, plain, rtol=1e-6)


def test_noise_is_white_and_drifts_are_slow():
    noisy = varied({"sensor_noise": [0, 0, 0.5, 2]}, {"nuisance_sensors": 4}, steps=3000)
    sensors = seen(noisy)[:, 2:]
    np.testing.assert_allclose(sensors.std(axis=0), [0.5, 2, 1, 1, 1, 1], rtol=0.15)
    np.testing.assert_allclose(np.corrcoef(sensors[:, :4].T), np.eye(4), atol=0.06)
    carried = [np.corrcoef(each[1:], each[:-1])[0, 1] for each in sensors.T]
    np.testing.assert_allclose(carried, [0, 0, 0, 0, 1, 1], atol=0.06)


def test_a_delay_repeats_each_episodes_first_observation():
    memory = varied({"delay": 2})
    assert seen(memory, "states")[:, 0].tolist() == [0, 0, 0, 1, 2] * 2
    assert seen(memory)[:, 0].tolist() == [0, 0, 1, 2, 3] * 2
    env = rt.Disguise(Echo(), delay=2)
    for _ in range(2):
        shown = [env.reset()[0], *(env.step(UNEVEN.low)[0] for _ in range(5))]
        assert [each[0] for each in shown] == [0, 0, 0, 1, 2, 3]


def test_a_task_with_more_sensors_has_their_spaces_when_it_is_opened_again():
    task = make_task("Pendulum-v1", variants=[{"nuisance_sensors": 2}])
    assert (task.observation_space.shape, task.state_shape) == ((5,), (1, 5))
    again = Task(task.config, task.layout)
    assert again.spaces == task.spaces == make_task("Pendulum-v1").sibling(task.config).spaces
    assert seen(collect(again, None, 3, 0)).shape == (3, 5)


@pytest.mark.parametrize("as_dict", [True, False])
def test_disguise_keeps_the_parts_of_an_observation_unless_their_sizes_change(as_dict):
    def join(first, rest, kind=dict):
        return kind(a=first, b=rest) if as_dict else (first, rest)

    parts = join(Box(0, 9, (1,)), Box(-20, 20, (3,)))
    env = gym.wrappers.TransformObservation(
        Echo(), lambda x: join(x[:1], x[1:]), Dict(parts) if as_dict else Tuple(parts)
    )
    swapped = rt.Disguise(env, permute_sensors=[3, 2, 1, 0], permute_actuators=0)
    longer = rt.Disguise(env, nuisance_sensors=2)
    for each in (swapped, longer):
        each.reset(seed=0)
        assert each.step(each.action_space.low)[0] in each.observation_space
    np.testing.assert_equal(swapped.step(swapped.action_space.high)[0], join([14], [4, 1, 2]))
    assert longer.observation_space.shape == (6,)


def test_physics_multiplies_the_model_and_survives_copying():
    factors = {"gravity": 2, "mass": 3, "friction": 0.5, "armature": 4, "damping": 5, "motor": 6}
    plain, changed = gym.make("Hopper-v5"), Physics(gym.make("Hopper-v5"), **factors)
    check_env(changed, skip_render_check=True)
    expected = {"body_mass": 3, "body_inertia": 3, "body_subtreemass": 3, "geom_friction": 0.5}
    expected |= {"dof_armature": 4, "dof_damping": 5, "actuator_gear": 6}
    for env in (changed, deepcopy(changed), pickle.loads(pickle.dumps(changed))):
        model, own = env.unwrapped.model, plain.unwrapped.model
        assert model.opt.gravity[2] == 2 * own.opt.gravity[2]
        for name, factor in expected.items():
            np.testing.assert_allclose(getattr(model, name), factor * getattr(own, name))


def test_physics_that_scales_every_force_with_the_mass_moves_alike():
    def motion(**factors):
        variants = [{"physics": factors}] if factors else []
        return collect(make_task("Hopper-v5", variants=variants), None, 10, 0).frames

    plain = motion()
    np.testing.assert_allclose(motion(mass=2, armature=2, damping=2, motor=2), plain, atol=1e-4)
    assert np.abs(motion(mass=2) - plain).max() > 0.1


@pytest.mark.parametrize(
    ("env", "variant", "message"),
    [
        ("Pendulum-v1", {"physics": {"mass": 2}}, "MuJoCo environments, and Pendulum-v1 is not"),
        ("Reacher-v5", {"physics": {"gravty": 2}}, "did you mean 'gravity'"),
        ("Reacher-v5", {"physics": {"mass": 0}}, "mass: Input should be greater than 0"),
        ("Reacher-v5", {"physics": 2}, "should name factors"),
        ("CartPole-v1", {"scale_actuators": -1}, "changes Box actions, and the task's are Disc"),
        ("CartPole-v1", {"permute_actuators": 0}, "changes Box actions"),
        ("Echo-v0", {"actions": 0}, "try permute_actuators"),
        ("Echo-v0", {"scale_actuators": [1, 2]}, "one number, or 3"),
        ("Echo-v0", {"mix_actuators": [[1]]}, "3 rows of 3"),
        ("Echo-v0", {"sensor_noise": -1}, "cannot be negative"),
        ("Echo-v0", {"saturate_sensors": 0}, "above 0"),
        ("Echo-v0", {"angle_to_sin_cos": 4}, "from 0 to 3"),
        ("Echo-v0", {"sin_cos_to_angle": [1, 1]}, "only once"),
        ("Echo-v0", {"delay": -1}, "delay: Input should be greater"),
    ],
)
def test_bad_variants_name_their_cause(env, variant, message):
    with pytest.raises(rt.InputError, match=message):
        make_task(env, variants=[variant])
    with pytest.raises(rt.InputError, match=message):
        rt.Disguise(gym.make(env), **variant)
