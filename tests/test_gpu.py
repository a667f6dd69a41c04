"""What changes on a machine with a GPU, checked against the CPU. None of it needs Ray."""

from copy import deepcopy
from io import BytesIO

import gymnasium as gym
import hover
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from conftest import TESTS
from test_generators import ALL

import raytransfer as rt
from raytransfer.agents.dqn.augmentation import Augmenter
from raytransfer.agents.modules import as_policy, is_large
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.batches import CPU, gather
from raytransfer.correspondence.methods import find_method
from raytransfer.correspondence.worker import Worker
from raytransfer.tasks.given import as_env

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = torch.device("cuda")
QUICK = {"steps": 4000, "episodes": 3, "quiet": True}


def learners(pong, target, devices, **keys):
    method = find_method(CorrespondenceConfig(**keys), LossConfig(), pixels=True)
    problem = pong.facing(target, pong.agent.action_space)
    start = method.align(problem)[0]
    return [method.learner(deepcopy(start), problem, 0, Worker(device=each)) for each in devices]


@pytest.mark.parametrize(("name", "size"), ALL)
def test_each_generator_has_the_losses_that_it_has_on_the_cpu(pong, pong_memory, name, size):
    both = learners(pong, pong_memory, (CPU, GPU), generator=name, size=size, updates=2)
    on_cpu, on_gpu = (list(each.learn())[-1] for each in both)
    assert next(both[1].pair.parameters()).is_cuda
    assert on_gpu == pytest.approx(on_cpu, rel=0.05, abs=0.01)


@pytest.mark.parametrize("name", ["layered", "resnet_rotation"])
def test_a_checkpoint_resumes_on_either_device(pong, pong_memory, name):
    unbroken, *others = learners(pong, pong_memory, (GPU, GPU, CPU), generator=name, updates=20)
    rows, file = unbroken.learn(), BytesIO()
    next(rows)
    torch.save(unbroken.state(), file)
    expected = list(rows)[-1]
    for other in others:
        other.restore(torch.load(BytesIO(file.getvalue()), map_location="cpu", weights_only=True))
        assert list(other.learn())[-1] == pytest.approx(expected, rel=0.2, abs=0.05)


def test_the_seed_alone_decides_a_generators_dropout(pong, pong_memory):
    rows = []
    for each in learners(
        pong, pong_memory, (GPU, GPU), generator="test_generators:Dropping", updates=5
    ):
        each.pair.to_source.gain.data.fill_(1)
        torch.manual_seed(len(rows))
        before = torch.cuda.get_rng_state()
        rows += each.learn()
        assert torch.equal(torch.cuda.get_rng_state(), before)
    assert rows[0] == pytest.approx(rows[1], rel=1e-4)


def test_a_large_map_plays_as_it_does_on_the_cpu(pong, pong_memory):
    (training,) = learners(pong, pong_memory, [GPU], generator="resnet", size="paper")
    adapted = training.pair.for_play(pong.random_memory, pong_memory).adapted(pong.agent)
    states = gather(pong_memory, np.arange(0, 3000, 600)).states
    assert is_large(adapted)
    on_gpu = as_policy(adapted)(states.numpy())
    np.testing.assert_allclose(on_gpu, adapted(states).detach(), atol=0.02)


def test_a_q_network_has_the_gradients_that_it_has_on_the_cpu(pong, pong_memory):
    states, gradients = gather(pong_memory, np.arange(0, 2000, 50)).states, []
    for device in (CPU, GPU):
        network = deepcopy(pong.agent).requires_grad_().to(device)
        foreground = network.foreground(network.shrink(states.to(device)))
        network.values(foreground).square().mean().backward()
        gradients.append(torch.cat([each.grad.flatten().cpu() for each in network.parameters()]))
        change = Augmenter(1)(foreground) - foreground
        assert 0 < change.std() < foreground.std()
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_a_disguised_pong_is_recovered(tmp_path):
    target = rt.Disguise(as_env("ALE/Pong-v5"), rotate=90)
    run = rt.adapt("pong", None, target, episodes=2, quiet=True, out=tmp_path / "run")
    assert run.summary["recovered"] > 0.9


def test_a_model_on_the_gpu_is_adapted_and_left_as_it_was():
    model = sb3.DQN.load(TESTS.parent / "docs/dqn_cartpole.zip", device=GPU)
    target = rt.Disguise(gym.make("CartPole-v1"), mix_sensors=0)
    before = torch.cuda.get_rng_state()
    run = rt.adapt(model, "CartPole-v1", target, **QUICK)
    assert run.summary["recovered"] > 0.9
    assert all(each.is_cuda for each in model.policy.parameters())
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.parametrize("as_function", [False, True])
def test_a_controller_on_the_gpu_is_adapted(as_function):
    controller = hover.controller().to(GPU)

    def function(observations):
        return controller(torch.tensor(observations, device=GPU)).clamp(-2, 2)

    target = rt.Disguise(gym.make("hover:Hover-v0"), mix_sensors=1, permute_actuators=[1, 0])
    run = rt.adapt(function if as_function else controller, "hover:Hover-v0", target, **QUICK)
    assert run.summary["recovered"] > 0.9
    assert controller.weight.is_cuda
