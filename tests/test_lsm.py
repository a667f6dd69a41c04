import numpy as np
import pytest
from scipy import linalg
from sklearn.base import clone

from raytransfer import LatentStructureMatcher
from raytransfer.matching.bound import advice_bound, converged_values


def papers_distances(sources, targets, dimensions, mu):
    """Appendix A and Algorithm 1, step by step on dense matrices."""

    def coefficients(rows):
        _, values, right = np.linalg.svd(rows.T, full_matrices=False)
        kept = right[values > 1].T
        return kept @ np.diag(1 - values[values > 1] ** -2.0) @ kept.T

    count = len(sources)
    rebuild = linalg.block_diag(coefficients(sources), coefficients(targets))
    units = [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (sources, targets)]
    proximity = np.zeros_like(rebuild)
    proximity[:count, count:] = (1 + units[0] @ units[1].T) / 2
    proximity += proximity.T
    error, laplacian = np.eye(len(rebuild)) - rebuild, np.diag(proximity.sum(axis=1)) - proximity
    vectors = linalg.eigh((1 - mu) * error.T @ error + 2 * mu * laplacian)[1][:, 1 : dimensions + 1]
    return np.linalg.norm(vectors[count:, None] - vectors[:count], axis=2)


def library(kind, rng, count=320):
    return {
        "normal": rng.normal(size=(count, 40)),
        "positive": rng.random((count, 40)),
        "rank three": rng.normal(size=(count, 3)) @ rng.normal(size=(3, 40)),
        "faint": rng.normal(size=(count, 20)) / 100,
        "clustered": 5 * rng.normal(size=(5, 40))[np.arange(count) % 5] + rng.random((count, 40)),
        "wide": rng.normal(size=(60, 200)),
    }[kind]


@pytest.mark.parametrize("solver", ["dense", "structured"])
@pytest.mark.parametrize(("dimensions", "mu"), [(2, 0.8), (5, 0.3)])
@pytest.mark.parametrize("kind", ["normal", "positive", "rank three", "faint", "clustered", "wide"])
def test_distances_equal_the_dense_eigensolvers(kind, dimensions, mu, solver):
    rng = np.random.default_rng(0)
    sources = library(kind, rng)
    targets = sources[:3] + rng.normal(size=sources[:3].shape) * sources.std() / 2
    matcher = LatentStructureMatcher(dimensions, mu, solver).fit(sources)
    alone = np.vstack([papers_distances(sources, t[None], dimensions, mu) for t in targets])
    np.testing.assert_allclose(matcher.distances(targets), alone, atol=1e-6)
    jointly = papers_distances(sources, targets, dimensions, mu)
    np.testing.assert_allclose(matcher.distances(targets, jointly=True), jointly, atol=1e-6)
    points = matcher.embed(targets)
    spans = np.linalg.norm(points.targets[:, None] - points.sources, axis=2)
    np.testing.assert_allclose(spans, jointly, atol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 12, 400])
@pytest.mark.parametrize("kind", ["duplicates", "all equal", "ties", "zeros"])
def test_awkward_libraries_give_one_result_in_any_order(kind, count):
    rng = np.random.default_rng(1)
    sources = {
        "duplicates": rng.normal(size=(count // 3 + 1, 12))[np.arange(count) // 3],
        "all equal": np.ones((count, 12)),
        "ties": 3 * np.eye(12)[np.arange(count) % 12],
        "zeros": rng.normal(size=(count, 12)) * (np.arange(count) % 2)[:, None],
    }[kind]
    targets = np.array([np.zeros(12), np.ones(12), rng.normal(size=12)])
    order = rng.permutation(count)
    first, second = (LatentStructureMatcher().fit(rows) for rows in (sources, sources[order]))
    distances = first.distances(targets)
    assert np.isfinite(distances).all()
    assert not distances[0].any()
    assert np.array_equal(distances[:, order], second.distances(targets))
    assert np.array_equal(sources[first.predict(targets)], sources[order][second.predict(targets)])


def test_sources_that_the_target_cannot_tell_apart_are_equally_far():
    distances = LatentStructureMatcher().fit(3 * np.eye(6)).distances(np.ones((1, 6)))
    assert np.ptp(distances) < 1e-9


def test_it_clones_like_any_estimator():
    assert clone(LatentStructureMatcher(3, 0.5)).get_params()["mu"] == 0.5


@pytest.mark.parametrize(
    ("sources", "targets", "settings", "message"),
    [
        (np.ones((3, 4)), np.ones((1, 5)), {}, "5 features.*expecting 4"),
        (np.full((3, 4), np.nan), np.ones((1, 4)), {}, "NaN"),
        (np.ones((3, 4)), np.full((1, 4), np.nan), {}, "NaN"),
        (np.ones((0, 4)), np.ones((1, 4)), {}, "empty"),
        ([], np.ones((1, 4)), {}, "empty"),
        (np.ones((3, 4)), np.ones((1, 4)), {"mu": 2}, "mu must"),
        (np.ones((3, 4)), np.ones((1, 4)), {"n_components": 0}, "n_components must"),
    ],
)
def test_bad_input_names_its_cause(sources, targets, settings, message):
    with pytest.raises(ValueError, match=message):
        LatentStructureMatcher(**settings).fit(sources).distances(targets)


def test_random_exploration_values_solve_the_linear_system():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(4), (4, 3)), rng.normal(size=(4, 3))
    states = np.linalg.solve(np.eye(4) - 0.9 * transitions.mean(axis=1), rewards.mean(axis=1))
    expected = rewards + 0.9 * transitions @ states
    np.testing.assert_allclose(converged_values(transitions, rewards, 0.9, 1), expected)


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_at_its_largest_holds_on_random_mdps(seed):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.full(5, 0.3), (5, 3)), rng.normal(size=(5, 3))
    explore_prob = rng.uniform(0.05, 0.5)
    near = converged_values(transitions, rewards, 0.8, explore_prob) + rng.normal(size=(5, 3))
    bound = advice_bound(transitions, rewards, near, 0.8, explore_prob)
    assert bound.loss.max() <= bound.uniform


def test_the_bound_fails_when_a_small_error_flips_the_advice():
    # One state. Action 0 pays 1 and action 1 nothing; both stay. Random exploration earns 3/4 a
    # step, worth 7.5, and advice to take action 1 earns 1/2, worth 5.
    transitions, rewards = np.ones((1, 2, 1)), np.array([[1.0, 0.0]])
    bound = advice_bound(transitions, rewards, np.array([[7.24, 7.26]]), 0.9, 0.5)
    np.testing.assert_allclose(bound.loss, 0.9 * (7.5 - 5))
    assert bound.uniform == pytest.approx(0.9 / 0.55 * 0.5 * 0.51)
    assert bound.loss.min() > 5 * bound.uniform
