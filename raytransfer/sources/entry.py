"""What a library knows of a source without opening it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from raytransfer.agents.saved import agent_action_space, agent_spaces, load_memory
from raytransfer.config.schema import TaskConfig, describe_task
from raytransfer.correspondence.problem import TaskShape
from raytransfer.runs.folder import RunFolder
from raytransfer.sources.signature import VERSION, Signature, signature
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.spaces import from_json, to_json

ENTRY = "signature"


@dataclass(frozen=True)
class Entry:
    """Its fields are plain data, as `signature.json` holds them."""

    env: str
    task: str
    """The id with its arguments and variants, in words."""
    task_digest: str
    """The same for all sources whose random play is alike."""
    state_shape: list[int]
    action_space: dict[str, Any]
    score: float
    memory_steps: int
    signature: Signature
    version: int = VERSION

    @property
    def shape(self) -> TaskShape:
        return TaskShape(tuple(self.state_shape), _action_space(json.dumps(self.action_space)))

    @classmethod
    def stored(cls, fields: Any) -> Entry | None:
        """None if it was made in another way, or is damaged, and so must be computed again."""
        is_whole = isinstance(fields, dict) and fields.keys() == cls.__dataclass_fields__.keys()
        return cls(**fields) if is_whole and fields["version"] == VERSION else None

    @classmethod
    def compute(cls, source: RunFolder) -> Entry:
        summary, shape = source.summary, shape_of(source)
        task = {key: source.config["source"][key] for key in TaskConfig.model_fields}
        # With its observations, since one id may have meant other things in other runs.
        identity = json.dumps([task, summary["observations"]], sort_keys=True)
        return cls(
            task["env"],
            describe_task(**task),
            hashlib.sha256(identity.encode()).hexdigest()[:16],
            list(shape.state_shape),
            to_json(shape.action_space),
            summary["score"],
            source.config["dynamics"]["memory_steps"],
            signature(load_memory(source, "random_memory"), shape.actions),
        )


def shape_of(source: RunFolder) -> TaskShape:
    return TaskShape(agent_spaces(source)[0], agent_action_space(source))


@cache
def _action_space(text: str) -> ActionSpace:
    """A large library has few different ones, and they are slow to build."""
    return from_json(json.loads(text))
