"""A transfer is never worse than the unchanged agent, and says truly how it went."""

from functools import partial

import changed
import gymnasium as gym
import numpy as np
import pytest
import yaml
from conftest import cli, make_task
from scipy import stats

import raytransfer as rt
from benchmarks import changed_tasks as tasks
from raytransfer.analysis.findings import verdict
from raytransfer.analysis.statistics import mean_interval, recovered
from raytransfer.analysis.verdict import Baselines
from raytransfer.correspondence.problem import Problem, RandomPlay
from raytransfer.correspondence.rewards import reward_scale
from raytransfer.correspondence.selection import Race, SelectionSettings
from raytransfer.tasks.environments import BorrowedTask
from raytransfer.tasks.rollouts import collect

slow = pytest.mark.slow
CART = "CartPole-v1"
cart_with = partial(partial, tasks.with_attributes, CART)


@pytest.fixture(scope="module")
def source(tmp_path_factory, ray_running):
    config = {"experiment": "source", "source": {"env": CART, "q": "own_agents:Balancer"}}
    config |= {"dynamics": {"memory_steps": 4000, "updates": 50}, "evaluation": {"episodes": 5}}
    return rt.run(config, out=tmp_path_factory.mktemp("source"), quiet=True)


def adapted(source, target, **keys):
    settings = {"steps": 6000, "episodes": 5, "quiet": True, "updates": 0} | keys
    return rt.adapt(source, None, target, **settings)


@pytest.mark.parametrize(
    "target",
    [
        tasks.noisy(CART, 0.2),
        cart_with(length=0.8, polemass_length=0.08),
        partial(tasks.Delayed, CART, 1),
    ],
    ids=["noise", "longer pole", "delay"],
)
def test_an_agent_that_still_plays_well_is_left_alone_and_relied_on(source, target):
    result = adapted(source, target)
    summary, observations = result.summary, np.random.default_rng(0).normal(size=(50, 4))
    assert (summary["verdict"], summary["matched"], summary["gain"]) == ("unchanged", True, 0)
    assert summary["score"] > 450
    np.testing.assert_equal(result.policy()(observations), source.policy()(observations))
    assert "do not rely" not in " ".join(verdict(summary)).lower()


def test_swapped_controls_get_a_map_of_actions_alone(source):
    summary = adapted(source, partial(tasks.controlled, CART, [1, 0])).summary
    assert (summary["verdict"], summary["kept"], summary["score"]) == ("helped", "actions", 500)
    assert verdict(summary)[0].startswith("Transfer helped: it gains +49")
    assert summary["changes"] == ["actions 0 and 1 swapped"]


def test_a_hopeless_target_fails_and_the_stage_is_named(source):
    summary = adapted(source, tasks.blind(CART)).summary
    assert (summary["verdict"], summary["matched"]) == ("failed", False)
    assert verdict(summary)[1].startswith("Alignment failed")


@pytest.mark.parametrize(
    ("target", "share"),
    [
        (tasks.rewarded(CART, 0.1), 1),
        (partial(gym.make, CART, max_episode_steps=100), 1),
        (partial(gym.make, CART, sutton_barto_reward=True), None),
    ],
    ids=["rewards / 10", "shorter episodes", "other rewards"],
)
def test_perfect_play_is_perfect_in_any_units(source, target, share):
    summary = adapted(source, target).summary
    assert summary["verdict"] == "unchanged"
    assert summary["recovered"] == (share and pytest.approx(share))


def test_final_scores_withdraw_a_map_that_was_chosen_without_play(source):
    summary = adapted(source, CART, method=changed.Negating, selection_steps=0).summary
    assert summary["withdrawn_score"] < 20
    assert (summary["verdict"], summary["kept"], summary["score"]) == (
        "unchanged",
        "unchanged",
        500,
    )


def test_a_map_that_is_asked_for_is_applied_and_not_praised(source):
    summary = adapted(source, CART, method=changed.Negating, always_map=True).summary
    assert (summary["verdict"], summary["matched"], summary["kept"]) == (
        "unchanged",
        False,
        "start",
    )
    assert verdict(summary)[0].startswith("Use the unchanged agent")


@slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_lander_in_lower_gravity_keeps_its_engines(seed):
    pytest.importorskip("Box2D")
    from gymnasium.envs.box2d.lunar_lander import heuristic

    own = gym.make("LunarLander-v3")
    pilot = lambda observations: [heuristic(own, each) for each in observations]  # noqa: E731
    result = rt.adapt(pilot, own, gym.make("LunarLander-v3", gravity=-5.0), seed=seed, quiet=True)
    assert (result.summary["verdict"], result.summary["action_map"]) == ("unchanged", [0, 1, 2, 3])


def test_the_papers_generator_does_not_replace_an_agent_that_needs_no_map(catch_source):
    keys = {"generator": "resnet", "updates": 20, "steps": 1200, "episodes": 10}
    summary = adapted(catch_source, "toys:Catch-v0", **keys).summary
    assert (summary["verdict"], summary["kept"]) == ("unchanged", "unchanged")
    assert len(summary["trained_maps"]) > 1


def test_a_lucky_constant_action_is_no_match_and_play_outranks_everything_else():
    known = Baselines(random=[0, 0, 0], unchanged=[0, 0, 0], source=[20, 19, 21])
    assert known.verdict([21, 22, 21]) == {"verdict": "helped", "matched": True}
    known = Baselines(known.random, known.unchanged, known.source, constant=[21, 22, 22])
    assert known.verdict([21, 22, 21]) == {"verdict": "failed", "matched": False}


def test_the_interval_of_recovered_is_as_wide_as_the_scores_own():
    own = [2.0, 3.0, 8.0]
    _, low, high = mean_interval(own)
    exact = recovered(own, [10] * 3, [0] * 3)
    assert exact == pytest.approx((13 / 30, low / 10, high / 10))
    noisy = recovered(own, [9, 10, 11], [-1, 0, 1])
    assert noisy.low < exact.low < exact.high < noisy.high
    assert recovered([1, 2], [1, 2], [1, 2]) is None


def test_the_interval_of_recovered_covers_the_truth_from_three_episodes():
    rng = np.random.default_rng(0)
    draws = (
        rng.normal([[6], [10], [0]], [[2], [0.5], [0.5]], (3, 3)).tolist() for _ in range(1000)
    )
    covered = [low < 0.6 < high for _, low, high in (recovered(*each) for each in draws)]
    assert stats.binomtest(sum(covered), 1000, 0.95, "less").pvalue > 0.01


@pytest.mark.parametrize(
    ("env", "change", "scale"),
    [
        ("LunarLander-v3", lambda rewards: rewards / 10, 0.1),
        ("LunarLander-v3", lambda rewards: np.where(rewards == -100, -100, 1.3 * rewards), 1),
        ("Taxi-v3", lambda rewards: 3 * rewards, 3),
        ("Taxi-v3", lambda rewards: np.where(rewards == -1, -2, rewards), 1),
        ("MountainCar-v0", lambda rewards: -rewards, None),
    ],
)
def test_the_units_of_rewards_are_found(env, change, scale):
    own, other = (collect(make_task(env), None, 600, seed) for seed in (0, 1))
    assert reward_scale(own, own, change(other.rewards)) == scale


class Lottery(gym.Env):
    """Action n pays n on average, with noise, and then the episode runs on for 10 steps."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        noise = np.random.default_rng([action, self.np_random.integers(10**9)]).normal(0, 0.5)
        return 0, (action + noise) * (self.steps == 1), self.steps == 10, False, {}


def always(action):
    return lambda states: np.eye(5)[np.full(len(states), action)]


def races(actions, count, budget=100):
    """The winners, where the first action is the unchanged agent's."""
    task = BorrowedTask(Lottery())
    random, own = collect(task, None, 300, 0), collect(task, always(4), 300, 0)
    problem = Problem(
        None, None, own, RandomPlay(random, random, task.action_space, task.action_space)
    )
    policies = {f"{place}": always(action) for place, action in enumerate(actions)}
    for seed in range(count):
        race = Race(counted := task.counting_from(0), problem, SelectionSettings(), budget, seed)
        race.run(policies, budget)
        assert counted.steps <= budget
        yield int(race.winner(["0"], list(policies)[1:]))


def test_a_worse_map_almost_never_wins_a_race_and_a_far_better_one_does():
    assert np.mean(list(races([4, 3], 100))) <= 0.01
    assert np.mean([winner == 2 for winner in races([0, 1, 4], 50)]) >= 0.95


class Trap(gym.Env):
    """Each step costs 1 until action 4 is taken 100 times. One seed's start has no way out."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(5)

    def __init__(self, trap):
        self.trap = trap

    def reset(self, *, seed=None, options=None):
        self.trap = seed if self.trap == "first" else self.trap
        self.left = np.inf if seed == self.trap else 100
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= action == 4
        return np.zeros(1, np.float32), -1.0, not self.left, False, {}


def test_a_first_start_that_defeats_every_policy_does_not_decide_a_race():
    home, task = BorrowedTask(Trap(-1)), BorrowedTask(Trap("first"))
    random, own = collect(home, None, 3000, 0), collect(home, always(4), 3000, 0)
    problem = Problem(None, None, own, RandomPlay(random, random, *[task.action_space] * 2))
    race = Race(task.counting_from(0), problem, SelectionSettings(), 4500, 0)
    race.run({f"{action}": always(action) for action in range(5)}, 4500)
    assert race.returns["4"][0] == race.returns["0"][0]
    assert race.winner(["0"], list("1234")) == "4"


def test_without_a_budget_the_unchanged_agent_stays():
    assert list(races([0, 4], 1, budget=0)) == [0]


def test_a_sweep_names_each_target_that_failed_or_was_left_unchanged(source, tmp_path):
    cases = {
        "as it was": {"target.env": CART},
        "mixed": {"target.env": "changed:Mixed-v0"},
        "dark": {"target.env": "changed:Blind-v0"},
        "own method": {
            "target.env": "changed:OtherUnits-v0",
            "correspondence.method": "changed:MatchSpreads",
        },
    }
    settings = {"updates": 0, "memory_steps": 1500, "selection_steps": 2000}
    config = {"experiment": "transfer", "source": str(source.path), "target": CART, "cases": cases}
    config |= {"correspondence": settings, "evaluation": {"episodes": 3}}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    run = rt.run(tmp_path / "c.yaml", out=tmp_path / "run", quiet=True)
    assert run.trials()["verdict"].tolist() == ["unchanged", "helped", "failed", "helped"]
    terminal = cli("run", tmp_path / "c.yaml", "--out", run.path).stdout
    for text in (terminal, (run.path / "report/index.html").read_text()):
        assert "Transfer failed on: dark." in text
        assert "No map beat the unchanged agent on: as it was." in text
