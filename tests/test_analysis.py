import numpy as np
import pandas as pd
import pytest
from scipy import stats

import raytransfer as rt
from raytransfer.analysis import aggregates
from raytransfer.analysis.comparison import compare_points
from raytransfer.analysis.findings import score_table, verdict
from raytransfer.analysis.metrics import Curve, transfer_metrics
from raytransfer.analysis.overview_figures import _targets
from raytransfer.analysis.statistics import Estimate, gain_ratio
from raytransfer.analysis.verdict import Baselines
from raytransfer.runs.claims import claim


def test_transfer_metrics_of_a_worked_example():
    own = Curve(np.array([0, 10, 20]), np.array([4, 10, 10]), 4, 10)
    plain = Curve(np.array([0, 20, 40]), np.array([0, 4, 8]), 0, 8)
    # Areas by trapezoids, to step 40: 70 + 100 + 200, and 40 + 120, out of 400.
    expected = {"jumpstart": 4, "asymptotic_gain": 2, "area": 0.925, "area_without": 0.4}
    expected |= {"area_gain": 0.525, "threshold": 9, "steps_to_threshold": 10}
    expected |= {"steps_with_source": 110, "steps_without": np.nan}
    assert transfer_metrics(own, plain, 100) == pytest.approx(expected, nan_ok=True)
    assert transfer_metrics(own, plain, 100, threshold=4)["steps_without"] == 20


def test_the_gain_ratio_needs_an_unchanged_agent_that_beats_random_play():
    random = [9, 10, 11]
    assert gain_ratio([39, 40, 41], [19, 20, 21], random).mean == 3
    assert gain_ratio([19, 20, 22], [19, 20, 22], random) == pytest.approx((1, 1, 1))
    assert gain_ratio([39, 40, 41], [9, 12, 15], random) is None
    assert Baselines(random).results([39, 40, 41])["gain_ratio"] is None


def test_the_interval_of_the_gain_ratio_covers_the_truth_when_starts_matter():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        own, unchanged = rng.normal([[25], [15]], 0.5, (2, 8)) + rng.normal(0, 3, 8)
        _, low, high = gain_ratio(own, unchanged, rng.normal(-5, 1, 8))
        covered.append(low < 1.5 < high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_the_gain_ratio_reaches_the_verdict_and_a_sweeps_table():
    returns = {"score": [39, 40, 41], "no_transfer_score": [19, 20, 21], "random_score": [10] * 3}
    summary = {"experiment": "transfer", "finished": True, "target_steps": 9, "action_map": None}
    for name, values in (returns | {"source_score": [70] * 3}).items():
        summary |= {name: np.mean(values), f"{name}_returns": values}
    summary |= Baselines.from_summary(summary).results(returns["score"])
    assert verdict(summary)[1].startswith("Its gain over random play is 3.00 [2.")
    trials = [summary | {"label": "a"}, summary | {"label": "a", "gain": 22, "gain_ratio": 4}]
    points = compare_points([*trials, summary | {"label": "b", "gain_ratio": None}])
    table = score_table({"points": points})
    assert [text[:5] for text in table["Gain over the unchanged agent"]] == ["+21.0", "+20.0"]
    assert [text[:4] for text in table["Gain ratio"]] == ["3.50", ""]


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    strata = [np.array([-100, 1, 2, 3]), np.array([4, 5, 6, 100])]
    assert aggregates.interquartile_mean(strata).mean == 3.5


def test_seeds_are_resampled_within_tasks_and_lone_runs_across_them():
    constant = aggregates.interquartile_mean([np.full(3, level) for level in range(8)])
    assert constant == (3.5, 3.5, 3.5)
    lone = aggregates.interquartile_mean([np.array([level]) for level in range(8)])
    assert lone.low < 2.5 < 4.5 < lone.high


def test_a_task_with_one_seed_leaves_the_others_stratified():
    strata = [np.full(3, level) for level in range(8)]
    assert aggregates.interquartile_mean([*strata, np.array([3.5])]) == (3.5, 3.5, 3.5)


def test_intervals_cover_the_true_interquartile_mean():
    rng = np.random.default_rng(0)
    draws = (rng.normal(size=(4, 10)) + np.arange(4)[:, None] for _ in range(100))
    covered = [
        low < 1.5 < high for _, low, high in map(aggregates.interquartile_mean, map(list, draws))
    ]
    assert 0.87 <= np.mean(covered) <= 0.99


def test_the_probability_of_improvement_is_mann_and_whitneys():
    # Of the first task's 6 pairs, 4 are won and 1 is tied. The second task's are all lost.
    own, other = [np.array([1, 3, 5]), np.array([0, 0])], [np.array([1, 2]), np.array([7, 8])]
    assert stats.mannwhitneyu(own[0], other[0]).statistic == 4.5
    assert aggregates.probability_of_improvement(own, other).mean == pytest.approx(0.375)


def test_a_profile_is_the_share_of_runs_at_each_level():
    strata = [np.array([0, 1]), np.array([1, 2])]
    shares, low, high = aggregates.performance_profile(strata, np.array([0, 1, 2, 3]))
    assert shares.tolist() == [1, 0.75, 0.25, 0]
    assert (low[1], high[1]) == (0.5, 1)


def test_a_transfer_is_measured_against_a_run_from_scratch_on_its_target(tmp_path):
    source = rt.load_run("pong")
    config = {
        "experiment": "transfer",
        "seed": 0,
        "source": "pong",
        "target": source.config["source"],
    }
    results = {"finished": True, "stages": [], "target_steps": 5000, "env_steps": 1000}
    for name, returns in {
        "score": [19, 21],
        "random_score": [-20, -20],
        "source_score": [20, 20],
    }.items():
        results |= {name: np.mean(returns), f"{name}_returns": returns, f"{name}_interval": returns}
    with claim(tmp_path / "=$x^$", config) as folder:
        folder.update_summary(results | Baselines.from_summary(results).results([19, 21]))
    (row,) = rt.compare([folder.path, source])["transfer_metrics"].to_dict("records")
    history = source.metrics("dqn")
    assert (row["jumpstart"], row["threshold"]) == (40, 16)
    assert (row["steps_to_threshold"], row["steps_with_source"]) == (5000, 6000)
    assert row["steps_without"] == history["env_steps"][history["running_return"] >= 16].min()
    page = rt.report([folder.path, source], tmp_path / "report")
    assert pd.read_csv(page.with_name("transfer_metrics.csv"))["method"][0] == "'=$x^$"
    assert page.with_name("learning.pdf").read_bytes().startswith(b"%PDF")
    assert page.with_name("learning.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(19.84, 19.4, 20.06), "+19.8 [+19.4, +20.1]"),
        (Estimate(0.704, 0.641, 0.768), "+0.70 [+0.64, +0.77]"),
        (Estimate(0.0153, -0.002, 0.0326), "+0.015 [-0.002, +0.033]"),
        (Estimate(0.0, None, None), "+0.0"),
    ],
)
def test_small_returns_keep_their_digits(estimate, text):
    assert str(estimate) == text


def test_every_target_has_its_baseline_when_runs_meet_different_ones():
    rows = [("a", "lake", 1, 0.0), ("b", "lake", 1, 0.1), ("b", "bird", 0.8, 0.7)]
    results = pd.DataFrame(rows, columns=["method", "task", "value", "baseline"])
    dots = _targets(results).axes[0].collections[-1]
    assert dots.get_label() == "no transfer"
    assert dots.get_offsets()[:, 0].tolist() == [0.0, 0.7]
