import codecs
import itertools

import numpy as np
import pytest
from conftest import CONFIGS, cli, free_port
from scipy import stats

import raytransfer as rt
from raytransfer.config.files import load_config

ROTATED = CONFIGS / "pong_rotated.yaml"
TEXT = "experiment: source\nenv: CartPole-v1\ndqn: {learning_rate: 1e-4, steps: 2e4}\n"


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_pass_the_check(path):
    assert "trial" in rt.check(path).describe()[0]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n\r\n").encode(),
        TEXT.encode("utf-16"),
    ],
)
def test_files_as_editors_save_them(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content)
    config = load_config(tmp_path / "c.yaml")
    assert (config.source.env, config.dqn.learning_rate) == ("CartPole-v1", 0.0001)
    assert config.dqn.steps == 20_000


def test_overrides_take_dotted_keys_and_yaml_values():
    config = load_config(ROTATED, ["loss.cycle=10", "target.variants=[{zoom: 0.5}]"])
    assert (config.loss.cycle, config.loss.q) == (10, 1)
    assert config.target.variants == [{"zoom": 0.5}]


def test_defaults_suit_the_task_and_give_way_to_the_user():
    def dqn(env):
        return rt.check({"experiment": "source", "env": env, "dqn": {"n_step": 2}}).config.dqn

    atari, vector = dqn("ALE/Pong-v5"), dqn("CartPole-v1")
    assert (atari.clip_rewards, atari.augmentation, atari.n_step) == (True, 1, 2)
    assert (vector.clip_rewards, vector.augmentation, vector.n_step) == (False, 0, 2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss.cylce=1"], "unknown key 'loss.cylce'; did you mean 'cycle'"),
        (["source={env: CartPole-v1, variant: []}"], "did you mean 'variants'"),
        (["loss.q=-1"], "loss.q: should be greater than or equal to 0"),
        (["loss.q=.nan"], "loss.q: should be a finite number"),
        (["loss=3"], "loss: should hold"),
        (["loss"], "not KEY=VALUE"),
        (["experiment=tranfser"], "did you mean 'transfer'"),
        (["source=ping"], "did you mean 'pong'"),
        (["source=tests"], "not a run folder"),
        (["target=ALE/Pnog-v5"], "cannot make environment"),
        (["target=nowhere:Thing-v0"], "No module named 'nowhere'"),
        (["target=Pendulum-v1"], "DQN needs Discrete"),
        (["target=CartPole-v1"], "the target gives vectors"),
        (["target={variants: []}"], "should have an env, or transitions alone"),
        (["source=[]"], "at least 1 item"),
        (["source=[pong, pong]"], "the same source twice"),
        (["source=[pong, {env: CartPole-v1, qq: a}]"], "unknown key 'source.1.qq'"),
        (["source=[pong]", "correspondence.generator=warp"], "need the layered generator"),
        (["source=[pong]", "experiment=finetune"], "takes one source"),
        (["target.env_kwargs={mode: 99}"], "cannot make environment"),
        (
            ["target=ALE/Breakout-v5", "correspondence.generator=warp"],
            "has 6 actions, and ALE/Breakout-v5 has 4",
        ),
        (["target=toys:Catch-v0"], "sees 4 frames"),
        (["target.variants=[{rotat: 90}]"], "did you mean 'rotate'"),
        (["target.variants=[{zoom: 0}]"], "variant zoom"),
        (["target.variants=[{zoom: 2, rotate: 1}]"], "list entry of its own"),
        (["correspondence.generator=resnt"], "did you mean 'resnet'"),
        (
            ["correspondence.size=paper"],
            "unknown paper-size generator 'layered'; choose from resnet",
        ),
        (["correspondence={generator: rotation, align: true}"], "from the loss alone"),
        (["correspondence.device=cuda", "correspondence.workers=2"], "needs 2 GPUs"),
        (["experiment=finetune", "dqn.steps=5"], "put those for fine-tuning under finetune"),
        (["sweeep={}"], "did you mean 'sweep'"),
        (["sweep.loss.cylce=[1]"], "unknown key 'loss.cylce'; did you mean 'cycle'"),
        (["sweep.loss.q=[1, -1]"], "loss.q: should be greater than or equal to 0"),
        (["sweep.loss.q=[]"], "at least 1 item"),
        (["sweep.loss.q={low: 0, high: 1, log: true}"], "above 0 on a log scale"),
        (["sweep.target.env=[ALE/Pong-v5, ALE/Pnog-v5]"], "cannot make environment"),
        (["sweep.target.variants.3.rotate=[1]"], "variants has no 3"),
        (["sweep.loss.q=[0, 1]", "seeds=1000000000"], "2,000,000,000 trials; the most is 10,000"),
        (["sweep.loss.q=[0, 1]", "tune.samples=3"], "needs a {low, high} range"),
        (["sweep.loss.q=[0, 1]", "tune.asha=true"], "correspondence.play_every"),
        (["sweep.loss.q=[0, 1]", "cases={a: {loss.q: 2}}"], "in both sweep and case 'a'"),
        (["source={env: ALE/Pong-v5}", "dqn={steps: 1e10, replay_steps: 1e10}"], "replay_steps"),
    ],
)
def test_bad_settings_name_their_cause(overrides, message):
    with pytest.raises(rt.InputError, match=message):
        rt.check(ROTATED, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "env: Acrobot-v1\n", "line 4: key 'env' is given twice"),
        ("experiment: [source\n", "line 2"),
        ("", "must hold"),
        ("experiment: transfer\nsource: pong\n", "missing key 'target'"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(rt.InputError, match=message):
        rt.check(tmp_path / "c.yaml")


def test_the_command_refuses_without_a_traceback_or_a_folder(tmp_path):
    result = cli("run", ROTATED, "correspondence.workers=1024", "--out", tmp_path / "run")
    assert result.returncode == 2
    assert result.stderr.startswith("error: 1024 workers are too many")
    assert not (tmp_path / "run").exists()


def test_an_address_where_nothing_listens_is_refused():
    result = cli("check", ROTATED, "--address", f"127.0.0.1:{free_port()}")
    assert result.stderr.startswith("error: no Ray cluster answers")


def points(*overrides):
    return rt.check(ROTATED, overrides).points


def test_the_grids_have_the_papers_18_points_with_its_baselines_labelled():
    plan = rt.check(CONFIGS / "pong_identity_grid.yaml")
    weights = [tuple(dict(trial.config.loss).values()) for trial in plan.trials]
    assert weights == list(itertools.product([0, 1, 10], [0, 1], [0, 1, 10]))
    named = {
        w: label.split("(")[1]
        for w, label in zip(weights, plan.labels, strict=True)
        if "(" in label
    }
    assert named == {(0, 0, 0): "GAN)", (1, 0, 0): "CycleGAN)", (10, 0, 0): "CycleGAN)"}


def test_seeds_cases_and_places_in_lists_are_crossed():
    overrides = ["seed=5", "seeds=2", "cases={a: {}, b: {loss.q: 3}}"]
    plan = rt.check(ROTATED, [*overrides, "sweep.target.variants.0.rotate=[10, 20]"])
    tried = [(t.config.seed, t.config.loss.q, *t.config.target.variants) for t in plan.trials]
    assert tried == list(itertools.product([5, 6], [1, 3], [{"rotate": 10}, {"rotate": 20}]))


def test_ranges_are_drawn_evenly_and_the_same_each_time():
    overrides = ["sweep.loss.q={low: 1e-4, high: 1, log: true}", "tune.samples=400"]
    drawn = [point["loss.q"] for point in points(*overrides)]
    assert stats.kstest(np.log10(drawn), stats.uniform(-4, 4).cdf).pvalue > 0.01
    assert drawn == [point["loss.q"] for point in points(*overrides)]
    whole = points("sweep.correspondence.updates={low: 1, high: 3}", "tune.samples=50")
    assert {point["correspondence.updates"] for point in whole} == {1, 2, 3}


def test_an_override_pins_a_swept_key():
    assert points("sweep={loss: {q: [0, 1], model: [2]}}", "loss.q=5") == [{"loss.model": 2}]


def test_each_trial_gets_the_defaults_of_its_own_generator():
    plan = rt.check(ROTATED, ["sweep.correspondence.generator=[warp, resnet]"])
    assert [trial.config.correspondence.align for trial in plan.trials] == [True, False]


def test_fine_tuning_keeps_the_sources_discount():
    assert rt.check(ROTATED, ["experiment=finetune"]).config.finetune.discount == 0.98


def test_list_names_every_part():
    assert {"pong", "rotate", "zoom", "flip", "warp", "resnet"} <= set(cli("list").stdout.split())
