"""RLlib and Ray Train, on one real embedded Ray."""

import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task
from ray.rllib.algorithms.dqn import DQN
from toys import Catch

import raytransfer as rt
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.modules import to_arrays
from raytransfer.agents.saved import load_module, save_module
from raytransfer.config.schema import CorrespondenceConfig, DQNConfig, LossConfig
from raytransfer.correspondence.frames.affine import starting_at
from raytransfer.correspondence.frames.alignment import IDENTITY
from raytransfer.correspondence.learner import Learner, Worker
from raytransfer.distributed.dqn import build_dqn
from raytransfer.distributed.train import train_on_workers
from raytransfer.runs.claims import claim
from raytransfer.tasks.rollouts import collect

pytestmark = pytest.mark.usefixtures("ray_running")
QUICK = {"dynamics": {"memory_steps": 1000, "updates": 200}}


def test_exported_q_values_equal_rllibs(tmp_path):
    task = make_task("toys:Catch-v0")
    memory = collect(task, None, 200, seed=0)
    settings = DQNConfig(steps=2000, warmup_steps=500, runners=2, envs_per_runner=4)
    algorithm = build_dqn(task, settings, memory, seed=0)
    try:
        untrained = to_arrays(algorithm.network)
        result = algorithm.train()
        assert isinstance(algorithm, DQN)
        assert result["fault_tolerance"]["num_healthy_workers"] == 2
        assert result["num_env_steps_sampled_lifetime"] == algorithm.env_steps == 2000
        assert algorithm.updates == (2000 - 500) // 16
        with claim(tmp_path, {"experiment": "source"}) as folder:
            save_module(folder, "q", algorithm.network)
        batch = {"obs": torch.tensor(memory.frames[memory.states]).float()}
        module, exported = algorithm.get_module(), load_module(folder, "q", QNetwork)
        values = exported(batch["obs"])
        torch.testing.assert_close(values, module.compute_q_values(batch)["qf_preds"])
        assert torch.equal(values.argmax(dim=1), module.forward_inference(batch)["actions"])
        assert not np.array_equal(to_arrays(exported)["head.weight"], untrained["head.weight"])
    finally:
        algorithm.stop()


def test_dqn_reaches_the_values_of_value_iteration(tmp_path):
    values = np.zeros((5, 2))
    for _ in range(50):
        best = 0.7 * values.max(axis=1)
        values = np.c_[np.r_[0.3, best[:-1]], np.r_[best[1:], 1]]
    dqn = {"steps": 10_000, "discount": 0.7, "n_step": 1, "explore_prob": 0.5}
    run = rt.run(
        {"experiment": "source", "env": "toys:Corridor-v0", "dqn": dqn, **QUICK}, out=tmp_path
    )
    np.testing.assert_allclose(run.policy()(range(5)), values, atol=0.03)


def test_a_fault_in_the_environment_fails_the_run_with_its_message(tmp_path):
    source = {"env": "toys:Counter-v0", "env_kwargs": {"break_at": 1100}}
    dqn = {"steps": 5000, "envs_per_runner": 1}
    with pytest.raises(RuntimeError, match="the simulator broke"):
        rt.run({"experiment": "source", "source": source, "dqn": dqn}, out=tmp_path)
    assert not rt.load_run(tmp_path).summary["finished"]


def test_two_train_workers_end_with_equal_weights(pong, pong_memory, tmp_path):
    start = starting_at(IDENTITY, pong.random_memory, pong_memory)
    problem = pong.facing(pong_memory, pong.agent.action_space)
    settings, rows = CorrespondenceConfig(updates=12), []

    def loop(worker, emit):
        for row in Learner(start, problem, LossConfig(), settings, 0, worker).learn():
            emit(row["update"])
        return to_arrays(start)

    handler = signal.getsignal(signal.SIGINT)
    (_, first), (_, second) = train_on_workers(loop, 2, False, rows.append, tmp_path)
    assert signal.getsignal(signal.SIGINT) is handler
    np.testing.assert_equal(first, second)
    assert sorted(rows) == [10, 10, 12, 12]
    # Alone, the first worker ends elsewhere: the second one's batches counted.
    assert not np.allclose(first["to_source.theta"], loop(Worker(), print)["to_source.theta"])


@pytest.mark.slow
def test_a_source_is_trained_first_and_ruinous_training_is_not_kept(tmp_path):
    gym.register("TurnedCatch-v0", lambda: Catch(turns=1))
    config = {
        "experiment": "transfer",
        "source": {"env": "toys:Catch-v0"},
        "target": "TurnedCatch-v0",
        "dqn": {"steps": 16_000, "warmup_steps": 1000, "explore_steps": 5000, "n_step": 2},
        "correspondence": {"memory_steps": 1500, "updates": 20, "learning_rate": 1},
        "evaluation": {"episodes": 100},
        **QUICK,
    }
    summary = rt.run(config, out=tmp_path).summary
    assert summary["kept"] == "start"
    assert summary["score"] > 0.8 > 0 > summary["no_transfer_score"]
    assert rt.load_run(tmp_path / "source").summary["score"] == summary["source_score"]


@pytest.mark.slow
def test_ruinous_fine_tuning_leaves_the_unchanged_agent(catch_source, tmp_path):
    config = {"experiment": "finetune", "source": str(catch_source), "target": "toys:Catch-v0"}
    config["correspondence"] = {"memory_steps": 600, "updates": 0}
    config["finetune"] = {"steps": 2000, "warmup_steps": 200, "learning_rate": 0.3}
    run = rt.run(config, out=tmp_path)
    assert (run.summary["verdict"], run.summary["chosen_at_step"]) == ("unchanged", 0)
    assert run.evaluate().mean > 0.8


@pytest.mark.slow
def test_fine_tuning_goes_on_through_a_layered_map_with_rewired_actions(catch_source, tmp_path):
    variants = [{"rotate": 90}, {"invert": True}, {"actions": [1, 2, 0]}]
    config = {
        "experiment": "finetune",
        "source": str(catch_source),
        "target": {"env": "toys:Catch-v0", "variants": variants},
        "correspondence": {"memory_steps": 1500, "updates": 0},
        "finetune": {"steps": 3000},
    }
    run = rt.run(config, out=tmp_path)
    assert min(run.summary["start_score"], run.summary["score"], run.evaluate().mean) > 0.7
    assert run.summary["matched"]
