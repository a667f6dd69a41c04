from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from raytransfer.agents.modules import as_policy, load_arrays, to_arrays
from raytransfer.catalogue import GENERATORS
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.gan.learner import swap_with_pool
from raytransfer.correspondence.gan.method import GANMethod
from raytransfer.correspondence.gan.paper_networks import PaperPatchGAN, tile, untile
from raytransfer.correspondence.gan.rotation import Rotation
from raytransfer.correspondence.generators import Generator
from raytransfer.correspondence.learner import Worker
from raytransfer.correspondence.pair import Correspondence, find_generator

ALL = [(name, size) for size, table in GENERATORS.items() for name in table]


class Gain(Generator):
    def __init__(self, input_shape, output_shape):
        super().__init__(input_shape, output_shape)
        self.gain = torch.nn.Parameter(torch.zeros(()))

    def translate(self, frames):
        return self.gain * frames


class Dropping(Gain):
    def translate(self, frames):
        return torch.nn.functional.dropout(super().translate(frames), 0.5, self.training)


def learner(pong, target, generator, size="fast", loss=None, **keys):
    torch.manual_seed(0)
    config = CorrespondenceConfig(generator=generator, size=size, **keys)
    method, problem = (
        GANMethod(config, loss or LossConfig()),
        pong.facing(target, pong.agent.action_space),
    )
    return method.learner(method.align(problem)[0], problem, 0, Worker())


@pytest.mark.parametrize(("name", "size"), ALL)
def test_each_maps_between_odd_shapes_and_is_rebuilt_from_its_arguments(name, size):
    pair, states = (
        Correspondence((3, 21, 30), (3, 33, 25), name, size),
        255 * torch.rand(2, 3, 33, 25),
    )
    assert pair.to_target(pair.to_source(states)).shape == states.shape
    assert pair.to_source(states).shape == (2, 3, 21, 30)
    load_arrays(rebuilt := Correspondence(**pair.arguments), to_arrays(pair))
    assert torch.equal(rebuilt.to_source(states), pair.to_source(states))


def test_mapping_only_new_frames_gives_the_same_values(pong, pong_memory):
    pair = learner(pong, pong_memory, "resnet_rotation").pair
    policy = as_policy(pair.adapted(pong.agent))
    for first in (100, 101, 102, 500, 501):
        states = gather(pong_memory, np.array([first, first + 50])).states
        expected = pong.agent(pair.to_source(states)).detach()
        np.testing.assert_allclose(policy(states.numpy()), expected, atol=1e-5)


def test_the_paper_size_has_the_published_numbers_of_weights():
    def count(network):
        return sum(p.numel() for name, p in network.named_parameters() if "angles" not in name)

    def convolution(inputs, outputs, side):
        return (inputs * side**2 + 1) * outputs

    ends = [(1, 64, 7), (64, 128, 3), (128, 256, 3), (256, 128, 3), (128, 64, 3), (64, 1, 7)]
    for name, blocks in (("resnet", 6), ("resnet_rotation", 9)):
        expected = sum(convolution(*layer) for layer in ends + 2 * blocks * [(256, 256, 3)])
        assert count(find_generator(name, "paper")((4, 84, 84), (4, 84, 84))) == expected
    discriminator = PaperPatchGAN()
    assert count(discriminator) == sum(
        map(convolution, (1, 64, 128, 256, 512), (64, 128, 256, 512, 1), [4] * 5, strict=True)
    )
    assert discriminator(torch.zeros(1, 4, 84, 84)).shape == (1, 1, 19, 19)


@pytest.mark.slow
def test_the_paper_size_learns(pong, pong_memory):
    training = learner(pong, pong_memory, "resnet_rotation", "paper", updates=2)
    before = to_arrays(training.pair)
    (row,) = training.learn()
    assert all(np.isfinite(row[term]) and row[term] > 0 for term in ("cycle", "q", "model"))
    after = to_arrays(training.pair)
    assert all(
        (after[key] != before[key]).any() for key in after if key.endswith(("weight", "angles"))
    )


def test_four_frames_tile_into_two_rows_of_two():
    states = torch.arange(8.0).view(1, 4, 1, 2)
    assert tile(states).tolist() == [[[[0, 1, 2, 3], [4, 5, 6, 7]]]]
    assert torch.equal(untile(tile(states), 4), states)


def test_the_rotation_layer_turns_an_oblong_frame_as_scipy_does():
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((30, 50)), 1)
    layer = Rotation((30, 50))
    turned = layer(torch.tensor(image).float()[None, None])[0, 0].detach()
    degrees = np.degrees(layer.angles[0].item())
    expected = ndimage.rotate(image, degrees, reshape=False, order=1)
    np.testing.assert_allclose(turned[5:-5, 5:-5], expected[5:-5, 5:-5], atol=1e-4)


@pytest.mark.slow
def test_the_loss_alone_finds_an_odd_angle(pong, pong_memory):
    frames = ndimage.rotate(pong_memory.frames, 152, (2, 1), reshape=False, order=1)
    training = learner(pong, replace(pong_memory, frames=frames), "rotation", updates=600)
    list(training.learn())
    layer = training.pair.to_source.rotation
    assert np.degrees(layer.angles[layer.in_use].item()) % 360 == pytest.approx(360 - 152, abs=0.7)
    method = GANMethod(training.config, LossConfig())
    (change,) = method.diagnose(training.pair, training.problem).changes
    assert change in [f"turned {degrees}° anticlockwise" for degrees in (151, 152, 153)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet", "test_generators:Gain"])
def test_the_loss_alone_finds_the_identity_from_far_away(pong, pong_memory, name):
    states = gather(pong_memory, np.arange(0, len(pong_memory), 30)).states
    training = learner(pong, pong_memory, name, updates=400)

    def error():
        pair = training.pair.for_play(pong.random_memory, pong_memory)
        return (pair.adapted(pong.agent)(states) - pong.agent(states)).abs().mean()

    before = error()
    list(training.learn())
    assert error() < 0.15 * before


def test_a_restored_learner_ends_exactly_where_an_unbroken_one_does(pong, pong_memory):
    unbroken, restored = (learner(pong, pong_memory, "resnet_rotation", updates=60) for _ in "ab")
    rows = unbroken.learn()
    next(rows)
    assert len(unbroken.starts) > 1
    restored.restore(deepcopy(unbroken.state()))
    assert list(rows) == list(restored.learn())
    np.testing.assert_equal(to_arrays(restored.pair), to_arrays(unbroken.pair))


def test_the_pair_is_at_the_leading_start_whenever_the_learner_yields(pong, pong_memory):
    fewer = {"training": {"ranking_states": 1, "least_ranking_states": 1}}
    training = learner(pong, pong_memory, "rotation", updates=100, settings=fewer)
    for remaining, _ in zip((16, 4), training.learn(), strict=False):
        pair = training.pair.for_play(pong.random_memory, pong_memory)
        assert len(training.starts) == remaining
        assert (
            pair.to_source.rotation.in_use == pair.to_target.rotation.in_use == training.starts[0]
        )


def test_a_learner_neither_reads_nor_changes_the_callers_random_state(pong, pong_memory):
    method = GANMethod(
        CorrespondenceConfig(generator="test_generators:Dropping", updates=12), LossConfig()
    )
    problem, rows = pong.facing(pong_memory, pong.agent.action_space), []
    flags = [weight.requires_grad for weight in pong.agent.parameters()]
    for seed in (1, 2):
        start = method.align(problem)[0]
        before = torch.manual_seed(seed).get_state()
        for row in method.learner(start, problem, 0, Worker()).learn():
            assert torch.equal(torch.get_rng_state(), before)
            rows.append(row)
    assert rows[:2] == rows[2:]
    assert [weight.requires_grad for weight in pong.agent.parameters()] == flags
    assert all(weight.grad is None for weight in pong.agent.parameters())


def test_the_logged_total_is_the_weighted_sum_even_while_the_weights_rise(pong, pong_memory):
    loss = LossConfig(cycle=2, q=3, model=5)
    row = next(learner(pong, pong_memory, "resnet", loss=loss).learn())
    weighted = row["adversarial"] + 2 * row["cycle"] + 3 * row["q"] + 5 * row["model"]
    assert row["total"] == pytest.approx(weighted)


def test_a_full_pool_shows_an_earlier_fake_half_of_the_time():
    pool, rng = [], np.random.default_rng(0)
    shown = np.array([swap_with_pool(torch.tensor([n]), pool, 50, rng).item() for n in range(2050)])
    assert shown[:50].tolist() == list(range(50))
    assert np.mean(shown[50:] < np.arange(50, 2050)) == pytest.approx(0.5, abs=0.04)
    assert len(pool) == 50
