import ast
import inspect
import subprocess
import sys
from graphlib import TopologicalSorter

from conftest import TESTS

import raytransfer as rt

PACKAGE = TESTS.parent / "raytransfer"
# Each may import only itself and those after it.
ORDER = [
    *("__main__", "cli", "envs", "experiments", "distributed", "sources", "correspondence"),
    *("matching", "agents", "tasks", "analysis", "runs", "config"),
    *("catalogue", "progress", "hardware", "errors"),
]
WITHOUT_RAY = """
import importlib, pkgutil, sys
sys.modules["ray"] = None
import numpy, raytransfer

for package in "agents analysis config correspondence matching runs sources tasks".split():
    path = importlib.import_module(f"raytransfer.{package}").__path__
    for module in pkgutil.walk_packages(path, f"raytransfer.{package}."):
        importlib.import_module(module.name)
raytransfer.check({"experiment": "transfer", "source": "pong", "target": "ALE/Pong-v5"})
raytransfer.adapt
print(raytransfer.load_run("pong").policy()(numpy.zeros((3, 4, 84, 84), "uint8")).shape)
"""


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def imports():
    """Each module's, those inside functions and those for type checkers included."""
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.rglob("*.py")
        if file != PACKAGE / "__init__.py"
    }
    found = {}
    for module, file in files.items():
        names = found[module] = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level
                within = {f"{node.module}.{alias.name}" for alias in node.names}
                names |= within & files.keys() or {node.module}
    return found


def test_packages_import_in_one_order_and_no_module_is_in_a_cycle():
    graph = imports()
    upward = [
        (module, name)
        for module, names in graph.items()
        for name in names
        if name.startswith("raytransfer.")
        and ORDER.index(name.split(".")[1]) < ORDER.index(module.split(".")[1])
    ]
    assert not upward
    assert len(list(TopologicalSorter(graph).static_order())) > len(graph)


def test_only_one_package_imports_ray():
    users = [
        module for module, names in imports().items() if "ray" in {n.split(".")[0] for n in names}
    ]
    assert {module.split(".")[1] for module in users} == {"distributed"}


def test_numerical_code_checks_and_saved_runs_need_no_ray():
    assert python(WITHOUT_RAY) == "(3, 6)"


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, raytransfer.cli as cli; cli.list_parts()"
    assert python(f"{code}; print({{'torch', 'ray', 'numpy'}} & set(sys.modules))").endswith(
        "set()"
    )


def test_public_signatures_can_be_inspected():
    public = [getattr(rt, name) for name in rt.__all__] + list(vars(rt.Run).values())
    signatures = {each: inspect.signature(each) for each in filter(inspect.isfunction, public)}
    assert list(signatures[rt.Run.wrap].parameters) == ["self", "env"]
