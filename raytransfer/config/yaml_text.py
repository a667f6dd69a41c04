"""YAML read as people mean it, and within bounds.

PyYAML follows YAML 1.1, where `010` is 8, `1:30` is 90, `1e-4` is text and `2025-01-01` is a date.
Here they follow YAML 1.2. `yes`, `no`, `on` and `off` stay booleans, except as names.
"""

import re
from copy import copy
from typing import Any

import yaml

from raytransfer.errors import InputError

MOST_DEPTH = 50
MOST_ALIASED_VALUES = 100_000
# A long text counts as several values.
CHARACTERS_PER_VALUE = 50
TAG = "tag:yaml.org,2002:"
DIGITS = r"[0-9][0-9_]*"
NUMBERS = {
    "int": rf"[-+]?({DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)$",
    "float": rf"[-+]?(({DIGITS}\.?[0-9_]*|\.{DIGITS})([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))$"
    r"|\.(nan|NaN|NAN)$",
}
# The dotted keys whose values are names or paths, whatever they look like.
NAME_KEY = re.compile(
    r"(sweep\.|cases\.[^.]*\.)?(source|target)(\.\d+)?(\.(env|name|q|policy|transitions))?"
)


def parse_yaml(text: str | bytes, origin: str, key: str = "") -> Any:
    """The value of `text`, which is a whole config or the value of the dotted `key`.

    `origin` names the text in messages.
    """
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        return node and loader.construct_document(_with_names_as_text(node, key))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    except (ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{origin} has a value that cannot be read: {error}") from None


def dump_yaml(config: dict[str, Any]) -> str:
    """Text that both `parse_yaml` and PyYAML read back as `config`."""
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False)


class _Loader(yaml.SafeLoader):
    """Refuses doubled keys, and measures what aliases stand for before anything is built."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if each[0].endswith(("bool", "null", "merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._depth = self._aliased = 0
        # Of each finished node, with its aliases written out.
        self._values: dict[yaml.Node, int] = {}
        self._heights: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self._depth += 1
        self._check_depth(0, event)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._measure(node)
            return node
        if node not in self._values:
            raise _problem("an alias lies within its own anchor", event)
        self._check_depth(self._heights[node], event)
        self._aliased += self._values[node]
        if self._aliased > MOST_ALIASED_VALUES:
            raise _problem(f"aliases stand for over {MOST_ALIASED_VALUES:,} values", event)
        return node

    def _check_depth(self, below: int, event: yaml.Event) -> None:
        if self._depth + below > MOST_DEPTH:
            raise _problem(f"values are nested over {MOST_DEPTH} deep", event)

    def _measure(self, node: yaml.Node) -> None:
        own, children = 1, []
        if isinstance(node, yaml.ScalarNode):
            own += len(node.value) // CHARACTERS_PER_VALUE
        elif isinstance(node, yaml.SequenceNode):
            children = node.value
        else:
            _check_keys([key for key, _ in node.value])
            children = [child for pair in node.value for child in pair]
        self._values[node] = own + sum(self._values[child] for child in children)
        self._heights[node] = 1 + max((self._heights[child] for child in children), default=0)

    def _integer(self, node: Any) -> int:
        digits = node.value.replace("_", "")
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.add_constructor(f"{TAG}int", _Loader._integer)
for _kind, _pattern in NUMBERS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(TAG + _kind, re.compile(_pattern), list("-+.0123456789"))


def _problem(problem: str, where: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def _check_keys(keys: list[yaml.Node]) -> None:
    seen = set()
    for key in keys:
        if not isinstance(key, yaml.ScalarNode):
            raise _problem("a key should be a name", key)
        if key.value in seen:
            raise _problem(f"key {key.value!r} is given twice", key)
        seen.add(key.value)


def _with_names_as_text(node: yaml.Node, key: str) -> yaml.Node:
    """A copy of `node`, since an alias may use the same one as a number elsewhere."""
    node = copy(node)
    if isinstance(node, yaml.SequenceNode):
        node.value = [_with_names_as_text(item, key) for item in node.value]
    elif isinstance(node, yaml.MappingNode):
        node.value = [_entry(name, value, key) for name, value in node.value]
    elif NAME_KEY.fullmatch(key) and node.tag != f"{TAG}null":
        node.tag = f"{TAG}str"
    return node


def _entry(name: yaml.Node, value: yaml.Node, key: str) -> tuple[yaml.Node, yaml.Node]:
    if name.tag == f"{TAG}merge":
        return name, _with_names_as_text(value, key)
    if key == "cases" or name.tag == f"{TAG}bool":
        name = yaml.ScalarNode(f"{TAG}str", name.value)
    # A case's name may have dots of its own.
    part = "case" if key == "cases" else name.value
    return name, _with_names_as_text(value, f"{key}.{part}" if key else part)
