import codecs

import pytest
from conftest import CONFIGS, cli

import raytransfer as rt
from raytransfer.config_files import load_config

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
        (["target=ALE/Breakout-v5"], "has 6 actions, and ALE/Breakout-v5 has 4"),
        (["target=toys:Catch-v0"], "sees 4 frames"),
        (["target.variants=[{rotat: 90}]"], "did you mean 'rotate'"),
        (["target.variants=[{zoom: 0}]"], "variant zoom"),
        (["target.variants=[{zoom: 2, rotate: 1}]"], "list entry of its own"),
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


def test_list_names_every_part():
    assert {"pong", "rotate", "zoom", "flip", "warp"} <= set(cli("list").stdout.split())
