"""From a YAML file or a dict, and KEY=VALUE overrides, to a checked config."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from raytransfer.config.changes import apply
from raytransfer.config.overrides import apply_override, parse_override
from raytransfer.config.schema import EXPERIMENTS, Config, Experiment, SweepKeys, TaskConfig
from raytransfer.config.sweeps import Sweep, point_changes, sweep_points, swept_keys
from raytransfer.config.yaml_text import parse_yaml
from raytransfer.errors import InputError, suggest

ConfigLike = str | Path | Mapping[str, Any]
MAX_FILE_BYTES = 1 << 20


def load_config(config: ConfigLike, overrides: Sequence[str] = ()) -> Config | Sweep:
    """Check a YAML file's or a dict's experiment, after applying the `KEY=VALUE` overrides."""
    raw = deepcopy(dict(config)) if isinstance(config, Mapping) else _read(Path(config))
    parsed = [parse_override(override) for override in overrides]
    kind = _kind(raw | dict(parsed))
    model = EXPERIMENTS[kind]
    names = [name for name in SweepKeys.model_fields if name not in model.model_fields]
    mentioned = {*raw, *(key.partition(".")[0] for key, _ in parsed)}.intersection(names)
    if kind == "source" and "env" in raw:
        _expand_env(raw)
    raw["sweep"] = swept_keys(raw.get("sweep"))
    for key, value in parsed:
        apply_override(raw, key, value, kind)
    raw["experiment"] = kind
    given_keys = {name: value for name in names if (value := raw.pop(name, None)) is not None}
    keys = _validated(SweepKeys, given_keys)
    if mentioned == {"tune"} and keys != SweepKeys():
        raise InputError("tune has no effect without sweep, cases or seeds")
    if not (keys.sweep or keys.cases or keys.seeds > 1):
        return _validated(model, raw)
    seed = _validated(Experiment, {"seed": raw.get("seed", 0)}).seed
    trials = []
    for point in sweep_points(keys, seed):
        trial = deepcopy(raw)
        apply(trial, point_changes(keys, point, kind))
        trials.append((point, _validated(model, trial)))
    written = to_jsonable_python(raw) | keys.model_dump(mode="json", include=set(names))
    return Sweep(keys, written, trials)


def task_config(task: Mapping[str, Any]) -> TaskConfig:
    """Check what a config would hold under `target`."""
    return _validated(TaskConfig, dict(task))


def _kind(raw: dict[str, Any]) -> str:
    kind = str(raw.get("experiment")).lower()
    if kind not in EXPERIMENTS:
        given = f"unknown experiment {kind!r}" if "experiment" in raw else "no `experiment` key"
        raise InputError(f"{given}; {suggest(kind, EXPERIMENTS)}")
    return kind


def _expand_env(raw: dict[str, Any]) -> None:
    env, source = raw.pop("env"), raw.get("source")
    other = source.get("env") if isinstance(source, dict) else source
    if other not in (None, env):
        raise InputError(
            f"env is short for source.env, and they differ: {env!r} and {other!r}; keep one"
        )
    apply(raw, {"source.env": env})


def _validated[M: BaseModel](model: type[M], raw: dict[str, Any]) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        raise InputError("\n".join(_explain(model, item) for item in error.errors())) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for a config")
        raw = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not isinstance(raw, dict):
        raise InputError(f"{path} must hold `key: value` lines, starting with `experiment:`")
    return raw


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
