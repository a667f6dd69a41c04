"""The bundled agent meets a disguised Pong through the command line, with its sockets watched."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import disguised_pong
import psutil
import pytest
from conftest import CONFIGS, TESTS, cli, is_loopback
from PIL import Image

import raytransfer as rt

pytestmark = pytest.mark.slow
DISGUISE = {"degrees": 118, "zoom": 0.8, "mirror": True}
ARGUMENTS = [
    "run",
    CONFIGS / "pong_rotated.yaml",
    f"target={{env: 'disguised_pong:Mystery-v0', env_kwargs: {DISGUISE}}}",
    "correspondence={updates: 20, workers: 2, memory_steps: 2000, selection_steps: 1000}",
    "evaluation.episodes=3",
]


@pytest.fixture(scope="module")
def transfer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    out, trace, output = folder / "run", folder / "trace", folder / "output"
    command = [sys.executable, "-m", "raytransfer", *ARGUMENTS, "--out", out]
    if shutil.which("strace"):
        calls = "trace=connect,sendto,sendmmsg"
        command = ["strace", "-f", "--seccomp-bpf", "-s0", "-e", calls, "-o", trace, *command]
    listening, children = set(), set()
    with output.open("w") as file:
        process = psutil.Popen(command, cwd=TESTS, stdout=file, stderr=subprocess.STDOUT)
    while process.poll() is None:
        for child in [process, *process.children(recursive=True)]:
            children.add(child)
            with suppress(psutil.Error):
                sockets = child.net_connections()
                listening |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
        time.sleep(1)
    assert process.returncode == 0, output.read_text()
    return SimpleNamespace(
        run=rt.load_run(out),
        output=output.read_text(),
        trace=trace,
        listening=listening,
        children=children,
    )


def test_the_agent_wins_where_without_transfer_it_loses(transfer):
    summary = transfer.run.summary
    assert summary["score"] >= 17
    assert summary["no_transfer_score"] <= -19
    assert summary["recovered"] > 0.9
    assert summary["matched"]
    assert 2000 < summary["target_steps"] <= 3000


def test_the_saved_policy_scores_points_in_a_plain_gymnasium_loop(transfer):
    env, policy, total = disguised_pong.make(**DISGUISE), transfer.run.policy(), 0
    observation, _ = env.reset(seed=123)
    for _ in range(800):
        observation, reward, *_ = env.step(policy(observation[None])[0].argmax())
        total += reward
    assert total >= 5


def test_ray_listens_on_loopback_only_and_leaves_no_process(transfer):
    assert transfer.listening
    assert all(map(is_loopback, transfer.listening)), transfer.listening
    _, alive = psutil.wait_procs(transfer.children, timeout=10)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_ray_contacts_no_other_address(transfer):
    pattern = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    contacted = set(re.findall(pattern, transfer.trace.read_text()))
    assert contacted
    assert all(map(is_loopback, contacted)), contacted


def test_the_output_is_ours_and_ends_with_the_page(transfer):
    page = transfer.run.path / "report/index.html"
    assert transfer.output.endswith(f"Report: {page}\n")
    assert "pid=" not in transfer.output
    assert "pid=" in (transfer.run.path / "ray.log").read_text()
    assert page.read_text().count("data:image/") == 5
    with Image.open(page.with_name("episode.gif")) as gif:
        assert gif.n_frames > 100


def test_trials_has_dotted_config_results_and_node(transfer):
    (row,) = transfer.run.trials().to_dict("records")
    assert (row["loss.cycle"], row["score"]) == (1, transfer.run.summary["score"])
    assert row["node"]


def test_the_same_command_again_redoes_nothing(transfer):
    before = transfer.run.summary
    result = cli(*ARGUMENTS, "--out", transfer.run.path)
    assert (result.returncode, result.stderr) == (0, "")
    assert transfer.run.summary == before


def test_evaluate_replays_and_records(transfer, tmp_path):
    result = cli("evaluate", transfer.run.path, "--episodes", 2, "--gif", tmp_path / "game.gif")
    assert float(re.search(r": ([-+][\d.]+)", result.stdout)[1]) >= 15
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")
