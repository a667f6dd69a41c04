import gymnasium as gym
import numpy as np
import pytest
from conftest import make_task
from gymnasium.utils.env_checker import check_env
from scipy import ndimage
from toys import Catch, Counter

import raytransfer as rt
from raytransfer.catalogue import VARIANTS
from raytransfer.tasks.environments import Environments
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.variants.chain import Chain

FRAMES = np.random.default_rng(0).integers(256, size=(2, 4, 24, 24), dtype=np.uint8)
EXAMPLES = {
    **{"rotate": 30, "flip": "vertical", "zoom": 0.7, "shift": [3, -2], "lens": 0.3},
    **{"perspective": 0.3, "invert": True, "contrast": 0.5, "gamma": 2, "texture": 20},
    **{"overlay": 2, "noise": 5, "distractor": 4, "actions": 0, "permute_sensors": 0},
    **{"scale_sensors": 2, "shift_sensors": [1, 2, 3, 4], "mix_sensors": 0},
    **{"sensor_noise": 0.1, "nuisance_sensors": 3, "saturate_sensors": 0.1, "delay": 2},
    **{"angle_to_sin_cos": 2, "sin_cos_to_angle": [1, 0], "permute_actuators": 0},
    **{"scale_actuators": [-1, 0.5], "mix_actuators": 0, "physics": {"motor": 2}},
}
# The environment for the variants of each file. The others change frames.
ENVS = {
    **dict.fromkeys(["sensors", "sensor_faults"], "CartPole-v1"),
    **dict.fromkeys(["actuators", "physics"], "Reacher-v5"),
}


def shown(entry, states=FRAMES):
    chain = Chain([entry], states.shape[1:], gym.spaces.Discrete(3))
    chain.restart(0, len(states))
    return chain.advance(states)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"rotate": 90}, np.rot90(FRAMES, axes=(2, 3))),
        ({"rotate": -180}, FRAMES[..., ::-1, ::-1]),
        ({"flip": "vertical"}, FRAMES[..., ::-1, :]),
        ({"flip": "horizontal"}, FRAMES[..., ::-1]),
        ({"shift": [3, -2]}, ndimage.shift(FRAMES, (0, 0, -2, 3), order=0)),
        ({"invert": True}, 255 - FRAMES),
        ({"gamma": 2}, np.rint(FRAMES.astype(float) ** 2 / 255)),
        ({"contrast": 2}, (2 * FRAMES.astype(int) - 128).clip(0, 255)),
    ],
)
def test_variants_with_exact_answers(entry, expected):
    assert np.array_equal(shown(entry), expected)


def test_zoom_out_by_half_averages_blocks_inside_a_black_border():
    blocks = FRAMES.reshape(2, 4, 12, 2, 12, 2).mean(axis=(3, 5))
    expected = np.pad(blocks, [(0, 0), (0, 0), (6, 6), (6, 6)])
    np.testing.assert_allclose(shown({"zoom": 0.5}), expected, atol=0.51)


def test_a_texture_leaves_objects_alone():
    frames = np.full((1, 1, 24, 24), 100, np.uint8)
    frames[..., 5:9, 5:9] = 200
    textured = shown({"texture": 30}, frames)
    assert (textured[frames == 200] == 200).all()
    assert 10 < textured[frames == 100].std() < 30


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", VARIANTS)
def test_each_is_a_gymnasium_wrapper_that_changes_the_task_as_a_config_does(name):
    env = ENVS.get(VARIANTS[name].path.partition(":")[0].rpartition(".")[2], "toys:Catch-v0")
    wrapped, plain = rt.Disguise(gym.make(env), **{name: EXAMPLES[name]}), gym.make(env)
    check_env(wrapped, skip_render_check=True)
    task = make_task(env, variants=[{name: EXAMPLES[name]}])
    envs = Environments(task, 1)
    for each in (wrapped, plain, envs):
        each.reset(seed=4)
    differs = False
    for action in np.float32([[0.5, -1], [0.2, 0.3]]) if task.continuous else (0, 1, 1):
        observation = wrapped.step(action)[0]
        envs.step(np.array([action]))
        np.testing.assert_equal(task.layout.states(observation[None]), envs.states)
        differs |= not np.array_equal(observation, plain.step(action)[0])
    assert differs


def test_noise_and_a_distractor_stay_on_their_frame_as_it_moves_through_a_stack():
    variants = [{"distractor": 5}, {"noise": 9}]
    memory = collect(make_task("ALE/Pong-v5", variants=variants), None, 1200, seed=0)
    assert memory.stacked
    assert memory.terminated.any()
    assert memory.frames[100:, 40, 40].std() > 8


def test_actions_may_be_dropped_or_repeated_and_wrappers_nest():
    env = rt.Disguise(rt.Disguise(Catch(), actions=[2, 2, 0, 1]), actions=[2, 0])
    env.reset(seed=0)
    env.unwrapped.paddle = 3
    assert env.action_space.n == 2
    assert [env.step(action) and env.unwrapped.paddle for action in (0, 1, 1)] == [2, 3, 4]


def test_another_difficulty_has_the_standard_frames_and_a_shorter_paddle():
    def paddle_area(**kwargs):
        memory = collect(make_task("ALE/Pong-v5", env_kwargs=kwargs), None, 100, seed=0)
        assert memory.frames.shape[1:] == (84, 84)
        return np.median((memory.frames[20:, 15:76, 73:76] > 110).sum(axis=(1, 2)))

    assert paddle_area() == pytest.approx(paddle_area(difficulty=0), abs=2)
    assert paddle_area(difficulty=3) < 0.7 * paddle_area()


@pytest.mark.parametrize(
    ("env", "variant", "message"),
    [
        (Counter(), {"mix_sensors": 0}, "changes vectors, and the task gives frames"),
        (gym.make("CartPole-v1"), {"noise": 3}, "changes frames"),
        (gym.make("CartPole-v1"), {"permute_sensors": [0, 0, 1, 2]}, "each of 0 to 3 once"),
        (gym.make("CartPole-v1"), {"scale_sensors": [1, 2]}, "one number, or 4"),
        (Counter(), {"actions": [0, 2]}, "actions are 0 to 1"),
        (Counter(), {"distractor": 20}, "smaller than the frame"),
        (Counter(), {"texture": {"strength": 3, "sed": 1}}, "texture: sed"),
    ],
)
def test_bad_variants_name_their_cause(env, variant, message):
    with pytest.raises(rt.InputError, match=message):
        rt.Disguise(env, **variant)
