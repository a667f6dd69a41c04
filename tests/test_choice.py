"""Lists of sources, and a target that is only a recording."""

import changed
import gymnasium as gym
import numpy as np
import pytest
from conftest import make_task
from torch import nn

import raytransfer as rt
from raytransfer.tasks.rollouts import collect


def columns(memory):
    return {
        "observations": memory.frames[memory.states[:, 0]],
        "next_observations": memory.frames[memory.next_states[:, 0]],
        "actions": memory.actions,
        "rewards": memory.rewards,
        "terminated": memory.terminated,
    }


MIXED = [{"mix_sensors": 5}, {"shift_sensors": 2}, {"actions": [1, 0]}]
QUICK = {
    "experiment": "transfer",
    "dynamics": {"memory_steps": 3000, "updates": 50},
    "correspondence": {"updates": 0, "memory_steps": 2000},
    "evaluation": {"episodes": 5},
}
BALANCER = {"env": "CartPole-v1", "q": "own_agents:Balancer"}


@pytest.fixture(scope="module")
def choice(tmp_path_factory, ray_running):
    sources = ["pong", BALANCER | {"q": "own_agents:Wobbler"}, BALANCER]
    sources.append({"env": "MountainCar-v0", "q": "test_choice:pusher"})
    config = QUICK | {"source": sources, "target": {"env": "CartPole-v1", "variants": MIXED}}
    return rt.run(config, ["correspondence.updates=20"], out=tmp_path_factory.mktemp("choice"))


def shaky():
    return changed.seen(lambda observation: observation + np.random.normal(0, 0.1, 4))


gym.register("Shaky-v0", shaky)


def pusher():
    return nn.Linear(2, 3)


def test_of_several_sources_the_one_that_fits_and_plays_well_is_chosen(choice):
    summary = choice.summary
    assert summary["chosen_source"] == "own_agents:Balancer on CartPole-v1"
    assert (summary["score"], summary["matched"]) == (500, True)
    assert [row.get("shortlisted") for row in summary["ranking"]] == [True, True, False, None]
    first, second, other = (row["resemblance"] for row in summary["ranking"][:3])
    assert first == second > other
    assert "frames" in summary["ranking"][3]["unfit"]
    assert summary["target_steps"] > 2000 + 1000
    assert choice.evaluate().mean == 500
    assert "Balancer" in choice.report().with_name("ranking.csv").read_text()


def test_a_target_that_no_source_fits_is_not_matched(choice, tmp_path):
    config = QUICK | {"source": [str(choice.path / "sources/1")], "target": "changed:Blind-v0"}
    run = rt.run(config, ["correspondence.selection_steps=0"], out=tmp_path)
    assert not run.summary["matched"]
    assert "No correspondence was found" in run.report().read_text()


def test_an_unchanged_agent_of_another_task_may_beat_the_shortlist(choice, tmp_path):
    """The source whose task is the target's own has an agent that falls."""
    other = BALANCER | {"env": "test_choice:Shaky-v0"}
    config = QUICK | {
        "source": [BALANCER | {"q": "own_agents:Wobbler"}, other],
        "target": "CartPole-v1",
    }
    one = ["correspondence.shortlist=1", "correspondence.settings.shortlist.family=1"]
    summary = rt.run(config, one, out=tmp_path).summary
    assert [row["shortlisted"] for row in summary["ranking"]] == [False, True]
    assert (summary["verdict"], summary["score"]) == ("unchanged", 500)


def test_a_recording_of_the_unchanged_task_gets_no_map(choice, tmp_path):
    np.savez(tmp_path / "steps.npz", **columns(collect(make_task("CartPole-v1"), None, 2000, 1)))
    config = {
        "source": str(choice.path / "sources/1"),
        "target": {"transitions": str(tmp_path / "steps.npz")},
    }
    assert rt.run(QUICK | config, out=tmp_path / "run").summary["kept"] == "unchanged"


def test_a_recording_alone_gives_a_policy_that_plays_the_real_task(choice, tmp_path):
    task = make_task("CartPole-v1", variants=MIXED)
    np.savez(tmp_path / "steps.npz", **columns(collect(task, None, 2000, seed=1)))
    target = {"transitions": str(tmp_path / "steps.npz")}
    run = rt.run(
        QUICK | {"source": str(choice.path / "sources/1"), "target": target}, out=tmp_path / "run"
    )
    assert (run.summary["matched"], run.summary["target_steps"]) == (True, 2000)
    assert "has no score" in run.report().read_text()
    env = rt.Disguise(gym.make("CartPole-v1"), **{k: v for each in MIXED for k, v in each.items()})
    policy, (observation, _) = run.policy(), env.reset(seed=0)
    for _ in range(499):
        observation, _, fell, *_ = env.step(policy([observation])[0].argmax())
        assert not fell
    with pytest.raises(rt.InputError, match="has no env"):
        run.evaluate()
