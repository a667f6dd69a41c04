"""From a YAML file or a dict, and KEY=VALUE overrides, to a checked config."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from raytransfer.config.schema import EXPERIMENTS, Config, Experiment, SourceExperiment, SweepKeys
from raytransfer.config.sweeps import Sweep, sweep_points
from raytransfer.errors import InputError, suggest

ConfigLike = str | Path | Mapping[str, Any]
MAX_FILE_BYTES = 1 << 20
M = TypeVar("M", bound=BaseModel)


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


def load_config(config: ConfigLike, overrides: Sequence[str] = ()) -> Config | Sweep:
    raw = deepcopy(dict(config)) if isinstance(config, Mapping) else _read(Path(config))
    raw["sweep"] = _swept_keys(raw.get("sweep"))
    for override in overrides:
        _apply(raw, override)
    kind = str(raw.get("experiment")).lower()
    if kind not in EXPERIMENTS:
        given = f"unknown experiment {kind!r}" if "experiment" in raw else "no `experiment` key"
        raise InputError(f"{given}; {suggest(kind, EXPERIMENTS)}")
    raw["experiment"], model = kind, EXPERIMENTS[kind]
    names = [name for name in SweepKeys.model_fields if name not in model.model_fields]
    given_keys = {name: value for name in names if (value := raw.pop(name, None)) is not None}
    keys = _validated(SweepKeys, given_keys)
    if not (keys.sweep or keys.cases or keys.seeds > 1):
        return _experiment(model, raw)
    seed = _validated(Experiment, {"seed": raw.get("seed", 0)}).seed
    trials = []
    for point in sweep_points(keys, seed):
        trial = deepcopy(raw)
        changes = keys.cases.get(point.get("case", ""), {}) | point
        # Whole sections first, so that they do not wipe out keys within them.
        for key in sorted(changes.keys() - {"case"}):
            _set(trial, key.split("."), deepcopy(changes[key]))
        trials.append((point, _experiment(model, trial)))
    written = to_jsonable_python(raw) | keys.model_dump(mode="json", include=set(names))
    return Sweep(keys, written, trials)


def _experiment(model: type[Config], raw: dict[str, Any]) -> Config:
    if model is SourceExperiment and "env" in raw:
        _set(raw, ["source", "env"], raw.pop("env"))
    return _validated(model, raw)


def _validated(model: type[M], raw: dict[str, Any]) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        raise InputError("\n".join(_explain(model, item) for item in error.errors())) from None


def _swept_keys(section: Any, prefix: str = "") -> dict[str, Any]:
    """A sweep's keys in dotted form, however they were nested."""
    if not isinstance(section, dict | None):
        raise InputError("sweep: should hold lines such as `loss.cycle: [0, 1, 10]`")
    flat: dict[str, Any] = {}
    for key, value in (section or {}).items():
        nested = isinstance(value, dict) and not value.keys() & {"low", "high"}
        more = _swept_keys(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
        if doubled := more.keys() & flat:
            raise InputError(f"sweep: key {doubled.pop()!r} is given twice")
        flat |= more
    return flat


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
    key, value = key.strip(), _parse(text, f"override {override!r}")
    if key == "sweep":
        raw["sweep"] = _swept_keys(value)
    elif key.startswith("sweep."):
        raw["sweep"] |= _swept_keys({key.removeprefix("sweep."): value})
    else:
        # The sweep would otherwise overwrite what was asked for.
        raw["sweep"] = {k: v for k, v in raw["sweep"].items() if not f"{k}.".startswith(f"{key}.")}
        _set(raw, key.split("."), value)


def _set(section: Any, path: list[str], value: Any, depth: int = 0) -> None:
    """A number in `path` is a place in a list."""
    key: Any = path[depth]
    if isinstance(section, list) and key.isdigit() and int(key) < len(section):
        key = int(key)
    elif not isinstance(section, dict):
        raise InputError(
            f"cannot set {'.'.join(path)}: {path[depth - 1]} has no {key}; set it whole"
        )
    if depth == len(path) - 1:
        section[key] = value
        return
    if isinstance(section, dict):
        section.setdefault(key, {})
    if key in ("source", "target") and isinstance(section[key], str):
        section[key] = {"env": section[key]}
    _set(section[key], path, value, depth + 1)


def _explain(model: type[BaseModel], error: Any) -> str:
    # Tags that tell the members of a union apart are in angle brackets.
    path = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    key = ".".join(path)
    if error["type"] == "extra_forbidden":
        known = {*_keys(model, path[:-1]), *_keys(SweepKeys, path[:-1])}
        return f"unknown key {key!r}; {suggest(path[-1], known)}"
    if error["type"] == "missing":
        return f"missing key {key!r}"
    message = "should hold `key: value` lines" if error["type"] == "model_type" else error["msg"]
    message = message.removeprefix("Input ").removeprefix("Value error, ")
    return f"{key}: {message}, not {error['input']!r}"


def _keys(annotation: Any, path: list[str]) -> list[str]:
    """The keys allowed at `path`, in whichever members of a union have any."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for member in get_args(annotation) for key in _keys(member, path)]
    fields = annotation.model_fields
    names = [part for part in path if not part.isdigit()]
    if not names:
        return list(fields)
    return _keys(fields[names[0]].annotation, names[1:]) if names[0] in fields else []
