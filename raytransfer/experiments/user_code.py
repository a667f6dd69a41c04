"""The source of the user's own code, found without running any of it.

Comments, docstrings and layout are left out, since they change no result.
"""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

INSTALLED = {"site-packages", "dist-packages"}
MODEL_SUFFIXES = (".pt", ".pth", ".zip", ".safetensors", ".onnx", ".npy", ".npz")


class UserCode:
    """Gathers modules, and the user's own modules that those import."""

    def __init__(self) -> None:
        self.sources: dict[str, bytes] = {}
        """By what a message calls each."""
        self.files: dict[str, Path] = {}
        """Models and arrays that the code names, as in `torch.load("agent.pt")`."""
        self._seen: set[str] = set()

    def add_module(self, name: str) -> None:
        """`name`, and the packages above it. Installed modules are passed over."""
        for module, file in _own_files(name):
            if module in self._seen:
                continue
            self._seen.add(module)
            source = file.read_bytes()
            with suppress(SyntaxError, ValueError):
                tree = _parsed(source)
                source = ast.unparse(tree).encode()
                package = module if file.stem == "__init__" else module.rpartition(".")[0]
                self._follow(tree, package, file.parent)
            self.sources[f"the module {module}"] = source

    def add_object(self, value: Any) -> None:
        """A class, function or module. Of a script or notebook, only the parts that it uses."""
        module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        if module != "__main__":
            self.add_module(str(module))
            return
        if not (inspect.isclass(value) or inspect.isfunction(value)):
            return
        if (label := f"the definition of {value.__qualname__}") in self._seen:
            return
        self._seen.add(label)
        try:
            tree = _parsed(textwrap.dedent(inspect.getsource(value)))
        except OSError, TypeError, SyntaxError:
            # A notebook keeps the source of a class's methods, but not of the class.
            for part in (*getattr(value, "__bases__", ()), *vars(value).values()):
                self.add_object(part)
            return
        self.sources[label] = ast.unparse(tree).encode()
        self._follow(tree, "", Path.cwd())
        script = vars(sys.modules["__main__"])
        for name in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}:
            if name.isupper() and isinstance(script.get(name), int | float | str):
                self.sources[f"the constant {name}"] = repr(script[name]).encode()
            elif name in script:
                self.add_object(script[name])

    def _follow(self, tree: ast.AST, package: str, folder: Path) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_module(alias.name)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    for alias in node.names:
                        self.add_module(f"{base}.{alias.name}")
            elif isinstance(node, ast.Constant) and str(node.value).endswith(MODEL_SUFFIXES):
                name = str(node.value)
                with suppress(OSError, StopIteration):
                    self.files[name] = next(filter(Path.is_file, (Path(name), folder / name)))


def _own_files(name: str) -> Iterator[tuple[str, Path]]:
    top, *parts = name.split(".")
    if top in sys.stdlib_module_names or top in ("raytransfer", "__main__"):
        return
    try:
        spec = find_spec(top)
    except ImportError, ValueError:
        return
    module = top
    while spec:
        if spec.has_location and spec.origin:
            if INSTALLED & set(Path(spec.origin).parts):
                return
            yield module, Path(spec.origin)
        if not parts:
            return
        if module == top:
            folders = list(spec.submodule_search_locations or ())
        part = parts.pop(0)
        # importlib's own search for a submodule would run its package.
        module, spec = f"{module}.{part}", PathFinder.find_spec(part, folders)
        folders = [str(Path(folder, part)) for folder in folders]


def _parsed(source: str | bytes) -> ast.Module:
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not _runs_only_as_a_script(node)]
    for node in ast.walk(tree):
        is_definition = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if is_definition and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return tree


def _runs_only_as_a_script(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
