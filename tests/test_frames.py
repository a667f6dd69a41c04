"""The frame method, on disguises that SciPy makes and whose answers are known."""

import json
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from conftest import make_task
from scipy import ndimage

from raytransfer import InputError
from raytransfer.agents.agent import Agent
from raytransfer.agents.modules import to_arrays
from raytransfer.analysis.verdict import RESEMBLES_FROM
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.frames.activity import activity_maps
from raytransfer.correspondence.frames.affine import starting_at
from raytransfer.correspondence.frames.alignment import IDENTITY, align
from raytransfer.correspondence.frames.appearance import Appearance
from raytransfer.correspondence.frames.completion import Completion
from raytransfer.correspondence.frames.geometry import describe_warp
from raytransfer.correspondence.frames.method import FrameMethod
from raytransfer.correspondence.frames.settings import FrameSettings
from raytransfer.correspondence.gan.method import GANMethod
from raytransfer.correspondence.learner import Worker
from raytransfer.correspondence.method import Start
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.tasks.rollouts import collect

SETTINGS = FrameSettings()


def method(loss=None, **keys):
    return FrameMethod(CorrespondenceConfig(**keys), loss or LossConfig())


def facing(pong, target):
    return pong.facing(target, pong.agent.action_space)


def looks_at(rows, columns):
    """A turn, a lens and a shift."""
    points = (columns - 41.5 + 1j * (rows - 41.5)) * 1.2 * np.exp(2j)
    points = points * (1 + 0.1 * abs(points / 42) ** 2) + 2
    return np.array([points.imag, points.real]) + 41.5


@pytest.fixture(scope="module")
def problem(pong, pong_memory):
    """The target is also a negative with gamma, with a wandering block and noise."""
    rng, places = np.random.default_rng(0), looks_at(*np.mgrid[:84, :84])
    frames = np.stack([ndimage.map_coordinates(f, places, float, 1) for f in pong_memory.frames])
    frames = 240 - 220 * (frames / 255) ** 0.7
    for frame, (top, left) in zip(frames, rng.integers(78, size=(len(frames), 2)), strict=True):
        frame[top : top + 6, left : left + 6] = 10
    frames = (frames + rng.normal(0, 5, frames.shape)).clip(0, 255).astype(np.uint8)
    return facing(pong, replace(pong_memory, frames=frames))


@pytest.fixture(scope="module")
def start(problem):
    torch.manual_seed(0)
    return method().align(problem)[0]


def test_the_warp_is_found_within_a_third_of_a_pixel(start):
    found = (start.pair.to_target.grid.numpy()[..., ::-1] + 1) * 42 - 0.5
    true = np.moveaxis(looks_at(*np.mgrid[:84, :84]), 0, -1)
    in_play = (np.abs(true - [45, 42]) < 32).all(axis=-1)
    assert np.abs(found - true)[in_play].max() < 1 / 3
    assert start.resemblance > 0.7
    assert not start.looks_unchanged


def test_the_diagnosis_names_each_change(start, problem):
    changes = method().diagnose(start.pair, problem).changes
    # Two radians; and the source's centre is 2 / 1.2 pixels away, turned likewise.
    assert changes[0] in ("turned 114° anticlockwise", "turned 115° anticlockwise")
    assert float(changes[1].removeprefix("zoom ")) == pytest.approx(1 / 1.2, abs=0.015)
    named = {"lens distortion", "inverted", "noise of about 5 grey levels"}
    assert named | {"moving things that the source lacks"} <= set(changes)
    assert not {"tilted", "warped", "another background"} & set(changes)


class OnlyActs(Agent):
    differentiable = False

    def forward(self, states):
        raise AssertionError("its outputs are of no use to a loss")

    def __deepcopy__(self, memo):
        raise AssertionError("a user's function may hold anything")


def test_training_removes_the_block_and_the_noise(pong_memory, problem, start):
    rows = np.arange(0, len(pong_memory), 30)
    clean, seen = (gather(memory, rows).states for memory in (pong_memory, problem.random.target))

    def error(pair):
        return (pair.eval().adapted(problem.agent)(seen) - problem.agent(clean)).abs().mean()

    learner = method(updates=200).learner(deepcopy(start), problem, 0, Worker())
    *_, last = learner.learn()
    assert {"adversarial", "cycle", "q", "model"} <= last.keys()
    assert error(learner.pair) < 0.25 * error(start.pair)

    maps = {"start": start.pair, "trained": learner.pair}
    acting = replace(problem, agent=OnlyActs((4, 84, 84), problem.agent.action_space))
    for each in (problem, acting):
        assert list(method().finalists(maps, start, each)) == ["trained"]


@pytest.mark.parametrize("generator", ["layered", "warp"])
def test_an_agent_without_gradients_trains_without_the_q_loss(problem, start, generator):
    problem = replace(problem, agent=OnlyActs((4, 84, 84), problem.agent.action_space))
    frames = method(generator=generator, updates=1, align=False)
    start = deepcopy(start) if generator == "layered" else frames.align(problem)[0]
    (row,) = frames.learner(start, problem, 0, Worker()).learn()
    assert row.keys() == {"update", "adversarial", "cycle", "model", "total", "discriminator"}


def test_the_scale_of_a_term_is_a_setting_and_the_total_is_the_weighted_sum(problem, start):
    def first_row(**settings):
        frames = method(LossConfig(cycle=2, q=3, model=5), updates=1, settings=settings)
        return next(frames.learner(deepcopy(start), problem, 0, Worker()).learn())

    usual, plain = first_row(), first_row(denoising={"cycle_scale": 1, "q_scale": 3})
    assert usual["cycle"] == pytest.approx(30 * plain["cycle"])
    assert usual["q"] == pytest.approx(10 * plain["q"])
    weighted = usual["adversarial"] + 2 * usual["cycle"] + 3 * usual["q"] + 5 * usual["model"]
    assert usual["total"] == pytest.approx(weighted)


@pytest.mark.parametrize("kind", [FrameMethod, GANMethod])
def test_saved_settings_can_be_given_back(kind):
    saved = json.loads(json.dumps(asdict(kind.settings_type())))
    given = kind(CorrespondenceConfig(settings=saved), LossConfig())
    assert given.settings == kind.settings_type()


@pytest.mark.parametrize(
    "settings",
    [
        {"fitting": {"tiles_a_side": 0}},
        {"alignment": {"levels": []}},
        {"alignment": {"levels": [{"side": 14, "steps": 0, "rate": 0.1, "survivors": 1}]}},
        {"training": {"betas": [0.5, 1]}},
    ],
)
def test_a_setting_out_of_range_is_refused(settings):
    with pytest.raises(InputError, match=f"correspondence.settings.{next(iter(settings))}"):
        method(settings=settings)


def test_a_generator_that_the_method_cannot_fit_is_refused():
    with pytest.raises(InputError, match="layered or warp generator, not resnet"):
        method(generator="resnet").check(can_play=True, chooses_source=False)


@pytest.mark.slow
def test_another_game_does_not_resemble_the_source(pong):
    other = collect(make_task("ALE/Freeway-v5"), None, 1000, seed=0).without_flashes()
    random = RandomPlay(pong.random_memory, other, *2 * [pong.agent.action_space])
    assert method().rough_fit(random).resemblance < RESEMBLES_FROM


@pytest.mark.slow
@pytest.mark.parametrize(
    ("disguise", "changes"),
    [
        (lambda frames: frames, []),
        (lambda frames: np.roll(frames, 2, axis=1), ["moved 2 pixels down"]),
        (lambda frames: frames + 12, ["brighter by 12 grey levels"]),
    ],
)
def test_only_an_unchanged_target_looks_unchanged(pong, pong_memory, disguise, changes):
    torch.manual_seed(0)
    problem = facing(pong, replace(pong_memory, frames=disguise(pong_memory.frames)))
    start = method().align(problem)[0]
    assert method().diagnose(start.pair, problem).changes == changes
    assert start.looks_unchanged == (not changes)


@pytest.mark.slow
def test_mixed_colours_are_named_and_one_seed_gives_one_map(pong):
    source, target = (collect(make_task("toys:Catch-v0"), None, 600, seed) for seed in (0, 1))
    mix = np.array([[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]])
    mixed = np.einsum("oc,nchw->nohw", mix, target.frames.reshape(-1, 3, 32, 32))
    target = replace(target, frames=mixed.round().astype(np.uint8).reshape(-1, 32, 32))
    problem = facing(replace(pong, agent_memory=source, random_memory=source), target)
    starts = []
    for _ in range(2):
        torch.manual_seed(0)
        starts.append(method().align(problem)[0])
    assert method().diagnose(starts[0].pair, problem).changes == ["colours mixed"]
    np.testing.assert_equal(*(to_arrays(start.pair) for start in starts))


def turned(degrees):
    return lambda image: ndimage.rotate(image, degrees, reshape=False, order=1, cval=np.nan)


def moved(right, down):
    return lambda image: ndimage.shift(image, (down, right), order=1, cval=np.nan)


def showing(source_point):
    """Each pixel shows `source_point` of its own place, as x + iy from the centre."""

    def resample(image):
        centre = complex(*(np.array(image.shape[::-1]) - 1) / 2)
        rows, columns = np.indices(image.shape)
        points = source_point(columns + 1j * rows - centre) + centre
        return ndimage.map_coordinates(image, [points.imag, points.real], order=1, cval=np.nan)

    return resample


@pytest.mark.parametrize(
    ("steps", "phrases"),
    [
        ([], []),
        ([turned(0.3), moved(0.4, 0)], []),
        ([turned(143)], ["turned 143° anticlockwise"]),
        ([turned(311), showing(lambda p: p / 0.68)], ["turned 49° clockwise", "zoom 0.68"]),
        ([turned(180)], ["turned 180°"]),
        ([np.fliplr], ["mirrored horizontally"]),
        ([np.fliplr, turned(180)], ["mirrored vertically"]),
        ([np.fliplr, turned(20)], ["mirrored horizontally", "turned 20° anticlockwise"]),
        ([turned(30), moved(6, -4)], ["turned 30° anticlockwise", "moved 6 pixels right and 4 up"]),
        ([moved(-1.2, 0)], ["moved 1 pixel left"]),
        ([np.rot90], ["frames are 80x60, not 60x80", "turned 90° anticlockwise"]),
        ([lambda image: ndimage.zoom(image, 2, order=1)], ["frames are 120x160, not 60x80"]),
        ([lambda image: image[10:-10, 10:-10]], ["frames are 40x60, not 60x80"]),
        (
            [showing(lambda p: p.real / 0.8 + 1j * p.imag)],
            ["stretched, with zoom 1.00 one way and 0.80 the other"],
        ),
        ([showing(lambda p: p * (1 + 0.15 * abs(p / 40) ** 2))], ["lens distortion"]),
        ([showing(lambda p: p / (1 + 0.2 * p.imag / 30))], ["tilted"]),
        ([showing(lambda p: p + 1.5 * np.cos(p.imag / 3))], ["warped"]),
    ],
)
def test_a_warp_is_put_in_words(steps, phrases):
    """The steps are applied to images of the source's own coordinates."""
    rows, columns = np.indices((60, 80))
    images = [(2 * columns + 1) / 80 - 1, (2 * rows + 1) / 60 - 1]
    for step in steps:
        images = [step(image) for image in images]
    grid = torch.tensor(np.stack(images, axis=-1)).nan_to_num(3)
    assert describe_warp(grid, (60, 80), SETTINGS.diagnosis) == phrases


def test_a_paddle_seen_nowhere_else_is_put_in_the_hidden_part():
    images = torch.zeros(200, 1, 28, 28)
    images[torch.arange(200), 0, torch.arange(200) % 10, 3] = 100
    completion, hidden = Completion(1, (28, 28)), torch.zeros(28, 28, dtype=torch.bool)
    hidden[9:] = True
    completion.fit(images, hidden, penalty=1)
    torch.testing.assert_close(completion(images * ~hidden), images, atol=2, rtol=0)


def test_swapped_colours_are_fitted():
    images = 50 * torch.randn(100, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    appearance, swapped = Appearance(3, (6, 6)), images[:, [2, 0, 1]]
    backgrounds = [torch.zeros(3, 6, 6)] * 2
    appearance.fit(images, swapped, torch.ones_like(images), backgrounds, SETTINGS.appearance)
    torch.testing.assert_close(appearance(images), swapped, atol=1, rtol=0)


def aligned(source, target):
    return align(*activity_maps(source, target, SETTINGS.activity), SETTINGS.alignment)[0]


def affine_disguise(memory, degrees, zoom, mirror, side):
    """The memory as SciPy warps it, and the map from a source (x, y) to the target's."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    forward = zoom * np.array([[cos, -sin], [sin, cos]]) * [mirror, 1]
    back = np.linalg.inv(forward)[::-1, ::-1]
    offset = 41.5 - back @ np.full(2, (side - 1) / 2)
    frames = [
        ndimage.affine_transform(frame, back, offset, (side, side), order=1)
        for frame in memory.frames
    ]
    return replace(memory, frames=np.stack(frames)), forward


@pytest.mark.parametrize(
    ("degrees", "zoom", "mirror", "side"),
    [
        (203, 0.55, -1, 84),
        (311, 1, 1, 120),
        pytest.param(90, 1, 1, 84, marks=pytest.mark.slow),
        pytest.param(45, 0.7, 1, 84, marks=pytest.mark.slow),
        pytest.param(0, 1.15, -1, 84, marks=pytest.mark.slow),
    ],
)
def test_alignment_finds_the_warp_within_half_a_pixel(
    pong, pong_memory, degrees, zoom, mirror, side
):
    target, forward = affine_disguise(pong_memory, degrees, zoom, mirror, side)
    found = aligned(pong.random_memory, target)
    corners = np.array([[-33, 33, -33, 33], [-28, -28, 35, 35]])
    mapped = found.theta.numpy() @ np.r_[corners / 42, np.ones((1, 4))] * side / 2
    assert np.abs(mapped - forward @ corners).max() < 0.5
    assert found.contrast == pytest.approx(1, abs=0.1)


def test_alignment_finds_an_inverted_contrast(pong, pong_memory):
    faded = replace(pong_memory, frames=200 - pong_memory.frames // 2)
    found = aligned(pong.random_memory, faded)
    assert found.contrast == pytest.approx(-2, abs=0.2)
    pair = starting_at(found, pong.random_memory, faded)
    inverted, contrast = method(generator="warp").diagnose(pair, facing(pong, faded)).changes
    assert inverted == "inverted"
    assert float(contrast.removeprefix("contrast ")) == pytest.approx(0.5, abs=0.05)


def test_a_still_target_is_refused(pong, pong_memory):
    with pytest.raises(InputError, match="nothing moves in the target"):
        aligned(pong.random_memory, replace(pong_memory, frames=0 * pong_memory.frames))


def trained_warp(pong, target, alignment, updates):
    torch.manual_seed(0)
    start = Start(starting_at(alignment, pong.random_memory, target))
    warp = method(generator="warp", updates=updates)
    list(warp.learner(start, facing(pong, target), 0, Worker()).learn())
    return start.pair


@pytest.mark.slow
def test_the_loss_mends_a_poor_start(pong, pong_memory):
    states = gather(pong_memory, np.arange(0, len(pong_memory), 30)).states
    faint = replace(IDENTITY, contrast=0.5)
    before, after = (
        (pair.adapted(pong.agent)(states) - pong.agent(states)).abs().mean()
        for pair in (trained_warp(pong, pong_memory, faint, updates) for updates in (0, 200))
    )
    assert after < 0.6 * before


def test_one_seed_gives_one_correspondence_and_leaves_the_source_alone(pong, pong_memory):
    weights = to_arrays(pong.agent)
    first, second = (to_arrays(trained_warp(pong, pong_memory, IDENTITY, 3)) for _ in range(2))
    np.testing.assert_equal(first, second)
    np.testing.assert_equal(to_arrays(pong.agent), weights)
