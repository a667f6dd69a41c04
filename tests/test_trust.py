"""Someone else's run folder gets no function of its choosing called."""

import json
import shutil
import sys

import pytest
from conftest import cli

import raytransfer as rt

MARKER = """
import pathlib
pathlib.Path("imported").touch()
def mark(*arguments):
    from raytransfer.tasks.variants.parts import Change
    pathlib.Path("called").touch()
    return Change()
"""


@pytest.fixture
def foreign(catch_source, tmp_path, monkeypatch):
    """Edits a copy of a source run, beside a module that leaves a file when it is used."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "marker", raising=False)
    folder = shutil.copytree(catch_source, tmp_path / "foreign")
    for place in (tmp_path, folder):
        (place / "marker.py").write_text(MARKER)

    def edit(**task):
        manifest = json.loads((folder / "run.json").read_text())
        manifest["config"]["source"] |= task
        (folder / "run.json").write_text(json.dumps(manifest))
        return folder

    return edit


def test_a_variant_that_a_run_names_is_called_only_when_allowed(foreign, tmp_path):
    folder = foreign(variants=[{"marker:mark": 1}])
    rt.check({"experiment": "transfer", "source": "foreign", "target": "toys:Catch-v0"})
    with pytest.raises(rt.InputError, match=r"marker:mark.*--allow-code"):
        rt.load_run(folder).evaluate()
    assert not (tmp_path / "imported").exists()
    rt.load_run(folder, allow_code=True).evaluate(2)
    assert (tmp_path / "called").exists()


def test_a_module_that_came_with_the_run_is_not_imported(foreign, tmp_path):
    with pytest.raises(rt.InputError, match="from a run folder"):
        rt.load_run(foreign(env="foreign.marker:Any-v0")).evaluate()
    assert not (tmp_path / "imported").exists()


def test_the_command_has_the_same_rule(foreign):
    result = cli("evaluate", foreign(variants=[{"os:getcwd": 1}]))
    assert (result.returncode, "--allow-code" in result.stderr) == (2, True)
