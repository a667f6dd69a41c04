import os
import time
from unittest.mock import patch

import numpy as np
import pytest
import yaml
from conftest import CONFIGS, TESTS, cli, free_port
from s3_server import BUCKET, S3Server

import raytransfer as rt
from raytransfer.runs import locks
from raytransfer.runs.claims import claim
from raytransfer.runs.storage import place, write_atomically

CONFIG = {"experiment": "source", "source": {"env": "CartPole-v1"}}
SWEEP = ["sweep.loss.q=[0, 1]", "checkpoint_seconds=1"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with patch.dict(os.environ, server.environment):
        server.start()
        yield server
        server.stop()


@pytest.fixture
def uri(server, request):
    return f"s3://{BUCKET}/{request.node.name}/a run"


@pytest.mark.slow
def test_a_sweep_from_a_source_on_s3_to_s3(uri, live, catch_source, catch_transfer):
    for file in catch_source.glob("*.*"):
        write_atomically(place(f"{uri}-source") / file.name, file.read_bytes())
    live(catch_transfer | {"source": f"{uri}-source"}, *SWEEP, out=uri).end()
    run = rt.load_run(uri)
    assert run.trials()["status"].tolist() == ["finished"] * 2
    assert run.policy()(np.zeros((2, 32, 32, 3), np.uint8)).shape == (2, 3)
    assert run.result_grid().get_best_result("score", "max").metrics["score"] > 0.7
    assert {"index.html", "grid.png"} <= set(run.names("report"))
    assert run.has("ray.log")
    assert not run.has(".lock")


def test_a_live_run_keeps_others_out_and_a_dead_ones_lock_lapses(uri, monkeypatch):
    with claim(uri, CONFIG), pytest.raises(rt.InputError, match="another process"):
        claim(uri, CONFIG).__enter__()
    write_atomically(place(uri) / locks.LOCK, "left by the dead")
    monkeypatch.setattr(locks, "LAPSE_SECONDS", 1)
    with claim(uri, CONFIG) as folder:
        assert folder.config == CONFIG


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("s3://me:hunter2@runs/a", "takes a bucket alone"),
        ("s3://runs", "a bucket and a folder"),
        ("s3://runs/ready", "is not a run"),
        ("nonsense://runs/a", "cannot use nonsense://runs"),
    ],
)
def test_bad_uris_name_their_cause(server, out, message):
    with pytest.raises(rt.InputError, match=message) as refusal:
        rt.check(CONFIGS / "cartpole_source.yaml", out=out)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_a_server_that_does_not_answer_is_refused(server):
    silent = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    result = cli("run", CONFIGS / "cartpole_source.yaml", "--out", "s3://runs/a", env=silent)
    assert result.returncode == 2
    assert result.stderr.startswith("error: cannot reach s3://runs/a")


@pytest.mark.slow
def test_a_sweep_outlives_its_server_going_away_and_its_driver(server, uri, live, catch_transfer):
    run = live(catch_transfer, *SWEEP, "correspondence.updates=1500", out=uri)
    run.until_saved("correspondence", 200, trial=0)
    server.stop()
    time.sleep(5)
    server.start()
    run.until_saved("correspondence", 900, trial=0)
    run.kill()
    finished = run.resume()
    for number in range(2):
        updates = finished.trial(number).metrics("correspondence")["update"]
        assert updates.tolist() == list(range(10, 1501, 10))


@pytest.mark.slow
def test_every_other_kind_runs_on_s3(uri, live, catch_transfer):
    live(yaml.safe_load((TESTS / "catch_source.yaml").read_text()), out=f"{uri}/source").end()
    finetune = catch_transfer | {"experiment": "finetune", "source": f"{uri}/source"}
    live(finetune, "finetune.steps=3000", out=f"{uri}/finetune").end()
    assert rt.load_run(f"{uri}/finetune").evaluate().mean > 0.7
    maze = {"env": "raytransfer.envs:Maze-v0"}
    match = {"experiment": "match", "source": maze, "target": maze, "seeds": 2}
    live(match, out=f"{uri}/match").end()
    assert rt.check(match | {"source": f"{uri}/match"}).sources == 1


@pytest.mark.slow
def test_a_library_on_s3_is_ranked(uri, live):
    agents = {"source.q": ["own_agents:Wobbler", "own_agents:Balancer"]}
    small = {"dynamics": {"memory_steps": 1500, "updates": 10}, "evaluation": {"episodes": 2}}
    live(CONFIG | small | {"sweep": agents}, out=uri).end()
    table = rt.rank(uri, "CartPole-v1", steps=3000, quiet=True)
    assert table.source.tolist() == [f"{uri}/trial_0001", f"{uri}/trial_0000"]
