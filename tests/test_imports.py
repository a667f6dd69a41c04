import subprocess
import sys

WITHOUT_RAY = """
import importlib, pkgutil, sys
sys.modules["ray"] = None
import numpy, raytransfer

for package in ("agents", "analysis", "correspondence", "matching", "runs", "tasks"):
    path = importlib.import_module(f"raytransfer.{package}").__path__
    for module in pkgutil.iter_modules(path, f"raytransfer.{package}."):
        importlib.import_module(module.name)
raytransfer.check({"experiment": "transfer", "source": "pong", "target": "ALE/Pong-v5"})
print(raytransfer.load_run("pong").policy()(numpy.zeros((3, 4, 84, 84), "uint8")).shape)
"""


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_numerical_code_checks_and_saved_runs_need_no_ray():
    assert python(WITHOUT_RAY) == "(3, 6)"


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, raytransfer.cli as cli; cli.list_parts()"
    assert python(f"{code}; print({{'torch', 'ray', 'numpy'}} & set(sys.modules))").endswith(
        "set()"
    )
