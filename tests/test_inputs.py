"""A run does not go on, or give its old results, once the files or code behind it have changed."""

import runpy
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raytransfer as rt
from raytransfer.experiments.checks import written
from raytransfer.experiments.inputs import fingerprints
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.claims import claim

FILES = {
    "lab/__init__.py": "import gymnasium as gym\ngym.register('Lab-v0', 'lab.cart:make')\n",
    "lab/cart.py": (
        "import gymnasium as gym\nfrom .physics import units\n"
        "def make(**kwargs):\n    return gym.make('CartPole-v1')\n"
    ),
    "lab/physics/units.py": "SCALE = 1\n",
    "lab/unused.py": "x = 1\n",
    "agents.py": "import torch\ndef load():\n    open('w.pt')\n    return torch.nn.Linear(4, 2)\n",
    "w.pt": "1",
    "maps/a.txt": "1",
    "track.txt": "1",
    "episodes.log": "1",
}
KWARGS = {"track": "track.txt", "maps": ["maps"], "log_file": "episodes.log", "wall": "/"}
SOURCE = {"env": "lab:Lab-v0", "env_kwargs": KWARGS, "q": "agents:load"}
SINGLE = {"experiment": "source", "source": SOURCE}
SWEEP = {"experiment": "source", "env": "CartPole-v1", "cases": {"a": {}, "b": {"source": SOURCE}}}


def forget_modules():
    gym.registry.pop("Lab-v0", None)
    for name in [name for name in sys.modules if name.split(".")[0] in ("lab", "agents")]:
        del sys.modules[name]


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A run's folder, beside a working folder of the user's files."""
    for name, text in FILES.items():
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "work")
    yield tmp_path / "out"
    forget_modules()


def begin(config, out, saved="checkpoints/dqn.pt.zst", recorded=True):
    config = written(rt.check(config, out=out))
    with claim(out, config, fingerprints(config) if recorded else None) as folder:
        folder.update_summary({})
        folder.write(saved, "")


def append(name, text="\nx = 2\n"):
    Path(name).write_text(Path(name).read_text() + text)


@pytest.mark.parametrize("config", [SINGLE, SWEEP], ids=["single", "sweep"])
@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("lab/__init__.py", "the module lab"),
        ("lab/cart.py", "the module lab.cart"),
        ("lab/physics/units.py", "the module lab.physics.units"),
        ("agents.py", "the module agents"),
        ("w.pt", "w.pt"),
        ("track.txt", "track.txt"),
        ("maps/a.txt", "maps"),
    ],
)
def test_a_changed_input_is_named_and_the_run_is_kept(out, config, file, named):
    begin(config, out)
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    append(file)
    for command in (rt.check, rt.run):
        with pytest.raises(rt.InputError, match=f"^{named} changed after"):
            command(config, out=out)
    assert {path: path.read_bytes() for path in before} == before
    Path(file).write_text(FILES[file])
    rt.check(config, out=out)


def test_comments_logs_and_another_working_folder_change_nothing(out, monkeypatch):
    config = written(rt.check(SINGLE))
    before = fingerprints(config)
    monkeypatch.chdir(moved := Path.cwd().rename(out.with_name("job")))
    monkeypatch.syspath_prepend(moved)
    forget_modules()
    Path("lab/cart.py").write_text('"""A cart."""\n# Why.\n' + FILES["lab/cart.py"])
    append("lab/cart.py", 'if __name__ == "__main__":\n    make()\n')
    append("lab/unused.py")
    append("episodes.log")
    assert fingerprints(written(rt.check(SINGLE))) == before


def test_a_run_that_failed_before_saving_anything_takes_the_mended_input(out):
    begin(SINGLE, out, saved="ray.log")
    append("lab/cart.py")
    begin(SINGLE, out)
    Path("lab/cart.py").write_text(FILES["lab/cart.py"])
    with pytest.raises(rt.InputError, match="cart changed"):
        rt.check(SINGLE, out=out)


def test_a_format_1_run_is_accepted_and_then_watched(out):
    begin(SINGLE, out, recorded=False)
    append("track.txt")
    begin(SINGLE, out)
    append("track.txt")
    with pytest.raises(rt.InputError, match="txt changed"):
        rt.check(SINGLE, out=out)


def test_a_replaced_library_does_not_get_a_finished_runs_results(out):
    config = {"experiment": "match", "source": "a.npy", "target": {"env": "FrozenLake-v1"}}
    np.save("a.npy", np.ones((2, 16, 4)))
    begin(config, out, saved="library.npz")
    rt.load_run(out).update_summary({"finished": True})
    assert rt.run(config, out=out).summary["finished"]
    np.save("a.npy", np.zeros((2, 16, 4)))
    with pytest.raises(rt.InputError, match="npy changed"):
        rt.run(config, out=out)


def test_a_source_run_is_known_by_what_a_job_uploads_of_it(out):
    shutil.copytree(bundled_sources()["pong"], "own")
    config = {"source": ["own"], "target": {"transitions": "track.txt"}}
    before = fingerprints(config)
    assert set(before) == {"own", "track.txt"}
    shutil.rmtree("own/metrics")
    assert fingerprints(config) == before
    shutil.copy(bundled_sources()["freeway"] / "q.safetensors", "own")
    assert fingerprints(config)["own"] != before["own"]


SCRIPT = """
import gymnasium as gym
from raytransfer.experiments.inputs import fingerprints
GRAVITY = 1
def reward(): return GRAVITY + 2
class Mine(gym.Env):
    def step(self, action): return reward() + 3
def plot(): return 4
gym.register("Mine-v0", Mine, max_episode_steps=5)
found = fingerprints({"source": {"env": "Mine-v0"}})
"""


def test_of_a_script_only_what_its_environment_uses_counts(tmp_path):
    edits = {
        "= 1": {"the constant GRAVITY"},
        "+ 2": {"the definition of reward"},
        "+ 3": {"the definition of Mine"},
        "return 4": set(),
        "=5": {"the registration of Mine-v0"},
    }

    def found(name, text):
        (tmp_path / name).write_text(text)
        digests = runpy.run_path(str(tmp_path / name), run_name="__main__")["found"]
        del gym.registry["Mine-v0"]
        return set(digests.items())

    first = found("first.py", SCRIPT)
    for number, (edit, changed) in enumerate(edits.items()):
        edited = found(f"{number}.py", SCRIPT.replace(edit, edit + "0"))
        assert {name for name, _ in edited - first} == changed
