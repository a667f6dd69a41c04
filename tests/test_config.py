import codecs
import itertools
import time

import numpy as np
import pytest
import yaml
from conftest import CONFIGS, cli, free_port
from scipy import stats

import raytransfer as rt
from raytransfer.config.files import load_config
from raytransfer.config.yaml_text import dump_yaml, parse_yaml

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
        (["target=CartPole-v1"], "the target gives vectors"),
        (["target={env: ''}"], "should have an env, or transitions alone"),
        (["source=[]"], "at least 1 item"),
        (["source=[pong, pong]"], "the same source twice"),
        (["source=[pong, {env: CartPole-v1, qq: a}]"], "unknown key 'source.1.qq'"),
        (["source=[pong]", "correspondence.generator=warp"], "need the layered generator"),
        (["source=[pong]", "experiment=finetune", "finetune.start=scratch"], "for one source"),
        (["target.env_kwargs={mode: 99}"], "cannot make environment"),
        (
            ["target=ALE/Breakout-v5", "correspondence.generator=warp"],
            "has 6 actions, and the target has 4",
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


SHORT = {"experiment": "source", "env": "A-v0", "dqn": {"steps": 3000}}
TURNED = {"env": "A-v0", "env_kwargs": {"wind": 1}, "variants": [{"rotate": 5}]}
PAIR = {"experiment": "transfer", "source": "pong", "target": TURNED}


def values(key, config, *overrides):
    """Of a dotted key in each trial, which the config as it is saved must give too."""
    loaded = load_config(config, overrides)
    found = [loaded]
    if hasattr(loaded, "trials"):
        found = [trial for _, trial in loaded.trials]
        assert [trial for _, trial in load_config(loaded.written).trials] == found
    for name in key.split("."):
        found = [getattr(each, name) for each in found]
    return found


@pytest.mark.parametrize(
    ("overrides", "envs"),
    [
        (["source.env=B-v0"], ["B-v0"]),
        (["source=B-v0"], ["B-v0"]),
        (["source={env: B-v0}"], ["B-v0"]),
        (["source.env=B-v0", "env=C-v0"], ["C-v0"]),
        (["sweep.source.env=[B-v0, C-v0]"], ["B-v0", "C-v0"]),
        (["sweep.env=[B-v0, C-v0]", "source.env=D-v0"], ["D-v0"]),
        (["sweep.source.env=[B-v0, C-v0]", "env=D-v0"], ["D-v0"]),
        (["cases={a: {source.env: B-v0}, b: {env: C-v0}, c: {}}"], ["B-v0", "C-v0", "A-v0"]),
    ],
)
def test_env_and_source_env_are_one_setting(overrides, envs):
    assert values("source.env", SHORT, *overrides) == envs


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"source": {"env": "B-v0"}}, "env is short for source.env, and they differ"),
        ({"sweep": {"env": ["B-v0"], "source.env": ["C-v0"]}}, "source.env is given twice"),
        ({"cases": {"a": {"dqn": {"n_step": 1}, "dqn.n_step": 2}}}, "n_step is given twice"),
        ({"cases": {"a": {"dqn": {"n_step": 1}}}, "sweep": {"dqn.n_step": [2]}}, "both sweep"),
        ({"cases": {"a": {"seed": 7}}, "seeds": 2}, "both seeds and case"),
        ({"tune": {"samples": 4}}, "tune has no effect"),
    ],
)
def test_a_setting_that_could_not_apply_is_refused(more, message):
    with pytest.raises(rt.InputError, match=message):
        load_config(SHORT | more)


@pytest.mark.parametrize(
    "override", ["cases={a: {dqn: {n_step: 1}}}", "sweep.dqn=[{n_step: 1}]", "dqn={n_step: 1}"]
)
def test_a_nested_section_changes_only_the_keys_that_it_names(override):
    (dqn,) = values("dqn", SHORT, override)
    assert (dqn.steps, dqn.n_step) == (3000, 1)


def test_a_task_with_its_own_env_replaces_the_task_and_others_amend_it():
    cases = {
        "a": {"target": {"env": "B-v0"}},
        "b": {"target": {"env_kwargs": {"gravity": 2}}},
        "c": {"target.env_kwargs": {}, "target.variants.0": {"zoom": 2}},
    }
    assert [each.model_dump() for each in values("target", PAIR | {"cases": cases})] == [
        {"env": "B-v0", "env_kwargs": {}, "variants": []},
        TURNED | {"env_kwargs": {"wind": 1, "gravity": 2}},
        {"env": "A-v0", "env_kwargs": {}, "variants": [{"zoom": 2}]},
    ]


def test_an_override_wins_over_cases_and_swept_sections():
    config = SHORT | {"cases": {"a": {"dqn.n_step": 1}, "b": {"dqn": {"n_step": 2}}}}
    assert values("dqn.n_step", config, "dqn.n_step=7") == [7, 7]
    assert values("dqn.n_step", config, "cases.a.dqn.n_step=7") == [7, 2]
    for varied in ("cases={a: {target: B-v0}}", "sweep.target=[B-v0]"):
        (target,) = values("target", PAIR, varied, "target.env_kwargs.wind=3")
        assert (target.env, target.env_kwargs) == ("B-v0", {"wind": 3})


def test_cases_still_vary_a_target_that_an_override_names():
    config = PAIR | {"cases": {"a": {"target.variants": [{"zoom": 2}], "target.env": "C-v0"}}}
    (target,) = values("target", config, "target=B-v0")
    assert (target.env, target.variants) == ("B-v0", [{"zoom": 2}])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("010", 10),
        ("-089", -89),
        ("0x10", 16),
        ("1_000", 1000),
        ("-.5", -0.5),
        ("1e3", 1000.0),
        ("1:30", "1:30"),
        ("2025-01-02", "2025-01-02"),
        ("=", "="),
        ("no", False),
        ("{on: 1}", {"on": 1}),
    ],
)
def test_values_are_read_as_they_look(text, value):
    (kwargs,) = values("source.env_kwargs", SHORT, f"source.env_kwargs.x={text}")
    assert repr(kwargs["x"]) == repr(value)
    saved = dump_yaml({"value": value, "text": text})
    assert parse_yaml(saved, "") == yaml.safe_load(saved) == {"value": value, "text": text}


def test_names_stay_as_they_were_written():
    names = ["on", "yes", "no", "010", "1.10", "1.1", "2025-01-02", "null"]
    sweep = load_config(SHORT, ["cases={" + ", ".join(f"{name}: {{}}" for name in names) + "}"])
    assert [point["case"] for point, _ in sweep.trials] == names
    match = load_config({"experiment": "match"}, ["source=[007]", "target={env: A-v0, name: off}"])
    assert (match.source, match.target[0].name) == (["007"], "off")


def test_anchors_and_merge_keys_work():
    cases = "cases={a: &a {dqn.n_step: 1, seed: 4}, b: &b {<<: *a, seed: 5}, c: {<<: *b}, d: *a}"
    assert values("seed", SHORT, cases) == [4, 5, 5, 4]
    assert values("dqn.n_step", SHORT, cases) == [1] * 4


def chain(first, link, length):
    links = (f"&a{n + 1} {link.replace('*', f'*a{n}')}" for n in range(length))
    return f"[&a0 {first}, {', '.join(links)}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (chain("[1]", "[*, *, *]", 30), "aliases stand for over 100,000"),
        (chain("{k: 1}", "{<<: [*, *, *]}", 20), "aliases stand for over 100,000"),
        (chain("x" * 100_000, "[*, *, *]", 7), "aliases stand for over 100,000"),
        (chain("[1]", "[*]", 300), "nested over 50 deep"),
        ("[" * 100_000, "nested over 50 deep"),
        ("&a [*a]", "within its own anchor"),
        ("9" * 5000, "cannot be read"),
    ],
    ids=["lists", "merges", "texts", "chain", "brackets", "cycle", "digits"],
)
def test_yaml_that_would_grow_without_bound_is_refused_quickly(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(f"{TEXT}source: {{env_kwargs: {{x: {text}}}}}")
    started = time.process_time()
    for arguments in ([tmp_path / "c.yaml"], [SHORT, [f"source.env_kwargs.x={text}"]]):
        with pytest.raises(rt.InputError, match=message):
            load_config(*arguments)
    assert time.process_time() - started < 5


def test_each_trial_gets_the_defaults_of_its_own_generator():
    plan = rt.check(ROTATED, ["sweep.correspondence.generator=[warp, resnet]"])
    assert [trial.config.correspondence.align for trial in plan.trials] == [True, False]


def test_fine_tuning_keeps_the_sources_discount():
    assert rt.check(ROTATED, ["experiment=finetune"]).config.finetune.discount == 0.98


def test_list_names_every_part():
    assert {"pong", "rotate", "zoom", "flip", "warp", "resnet"} <= set(cli("list").stdout.split())
