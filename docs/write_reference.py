"""Writes config.md from the schema: python docs/write_reference.py"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from raytransfer.catalogue import LISTED
from raytransfer.config import schema as config
from raytransfer.correspondence.frames.method import WARP_DEFAULTS
from raytransfer.correspondence.gan.method import FROM_LOSS_DEFAULTS
from raytransfer.correspondence.vectors.method import VECTOR_MAP_DEFAULTS

PAGE = Path(__file__).with_name("config.md")
SECTIONS: dict[str, type[BaseModel]] = {
    "Every experiment": config.Experiment,
    "`experiment: source`": config.SourceExperiment,
    "`experiment: transfer` and `finetune`": config.TargetExperiment,
    "`experiment: match`": config.MatchExperiment,
    "Sweeping any experiment": config.SweepKeys,
    "`source`, as a task": config.SourceConfig,
    "`target`": config.TargetConfig,
    "`loss`": config.LossConfig,
    "`correspondence`": config.CorrespondenceConfig,
    "`dqn`": config.DQNConfig,
    "`finetune`, beside the `dqn` keys": config.FinetuneConfig,
    "`dynamics`": config.DynamicsConfig,
    "`evaluation`": config.EvaluationConfig,
    "A match's `source` family": config.SourceFamily,
    "A match's `target` family": config.TargetFamily,
    "`learner`": config.LearnerConfig,
    "`source_training`": config.SourceTraining,
    "`matching`": config.MatchingConfig,
    "`tune`": config.TuneConfig,
    "A range": config.Range,
}
OTHER_DEFAULTS = {
    "`dqn` on Atari": config.ATARI_DQN_DEFAULTS,
    "`dqn` on vectors": config.VECTOR_DQN_DEFAULTS,
    "`finetune` after a transfer": config.TRANSFERRED_DQN_DEFAULTS,
    "`correspondence` on vectors": VECTOR_MAP_DEFAULTS,
    "`correspondence` with `warp`": WARP_DEFAULTS,
    "`correspondence` with the other generators": FROM_LOSS_DEFAULTS["fast"],
    "`correspondence` at the `paper` size": FROM_LOSS_DEFAULTS["paper"],
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def rows(model: type[BaseModel], documented: set[type]) -> Iterator[str]:
    inherited = {key for base in documented & set(model.__mro__) for key in base.model_fields}
    schemas = model.model_json_schema()["properties"]
    for key, field in model.model_fields.items():
        if key in inherited or key == "experiment" or isinstance(field.default, BaseModel):
            continue
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
        yield f"| `{key}` | {default} | {limits(schemas[key])} | {field.description or ''} |"


def limits(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    bounds = [f"{sign} {schema[name]:,}" for name, sign in BOUNDS.items() if name in schema]
    return ", ".join(bounds + [f"`{choice}`" for choice in schema.get("enum", [])])


def page() -> str:
    lines = ["# Config reference", "", "Written from the schema by `docs/write_reference.py`."]
    documented: set[type] = set()
    for title, model in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Key | Default | Limits | Meaning |", "| --- " * 4 + "|"]
        lines += rows(model, documented)
        documented.add(model)
    lines += [
        "",
        "## Defaults that depend on the task",
        "",
        "| Where | Defaults |",
        "| --- | --- |",
    ]
    for title, values in OTHER_DEFAULTS.items():
        lines.append(
            f"| {title} | {', '.join(f'`{k}: {json.dumps(v)}`' for k, v in values.items())} |"
        )
    for title, table in LISTED.items():
        lines += ["", f"## {title}", "", "| Name | What it does |", "| --- | --- |"]
        lines += [f"| `{name}` | {part.summary} |" for name, part in table.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
