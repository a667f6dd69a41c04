"""The manual's configs, commands and snippets."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest
import yaml
from conftest import TESTS, command
from typer.main import get_command

import raytransfer as rt
from raytransfer.cli import app
from raytransfer.config.files import load_config

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language=r"\w+"):
    return re.findall(rf"```({language})\n(.*?)```", page.read_text(), re.S)


def commands(text):
    found = re.findall(
        r"raytransfer ((?:run|check|rank|report|evaluate) [^`\n]*)", text.replace("\\\n", "")
    )
    return [shlex.split(each, comments=True) for each in found]


def test_the_reference_is_that_of_the_schema():
    page = runpy.run_path(ROOT / "docs/write_reference.py")["page"]()
    assert (ROOT / "docs/config.md").read_text() == page


def test_configs_and_commands_are_valid(monkeypatch):
    monkeypatch.chdir(ROOT)
    configs = [yaml.safe_load(text) for page in PAGES for _, text in blocks(page, "yaml")]
    assert len([load_config(config) for config in configs]) > 8
    texts = [re.sub(r"^\| `raytransfer .*", "", page.read_text(), flags=re.M) for page in PAGES]
    checked = set()
    for name, *arguments in commands("\n".join(texts)):
        given = get_command(app).commands[name].make_context(name, arguments).params
        if str(given.get("config")).startswith("tune_configs/"):
            checked.add(rt.check(given["config"], given["overrides"] or ()).describe()[0])
    assert len(checked) > 8


def test_the_readmes_example_is_five_lines_and_plays_without_ray():
    _, example = blocks(ROOT / "README.md")[0]
    assert len(example.split("\n\n")[1].splitlines()) + 1 == 5
    script = f"{example}import sys; assert 'ray' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert float(re.search(r"\d+\.\d", printed)[0]) >= 475


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adapt", "your_task", "usage", "analysis", "matching", "library"])
def test_a_reader_can_follow_the_page(name, tmp_path):
    for folder in ("tune_configs", "docs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    for language, text in blocks(ROOT / f"docs/{name}.md"):
        calls = []
        if file := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / file[1]).write_text(text)
        elif language == "python":
            calls = [[sys.executable, "-c", text]]
        elif language == "sh" and name in ("your_task", "library"):
            calls = [command(*arguments) for arguments in commands(text)]
        for call in calls:
            result = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_an_agent_trains_on_in_stable_baselines(algorithm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/sb3.md"
    (example,) = (text for _, text in blocks(page, "python") if f"import {algorithm}" in text)
    exec(example, names := {})
    if algorithm == "PPO":
        assert names["after"] > 0.7 * names["result"].summary["score"] > 70
    else:
        assert names["model"].replay_buffer.size() == 1200
