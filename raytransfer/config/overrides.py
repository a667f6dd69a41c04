"""KEY=VALUE overrides, which win over a config's own keys, its sweep and its cases."""

from copy import deepcopy
from typing import Any

from raytransfer.config.changes import TASKS, Changes, apply, flattened, full_key, is_within
from raytransfer.config.sweeps import swept_keys
from raytransfer.config.yaml_text import parse_yaml
from raytransfer.errors import InputError

MOST_QUOTED = 80


def parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    quoted = repr(override[:MOST_QUOTED])
    if not key or not equals:
        raise InputError(f"override {quoted} is not KEY=VALUE")
    return key.strip(), parse_yaml(text, f"override {quoted}", key.strip())


def apply_override(raw: dict[str, Any], key: str, value: Any, kind: str) -> None:
    """Change `raw` itself, sweep and cases included, so that the saved config says what ran."""
    section, _, rest = key.partition(".")
    if key == "sweep":
        raw["sweep"] = swept_keys(value)
    elif section == "sweep":
        added = swept_keys({rest: value})
        replaced = {full_key(name, kind) for name in added} - added.keys()
        raw["sweep"] = {k: v for k, v in raw["sweep"].items() if k not in replaced} | added
    elif section == "cases" and "." in rest:
        name, _, key = rest.partition(".")
        case = _cases(raw, kind).get(name, {})
        for setting in (changes := flattened([(key, value)], kind, key)).items():
            case = _pinned_case(case, *setting)
        apply(raw, {f"cases.{name}": case | changes})
    else:
        for setting in flattened([(key, value)], kind, key).items():
            _pin(raw, *setting, kind)


def _pin(raw: dict[str, Any], key: str, value: Any, kind: str) -> None:
    for swept, choices in list(raw["sweep"].items()):
        if is_within(full_key(swept, kind), key):
            del raw["sweep"][swept]
        elif is_within(key, swept) and isinstance(choices, list):
            raw["sweep"][swept] = [_changed(swept, choice, key, value) for choice in choices]
    for name, case in _cases(raw, kind).items():
        if (pinned := _pinned_case(case, key, value)) != case:
            raw["cases"][name] = pinned
    apply(raw, {key: value})


def _cases(raw: dict[str, Any], kind: str) -> dict[str, Changes]:
    """Those that are well formed. Validation refuses the others."""
    cases = raw["cases"] if isinstance(raw.get("cases"), dict) else {}
    return {
        name: flattened(((str(k), v) for k, v in case.items()), kind, f"case {name!r}")
        for name, case in cases.items()
        if isinstance(case, dict)
    }


def _pinned_case(case: Changes, key: str, value: Any) -> Changes:
    stated = [key]
    if key in TASKS and isinstance(value, str | dict):
        # `target=Other-v0` says nothing of variants, so cases may still set those.
        stated = [f"{key}.{name}" for name in (["env"] if isinstance(value, str) else value)]
    return {
        name: _changed(name, own, key, value) if is_within(key, name) else own
        for name, own in case.items()
        if name != key and not any(is_within(name, each) for each in stated)
    }


def _changed(outer_key: str, outer_value: Any, key: str, value: Any) -> Any:
    """`outer_value`, with `value` at the place within it that `key` names."""
    name = outer_key.rpartition(".")[2]
    holder = {name: deepcopy(outer_value)}
    apply(holder, {name + key.removeprefix(outer_key): value})
    return holder[name]
