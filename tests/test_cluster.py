"""Jobs on two real nodes of one CPU each, started by cluster/local.py."""

import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import jsonschema
import local
import psutil
import pytest
import ray
import yaml
from conftest import TESTS, cli, is_loopback, wait_for
from live_runs import is_alive, titled

import raytransfer as rt
from raytransfer.distributed import cluster as supply
from raytransfer.distributed import internals
from raytransfer.distributed.runtime import local_cpus

ROOT = TESTS.parent
slow = pytest.mark.slow


@contextmanager
def running_cluster(folder, *options):
    script = [sys.executable, ROOT / "cluster/local.py"]
    subprocess.run([*script, "start", "--folder", folder, *options], check=True)
    try:
        lines = (folder / "env.sh").read_text().replace("export ", "").splitlines()
        yield SimpleNamespace(folder=folder, env=os.environ | dict(x.split("=") for x in lines))
    finally:
        processes = {p for own in local.processes(folder) for p in (own, *own.children(True))}
        subprocess.run([*script, "stop", "--folder", folder], check=True)
        wait_for(lambda: not any(map(is_alive, processes)), 20)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, catch_source):
    """The project with gigabytes of results, and the user's own environments and source."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("raytransfer", "tune_configs"):
        shutil.copytree(ROOT / name, folder / name)
    for file in (
        ROOT / ".gitignore",
        ROOT / ".rayignore",
        *(TESTS / name for name in ("toys.py", "changed.py", "own_agents.py")),
        TESTS / "catch_source.yaml",
    ):
        shutil.copy(file, folder)
    shutil.copytree(catch_source, folder / "mine/catch")
    for results in ("runs/old", "results", "mine/catch/checkpoints"):
        (folder / results).mkdir(parents=True)
        with (folder / results / "large.bin").open("wb") as file:
            file.truncate(2 << 30)
    return folder


def submit(cluster, checkout, *arguments):
    job = ["job", "submit", "--working-dir", ".", "--", "python", "-m", "raytransfer", "run"]
    command = [Path(sys.executable).with_name("ray"), *job, *arguments]
    options = {"cwd": checkout, "env": cluster.env, "timeout": 400, "text": True}
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)


def finish(cluster, checkout, config, out, *overrides):
    (file := out.with_suffix(".yaml")).write_text(yaml.safe_dump(config))
    result = submit(cluster, checkout, file, *overrides, "--out", out)
    assert result.returncode == 0, result.stdout
    return rt.load_run(out)


@slow
def test_a_sweep_submitted_as_a_job_runs_on_both_nodes(cluster, checkout, catch_transfer, tmp_path):
    config = catch_transfer | {"source": "mine/catch", "seeds": 4}
    trials = finish(cluster, checkout, config, tmp_path / "run").trials()
    assert trials["node"].nunique() == 2
    assert trials["score"].max() > 0.7


def assert_on_loopback(cluster):
    addresses = set()
    for process in local.processes(cluster.folder):
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            addresses |= {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}
    assert addresses
    assert all(map(is_loopback, addresses)), addresses


@slow
def test_the_cluster_stays_on_loopback_and_wants_its_token(cluster):
    assert_on_loopback(cluster)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        direct.open(cluster.env["RAY_API_SERVER_ADDRESS"] + "/api/jobs/")


@slow
def test_a_run_that_would_be_deleted_with_its_job_fails_the_job(cluster, checkout):
    result = submit(cluster, checkout, "catch_source.yaml", "--out", "runs/new")
    assert result.returncode == 1
    assert "which Ray deletes" in result.stdout


@slow
@pytest.mark.parametrize("command", ["check", "run"])
def test_more_than_the_cluster_has_is_refused(cluster, command, tmp_path):
    result = cli(command, "catch_source.yaml", "dqn.runners=3", "--out", tmp_path, env=cluster.env)
    assert result.returncode == 2
    assert "needs 3 CPUs at once, and the cluster can supply 2" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


@slow
def test_check_refuses_storage_that_a_node_cannot_see(cluster, tmp_path):
    """Through /proc/self, each process sees a folder of its own."""
    (scratch := tmp_path / "mine").mkdir()
    descriptor = os.open(scratch, os.O_RDONLY)
    os.dup2(descriptor, 900)
    try:
        out = "/proc/self/fd/900/run"
        result = cli("check", "catch_source.yaml", "--out", out, env=cluster.env, pass_fds=[900])
    finally:
        os.close(descriptor), os.close(900)
    assert result.returncode == 2
    assert f"cannot see {out}" in result.stderr
    assert not any(scratch.iterdir())


@slow
def test_rollout_workers_and_train_workers_span_the_nodes(
    cluster, checkout, catch_transfer, tmp_path
):
    config = catch_transfer | {"experiment": "finetune", "source": "mine/catch"}
    keys = ["correspondence.workers=2", "finetune.runners=2", "finetune.steps=4000"]
    summary = finish(cluster, checkout, config, tmp_path / "run", *keys).summary
    assert len(set(summary["train_nodes"])) == len(summary["runner_nodes"]) == 2
    assert summary["score"] > 0.7


@slow
def test_the_shipped_smoke_sweep_takes_the_bundled_source_along(cluster, checkout, tmp_path):
    result = submit(cluster, checkout, "tune_configs/smoke.yaml", "--out", tmp_path)
    assert result.returncode == 0, result.stdout
    trials = rt.load_run(tmp_path).trials()
    assert (len(trials), trials["node"].nunique()) == (6, 2)
    assert trials["score"].max() >= 18


@slow
def test_a_match_runs_as_a_job(cluster, checkout, tmp_path):
    maze = {"env": "raytransfer.envs:Maze-v0"}
    match = {"experiment": "match", "source": maze, "target": maze, "seeds": 10}
    assert finish(cluster, checkout, match, tmp_path / "match").trials()["node"].nunique() == 2


@slow
def test_a_method_from_outside_runs_as_a_job_and_trains_on_its_workers(cluster, checkout, tmp_path):
    source = {"env": "CartPole-v1", "q": "own_agents:Balancer"}
    config = {"experiment": "transfer", "source": source, "target": "changed:OtherUnits-v0"}
    config["correspondence"] = {"method": "changed:MatchSpreads", "updates": 20}
    summary = finish(cluster, checkout, config, tmp_path / "run").summary
    assert (summary["verdict"], summary["changes"]) == ("helped", ["sensors rescaled"])
    assert summary["train_nodes"]


@slow
def test_a_failed_trial_fails_the_job(cluster, checkout, catch_transfer, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(catch_transfer))
    sweep = "sweep.target.env_kwargs.broken=[false,true]"
    result = submit(cluster, checkout, tmp_path / "c.yaml", sweep, "--out", tmp_path / "run")
    assert result.returncode == 1
    assert rt.load_run(tmp_path / "run").trials()["status"].tolist() == ["finished", "failed"]


@slow
def test_a_sweep_outlives_a_whole_node(live, catch_transfer, tmp_path):
    """By address, so the user's module must reach the workers without a job."""
    keys = ["seeds=2", "correspondence.updates=2000", "checkpoint_seconds=1"]
    with running_cluster(tmp_path / "cluster") as own:
        run = live(catch_transfer, *keys, env=own.env)
        for trial in range(2):
            run.until_saved("correspondence", 200, trial)
        victims = local.processes(own.folder, 1)
        assert titled(victims, "ImplicitFunc")
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        run.end()
    finished = rt.load_run(run.out)
    assert finished.trials()["node"].notna().all()
    for result in finished.result_grid():
        assert result.metrics_dataframe["update"].dropna().tolist() == list(range(100, 2001, 100))


@slow
def test_a_sweep_finishes_on_an_autoscaler_that_starts_with_no_workers(live, tmp_path):
    keys = ["dqn.steps=2100", "dynamics.updates=5", "seeds=2"]
    source = yaml.safe_load((TESTS / "catch_source.yaml").read_text())
    with running_cluster(tmp_path / "cluster", "--autoscale") as own:
        refused = cli("check", "catch_source.yaml", "dqn.runners=3", env=own.env)
        assert "needs 3 CPUs at once, and the cluster can supply 2" in refused.stderr
        assert sum(each.name() == "raylet" for each in local.processes(own.folder)) == 1
        run = live(source, *keys, env=own.env)
        run.end()
        assert_on_loopback(own)
    trials = rt.load_run(run.out).trials()
    assert trials["status"].tolist() == ["finished"] * 2
    assert trials["node"].nunique() == 2


def shipped(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


@pytest.mark.parametrize(
    ("max_workers", "cpus", "gpus"), [(24, 20 * 16 + 4 * 8, 4), (21, 20 * 16 + 8, 4), (3, 48, 3)]
)
def test_the_largest_cluster_keeps_within_both_limits_on_nodes(max_workers, cpus, gpus):
    config = shipped("aws.yaml") | {"max_workers": max_workers}
    assert [supply.most_on_workers(config, name) for name in ("CPU", "GPU")] == [cpus, gpus]


def test_kuberay_is_asked_for_its_groups_and_is_fixed_without_an_autoscaler(monkeypatch, tmp_path):
    """The Kubernetes client is a mock."""
    spec = shipped("rayjob.yaml")["spec"]["rayClusterSpec"]
    get = Mock(return_value={"metadata": {"name": "ours", "namespace": "lab"}, "spec": spec})
    client = "ray.autoscaler._private.kuberay.node_provider.KubernetesHttpApiClient"
    monkeypatch.setattr(client, lambda namespace: SimpleNamespace(get=get))
    (tmp_path / "namespace").write_text("lab")
    monkeypatch.setattr(internals, "KUBERNETES_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("RAY_CLUSTER_NAME", "ours")
    config = internals.autoscaler_config()
    get.assert_called_once_with("rayclusters/ours")
    assert [supply.most_on_workers(config, name) for name in ("CPU", "GPU")] == [20 * 8 + 4 * 4, 4]
    spec["enableInTreeAutoscaling"] = False
    assert internals.autoscaler_config() is None
    get.side_effect = PermissionError
    assert internals.autoscaler_config() is None


@slow
def test_a_wait_for_nodes_is_announced(ray_running, monkeypatch, tmp_path):
    monkeypatch.setattr(supply, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(supply, "SECONDS_FOR_NODES", 0.3)
    lines, cpus = [], ray.cluster_resources()["CPU"]
    with supply.ready_for({"CPU": 1}, tmp_path, lines.append):
        group = ray.util.placement_group([{"CPU": 1}] * int(cpus + 1))
        wait_for(lambda: lines, 30)
        ray.util.remove_placement_group(group)
    assert lines[0].startswith(f"Waiting for more nodes: the cluster has {cpus:g} CPUs")


def test_cpus_are_counted_where_processes_have_no_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.delattr(psutil.Process, "cpu_affinity", raising=False)
    assert 1 <= local_cpus() <= os.cpu_count()


def test_the_autoscaler_gives_gpus_to_the_containers_of_gpu_nodes_alone():
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

    config = AutoscalingConfig(shipped("aws.yaml") | {"file_mounts": {}}, skip_content_hash=True)
    assert config.get_docker_config("gpu")["worker_run_options"] == ["--gpus all"]
    assert "worker_run_options" not in config.get_docker_config("cpu")


def test_the_launcher_file_and_runtime_environment_fit_rays_schemas():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "cluster/aws.yaml").read_text()), schema)
    environment = yaml.safe_load((ROOT / "cluster/runtime_env.yaml").read_text())
    assert len(ray.runtime_env.RuntimeEnv(**environment).pip_config()["packages"]) == 2
