"""A real Ray cluster of several nodes on this machine, on loopback and behind a token.

python cluster/local.py start --nodes 2 && . runs/cluster/env.sh
python cluster/local.py stop
"""

import os
import secrets
import shlex
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import psutil
import typer
import yaml

LOOPBACK = "127.0.0.1"
# Every process of a node inherits this variable, which is how `stop` knows them from all others.
MARK = "RAYTRANSFER_NODE"
START_SECONDS = 180
OBJECT_STORE_BYTES = min(2**31, psutil.virtual_memory().total // 16)

app = typer.Typer(help=__doc__, no_args_is_help=True, add_completion=False)
Folder = Annotated[Path, typer.Option(help="Holds the token, env.sh and logs.", resolve_path=True)]


@app.command()
def start(
    nodes: Annotated[int, typer.Option(min=1, max=64)] = 2,
    cpus: Annotated[int, typer.Option(min=1, help="For each node.")] = 1,
    folder: Folder = Path("runs/cluster"),
    autoscale: Annotated[
        bool, typer.Option(help="Start a head without CPUs, whose autoscaler adds the nodes.")
    ] = False,
) -> None:
    """Start the nodes, and write the settings that reach them to env.sh."""
    if processes(folder):
        sys.exit(f"a cluster is running in {folder}; stop it first")
    folder.mkdir(parents=True, exist_ok=True)
    # Socket paths must be short, and the token private.
    scratch = Path(tempfile.mkdtemp(prefix="rt"))
    (folder / "scratch").unlink(missing_ok=True)
    (folder / "scratch").symlink_to(scratch)
    (scratch / "token").write_text(secrets.token_hex(32))
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    port, dashboard_port = _free_port(), _free_port()
    settings = {
        "RAY_ADDRESS": f"{LOOPBACK}:{port}",
        "RAY_API_SERVER_ADDRESS": f"http://{LOOPBACK}:{dashboard_port}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(scratch / "token"),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # One report is sent even with usage statistics off.
        "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:9",
    }
    head = ["--head", f"--port={port}", f"--dashboard-port={dashboard_port}"]
    try:
        if autoscale:
            _start_autoscaling_head(folder, head, nodes, cpus, settings)
        else:
            for number in range(nodes):
                role = [f"--address={settings['RAY_ADDRESS']}"] if number else head
                _start_node(folder, number, [*role, f"--num-cpus={cpus}"], settings)
    except BaseException:
        stop(folder)
        raise
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in settings.items()]
    (folder / "env.sh").write_text("".join(lines))
    print(f"The cluster is up. To use it from this shell:\n. {folder / 'env.sh'}")


@app.command()
def stop(folder: Folder = Path("runs/cluster")) -> None:
    """End this cluster's processes, and no others."""
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in (running := processes(folder)):
            with suppress(psutil.NoSuchProcess):
                end(process)
        psutil.wait_procs(running, timeout=3)
    if (folder / "scratch").is_symlink():
        shutil.rmtree((folder / "scratch").resolve(), ignore_errors=True)
        (folder / "scratch").unlink()
    (folder / "env.sh").unlink(missing_ok=True)


@app.command(hidden=True)
def node(home: str, arguments: list[str]) -> None:
    """`ray start`, which binds to loopback only on 127.0.0.1, and there refuses a second node."""
    from ray._private import ray_constants, services
    from ray._private.node import Node
    from ray.scripts.scripts import start as ray_start

    start_dashboard = Node.start_api_server

    def start_quiet_dashboard(*positional: Any, **named: Any) -> None:
        # It asks cloud metadata addresses, unless its home folder holds a launcher's config.
        with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
            start_dashboard(*positional, **named)

    Node.start_api_server = start_quiet_dashboard
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda address=None: LOOPBACK
    ray_start(arguments)


def processes(folder: Path, number: int | None = None) -> list[psutil.Process]:
    """Those of one node, or of all."""
    found = []
    for process in psutil.process_iter(["environ"]):
        home, _, its_number = (process.info["environ"] or {}).get(MARK, "").rpartition("#")
        if home == str(folder) and (number is None or its_number == str(number)):
            found.append(process)
    return found


def _start_autoscaling_head(
    folder: Path, head: list[str], nodes: int, cpus: int, settings: dict[str, str]
) -> None:
    """Ray's real autoscaler on its fake provider, which starts each node as a local process."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _generate_legacy_autoscaling_config_fields,
    )

    resources = {"CPU": cpus, "object_store_memory": OBJECT_STORE_BYTES}
    config = {
        "cluster_name": "local",
        "max_workers": nodes,
        "idle_timeout_minutes": 5,
        "provider": {
            # Its own type, fake_multinode, needs a file that Ray's wheel lacks.
            "type": "external",
            "module": f"{fake.__name__}.FakeMultiNodeProvider",
            "gcs_address": settings["RAY_ADDRESS"],
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            fake.FAKE_HEAD_NODE_TYPE: {"resources": {}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": resources, "node_config": {}, "max_workers": nodes},
        },
    }
    # The autoscaler expects the keys that `ray up` would fill in.
    unused = _generate_legacy_autoscaling_config_fields()
    (file := folder / "autoscaler.yaml").write_text(yaml.safe_dump(unused | config))
    own = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": fake.FAKE_HEAD_NODE_ID,
        "RAY_CLOUD_INSTANCE_ID": fake.FAKE_HEAD_NODE_ID,
        "RAY_NODE_TYPE_NAME": fake.FAKE_HEAD_NODE_TYPE,
        "RAY_enable_autoscaler_v2": os.environ.get("RAY_enable_autoscaler_v2", "1"),  # noqa: SIM112
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "AUTOSCALER_METRIC_PORT": str(_free_port()),
    }
    _start_node(folder, 0, [*head, "--num-cpus=0", f"--autoscaling-config={file}"], settings | own)


def _start_node(folder: Path, number: int, role: list[str], settings: dict[str, str]) -> None:
    scratch, log = (folder / "scratch").resolve(), folder / f"node{number}.log"
    arguments = [
        *role,
        "--block",
        f"--node-ip-address={LOOPBACK}",
        # With one folder between them, nodes would unpack and delete each other's uploads.
        f"--temp-dir={scratch / str(number)}",
        f"--dashboard-agent-listen-port={_free_port()}",
        "--min-worker-port=0",
        "--max-worker-port=0",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
    ]
    own = {
        MARK: f"{folder}#{number}",
        # Without this, workers overwrite their environment, mark included, with a process title.
        "SPT_NOENV": "1",
        # So that `python` in a job is this one.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONUNBUFFERED": "1",
    }
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, __file__, "node", str(scratch), "--", *arguments],
            env=os.environ | settings | own,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_SECONDS
    while "Ray runtime started" not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"node {number} did not start; see {log}")
        time.sleep(0.2)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


if __name__ == "__main__":
    app()
