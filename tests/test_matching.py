import numpy as np
import pandas as pd
import pytest
from conftest import CONFIGS

import raytransfer as rt
from raytransfer.analysis.comparison import compare_methods
from raytransfer.catalogue import METHODS
from raytransfer.config.schema import Family
from raytransfer.matching.cases import Case, greedy_returns, run_case, train_sources
from raytransfer.matching.families import members
from raytransfer.matching.features import Basis
from raytransfer.matching.importing import import_library
from raytransfer.matching.library import Library
from raytransfer.matching.methods import greedy
from raytransfer.matching.q_learning import Experience
from raytransfer.matching.residuals import bellman_residuals, gather_evidence
from raytransfer.tasks.maze import Maze

MAZE = "raytransfer.envs:Maze-v0"
TABLES = np.arange(18).reshape(3, 3, 2) / 4 - 1


def prepared(config, *overrides):
    plan = rt.check(CONFIGS / f"{config}.yaml" if isinstance(config, str) else config, overrides)
    shared = (plan.config, plan.basis, plan.targets[0].actions)
    library = train_sources(shared, list(plan.to_train.values()))

    def run(method, explore_prob=0.1, seed=0, library=library):
        case = Case(0, method, explore_prob, seed)
        return run_case(plan.targets[0].make_env(), library, plan.config, case).row

    return run, library


@pytest.fixture(scope="module")
def maze():
    return prepared("lsm_maze")[0]


@pytest.mark.parametrize("method", METHODS)
def test_one_seed_gives_one_result(maze, method):
    np.testing.assert_equal(maze(method), maze(method))
    assert maze(method)["mean_return"] != maze(method, seed=1)["mean_return"]


def test_the_papers_maze_orders_the_methods(maze):
    returns = {method: maze(method)["mean_return"] for method in METHODS}
    assert returns["lsm"] > returns["epsilon_greedy"] + 8
    assert returns["auto"] > returns["planning"] > returns["greedy"] + 2
    assert all(returns["hindsight"] >= returns[m] for m in ("random_source", "epsilon_greedy"))


def test_auto_picks_a_car_with_the_right_controls_and_pays_for_its_probes():
    run, library = prepared("lsm_mountain_car", "source_training.steps=200000")
    auto, plain = run("auto"), run("greedy")
    assert "reversed_controls=False" in library.names[auto["source"]]
    learning = [row["target_steps"] - row["selection_steps"] for row in (auto, plain)]
    assert 0 < auto["probe_steps"] < learning[0] < learning[1] / 1.8
    assert auto["selection_steps"] > 2000
    assert auto["mean_return"] * 50 == pytest.approx(-learning[0])


def test_auto_spends_nothing_on_cars_with_the_wrong_controls():
    wrong = [
        "source.vary.reversed_controls=[true]",
        "source.count=2",
        "source_training.steps=200000",
    ]
    run, _ = prepared("lsm_mountain_car", *wrong)
    for seed in range(3):
        np.testing.assert_equal(run("auto", seed=seed), run("greedy", seed=seed))


@pytest.mark.parametrize("method", ["greedy", "epsilon_greedy"])
def test_the_policy_kept_on_the_car_does_not_circle(method):
    run, _ = prepared("lsm_mountain_car", "source.count=1", "source_training.steps=4")
    # The best possible is about -100, and one episode of circling costs 10,000.
    assert min(run(method, seed=seed)["score"] for seed in range(6)) > -180


def gains(run, seeds):
    return [
        run("auto", seed=s)["mean_return"] - run("planning", seed=s)["mean_return"] for s in seeds
    ]


@pytest.mark.parametrize("count", [3, 100])
def test_sources_with_other_goals_do_no_harm(count):
    vary = {"goal": {"low": 0, "high": 60}, "slip": {"low": 0.0, "high": 0.2}}
    source = {"env": MAZE, "vary": vary, "count": count}
    run, _ = prepared({"experiment": "match", "source": source, "target": {"env": MAZE}})
    assert np.mean(gains(run, range(5))) > 0.5


def test_the_action_prior_is_withdrawn_when_the_only_way_is_through_the_sources_wall(tmp_path):
    def maze(name, rows):
        (tmp_path / name).write_text(rows.replace(" ", "\n"))
        return {"env": MAZE, "env_kwargs": {"file": str(tmp_path / name)}}

    source = maze("closed", "S#...G ..#.#. .....# ###### #.....")
    target = maze("open", "S#.... ..#.#. .....# ###.## #....G")
    run, _ = prepared({"experiment": "match", "source": source, "target": target})
    for seed in range(3):
        assert run("auto", seed=seed)["score"] == pytest.approx(9.2)
    assert np.mean(gains(run, range(3))) > -0.5


def test_a_policy_that_learning_has_lost_is_recovered_from_a_checkpoint(maze, monkeypatch):
    def forget(attempt):
        greedy(attempt)
        attempt.learner.weights[:] = 0

    monkeypatch.setattr("raytransfer.matching.cases.find_method", lambda name: forget)
    assert maze("forget")["score"] == pytest.approx(8.3)


def test_scores_break_ties_as_argmax_does():
    # Of four tied actions argmax goes up, into the edge; a random one would hit an obstacle.
    returns = greedy_returns(Maze(), Basis.table(100), np.zeros((4, 100), np.float32), 5, 200, 0)
    assert returns == pytest.approx([-20] * 5)


def test_with_a_library_of_noise_auto_is_its_learner_alone(maze):
    noise = np.random.default_rng(0).normal(size=(20, 4, 100)).astype(np.float32)
    library = Library(noise, np.arange(20), Basis.table(100))
    np.testing.assert_equal(maze("auto", library=library), maze("planning", library=library))


def test_bellman_residual_of_a_worked_example():
    # From state 0, action 0 led to state 1 twice and once ended with 6; action 1 stayed and paid 1.
    outcomes = np.array([[0, 0, 0], [0, 0, 0], [0, 6, 1], [1, 1, 0]], float)
    next_states = np.array([[1.0], [1], [2], [0]])
    experience = Experience(np.zeros((4, 1)), next_states, outcomes, np.array([4]))
    weights = np.array([[[1, 6, 9], [2, 3, 9]]], np.float32)
    basis = Basis.table(3)
    # Errors: (3 + 3 + 6) / 3 - 1 = 3, and 1 + 0.5 * 2 - 2 = 0.
    residuals = bellman_residuals(weights, basis, gather_evidence(experience, basis), 0.5)
    assert residuals == pytest.approx([4.5])


def test_a_larger_family_only_adds_tasks_and_targets_differ_from_sources():
    def drawn(count, role):
        vary = {"slip": [0, 0.1], "moved_seed": {"low": 0, "high": 10**9}}
        return [str(task) for task in members(Family(env=MAZE, vary=vary, count=count), 0, role)]

    assert drawn(9, "source")[:4] == drawn(4, "source")
    assert len({*drawn(9, "source"), *drawn(9, "target")}) == 18


def test_gains_are_paired_against_the_best_learner_without_transfer():
    returns = {"auto": [2, 13, 24], "greedy": [1, 11, 21], "epsilon_greedy": [0, 0, 0]}
    trials = pd.DataFrame(
        {
            "target": "t",
            "target_index": 0,
            "method": m,
            "explore_prob": 0,
            "seed": s,
            "mean_return": r,
        }
        for m, values in returns.items()
        for s, r in enumerate(values)
    )
    auto = compare_methods(trials)["methods"][0]
    assert auto["baseline"] == "greedy"
    assert auto["gain"] == pytest.approx([2, 2 - 2.484, 2 + 2.484], abs=1e-3)


def frame():
    return pd.DataFrame(TABLES.reshape(3, 6), index=["left", "right", "up"])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path: np.save(path, TABLES)),
        ("a.npy", lambda path: np.save(path, TABLES.reshape(3, 6))),
        ("a.npz", lambda path: np.savez(path, TABLES)),
        ("a.npz", lambda path: np.savez(path, *TABLES)),
        ("a.txt", lambda path: np.savetxt(path, TABLES.reshape(3, 6))),
        ("a.CSV", lambda path: frame().to_csv(path)),
        ("a.csv", lambda path: frame().to_csv(path, index=False, lineterminator="\r\n\r\n")),
        ("a.csv", lambda path: frame().add_prefix("w").to_csv(path, sep="\t")),
        ("a.csv", lambda path: frame().to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")),
    ],
)
def test_libraries_as_people_save_them(tmp_path, name, save):
    save(tmp_path / name)
    library = import_library(tmp_path / name, Basis.table(3), 2, 0.9)
    assert np.array_equal(library.weights, TABLES.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weights": np.ones((2, 99, 4))}, r"has shape \(2, 99, 4\)"),
        ({"weights": np.full((2, 400), np.nan)}, r"\[0\] holds NaN"),
        ({"weights": np.ones((0, 400))}, "empty library"),
        ({"weights": np.ones((2, 400)), "discount": 0.5}, "trained with discount 0.5"),
        ({"weights": np.ones((2, 400)), "frequencies": [[1]], "phases": [1]}, "another basis"),
        ({"weights": np.array([{}])}, "cannot read"),
    ],
)
def test_bad_libraries_name_their_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(rt.InputError, match=message):
        rt.check(CONFIGS / "lsm_maze.yaml", [f"source={tmp_path}/a.npz"])


def test_odd_csv_rows_and_rbf_weights_without_a_basis_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("1,2,3,4,5,6\n1,2,3\n")
    with pytest.raises(rt.InputError, match="line 2 has 3 cells"):
        import_library(tmp_path / "a.csv", Basis.table(3), 2, 0.9)
    (tmp_path / "a.csv").write_text("one,1,2,3,4,5,6\nTotal,1,2,3,4,5,6\n")
    with pytest.raises(rt.InputError, match="line 2 looks like a total"):
        import_library(tmp_path / "a.csv", Basis.table(3), 2, 0.9)
    np.save(tmp_path / "a.npy", np.ones((2, 400, 3)))
    with pytest.raises(rt.InputError, match="has no basis"):
        rt.check(CONFIGS / "lsm_mountain_car.yaml", [f"source={tmp_path}/a.npy"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("source=[]", "source: .*at least 1 item"),
        ("methods=[lms]", "did you mean 'lsm'"),
        ("source.env_kwargs={size: 12, density: 0}", "do not fit the first target's basis"),
        ("source.env_kwargs={slip: 2}", "slip: Input should be less"),
        ("source.vary={goal: [[1, 0]]}", "an obstacle"),
        ("source.vary={slip: {low: 1, high: 0}}", "low should not exceed high"),
        ("source=pong", "has states"),
        ("seeds=100000", "too many"),
    ],
)
def test_bad_match_settings_name_their_cause(override, message):
    with pytest.raises(rt.InputError, match=message):
        rt.check(CONFIGS / "lsm_maze.yaml", [override])


def test_targets_learn_on_a_saved_basis_and_two_bases_do_not_mix(tmp_path):
    for name in "ab":
        basis = {"frequencies": np.full((2, 7), ord(name)), "phases": np.zeros(7)}
        np.savez(tmp_path / name, weights=np.ones((2, 7, 3)), **basis)
    config = CONFIGS / "lsm_mountain_car.yaml"
    assert rt.check(config, [f"source={tmp_path}/a.npz"]).basis.features == 7
    with pytest.raises(rt.InputError, match="another basis than the library before it"):
        rt.check(config, [f"source=[{tmp_path}/a.npz, {tmp_path}/b.npz]"])


def test_joining_drops_repeats_and_keeps_namesakes():
    first = Library(TABLES[:2], np.array(["a", "b"]), Basis.table(2))
    second = Library(TABLES[[0, 2]], np.array(["a", "b"]), Basis.table(2))
    assert sorted(Library.joined([first, second]).names) == ["a", "b", "b'"]


def test_joining_refuses_nan():
    broken = Library(np.full((1, 2, 2), np.nan), np.array(["a"]), Basis.table(2))
    with pytest.raises(rt.InputError, match="source a holds NaN"):
        Library.joined([broken])
