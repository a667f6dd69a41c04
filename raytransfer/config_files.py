"""From a YAML file or a dict, and KEY=VALUE overrides, to a checked config."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from raytransfer.config import EXPERIMENTS, Config
from raytransfer.errors import InputError, suggest

ConfigLike = str | Path | Mapping[str, Any]
MAX_FILE_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    """Refuses doubled keys, and reads `1e-4` as the number that YAML 1.2 says it is."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"key {key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def load_config(config: ConfigLike, overrides: Sequence[str] = ()) -> Config:
    raw = deepcopy(dict(config)) if isinstance(config, Mapping) else _read(Path(config))
    for override in overrides:
        _apply(raw, override)
    kind = str(raw.get("experiment")).lower()
    if kind not in EXPERIMENTS:
        given = f"unknown experiment {kind!r}" if "experiment" in raw else "no `experiment` key"
        raise InputError(f"{given}; {suggest(kind, EXPERIMENTS)}")
    if kind == "source" and "env" in raw:
        _set(raw, ["source", "env"], raw.pop("env"))
    model = EXPERIMENTS[kind]
    try:
        return model.model_validate(raw | {"experiment": kind})
    except ValidationError as error:
        raise InputError("\n".join(_explain(model, item) for item in error.errors())) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for a config")
        raw = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not isinstance(raw, dict):
        raise InputError(f"{path} must hold `key: value` lines, starting with `experiment:`")
    return raw


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}") from None


def _apply(raw: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not key or not equals:
        raise InputError(f"override {override!r} is not KEY=VALUE")
    _set(raw, key.strip().split("."), _parse(text, f"override {override!r}"))


def _set(raw: dict[str, Any], path: list[str], value: Any) -> None:
    section = raw
    for key in path[:-1]:
        if key in ("source", "target") and isinstance(section.get(key), str):
            section[key] = {"env": section[key]}
        section = section.setdefault(key, {})
        if not isinstance(section, dict):
            raise InputError(f"cannot set {'.'.join(path)}: {key} holds no keys; set it whole")
    section[path[-1]] = value


def _explain(model: type[BaseModel], error: Any) -> str:
    # Tags that tell the members of a union apart are in angle brackets.
    path = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    key = ".".join(path)
    if error["type"] == "extra_forbidden":
        return f"unknown key {key!r}; {suggest(path[-1], _keys(model, path[:-1]))}"
    if error["type"] == "missing":
        return f"missing key {key!r}"
    message = "should hold `key: value` lines" if error["type"] == "model_type" else error["msg"]
    return f"{key}: {message.removeprefix('Input ')}, not {error['input']!r}"


def _keys(annotation: Any, path: list[str]) -> list[str]:
    """The keys allowed at `path`, in whichever members of a union have any."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for member in get_args(annotation) for key in _keys(member, path)]
    fields = annotation.model_fields
    names = [part for part in path if not part.isdigit()]
    if not names:
        return list(fields)
    return _keys(fields[names[0]].annotation, names[1:]) if names[0] in fields else []
