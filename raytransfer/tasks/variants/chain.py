"""Several variants in a row, on a stream of states."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import ValidationError, validate_call

from raytransfer.catalogue import VARIANTS, find
from raytransfer.errors import InputError
from raytransfer.tasks.actions import ActionSpace, Actuators, action_size
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.stacks import NewFramesOnly
from raytransfer.tasks.variants.delay import DelayLine
from raytransfer.tasks.variants.parts import Change, Spaces


class Chain:
    """Built from config entries such as `{rotate: 90}`. Each frame is disguised only once."""

    def __init__(
        self, entries: Sequence[Mapping[str, Any]], state_shape: Sequence[int], actions: ActionSpace
    ) -> None:
        self._arguments = entries, state_shape, actions
        planes, plane = state_shape[0], tuple(state_shape[1:])
        self._controls = (
            _BoxControls(actions)
            if isinstance(actions, gym.spaces.Box)
            else _DiscreteControls(actions)
        )
        changes = []
        for entry in entries:
            space = self.action_space
            box = space if isinstance(space, gym.spaces.Box) else None
            changes.append(change := _build(entry, Spaces(plane, action_size(space), box)))
            self._controls.add(change, *entry)
            plane = (change.sensors,) if change.sensors else plane
        self.state_shape = (planes, *plane)
        self.perform = self._controls.perform
        """From a batch of new actions, in the package's form, to the environment's own."""
        self._shows = [change.show for change in changes if change.show]
        self._wraps = [change.wrap for change in changes if change.wrap]
        self._delay = sum(change.delay for change in changes)
        self._colours = 1 if planes % 3 else 3
        self._ages = np.arange(planes)[::-1] // self._colours
        self.restart(0, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Variants are closures, which pickle refuses, so a copy builds its own."""
        return Chain, self._arguments, {"_ticks": self._ticks, "_late": self._late}

    @property
    def action_space(self) -> ActionSpace:
        return self._controls.space

    @property
    def changes_values(self) -> bool:
        """Whether states may leave the task's observation space."""
        return bool(self._shows)

    @property
    def changes_states(self) -> bool:
        return bool(self._shows or self._delay)

    @property
    def changes_env(self) -> bool:
        return bool(self._wraps)

    def wrap(self, env: gym.Env) -> gym.Env:
        for wrap in self._wraps:
            env = wrap(env)
        return env

    def restart(self, seed: int, count: int) -> None:
        """Begin `count` streams."""
        self._ticks = np.array([derive_seed(seed, "ticks", n) + 1000 for n in range(count)])
        # A vector has no older planes to spare.
        is_stack = len(self._ages) > 1
        self._streamed = (
            NewFramesOnly(self._show, np.concatenate, self._colours) if is_stack else self._show
        )
        self._late = DelayLine(self._delay) if self._delay else None

    def advance(self, states: np.ndarray, begun: np.ndarray | None = None) -> np.ndarray:
        """The next state of every stream. Neither it nor the result may be changed afterwards.

        `begun` marks the streams in which it is an episode's first.
        """
        if self._shows:
            self._ticks += 1
            states = self._streamed(states)
        return self._late.push(states, begun) if self._late else states

    def last(self, states: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """The last states of the streams whose episodes `ended` at the latest `advance`."""
        return self._late.due[ended] if self._late else self._show(states, ended)

    def _show(self, states: np.ndarray, streams: Any = slice(None)) -> np.ndarray:
        """Some streams' states, or their newest planes, at the present step."""
        ticks = (self._ticks[streams, None] - self._ages[-states.shape[1] :]).ravel()
        planes = states.reshape(-1, *states.shape[2:])
        for show in self._shows:
            planes = show(planes, ticks)
        shown = np.ascontiguousarray(planes)
        return shown.reshape(*states.shape[:2], *self.state_shape[1:])


class _DiscreteControls:
    def __init__(self, space: gym.spaces.Discrete) -> None:
        self.space, self._own = space, np.arange(int(space.n)) + int(space.start)

    def add(self, change: Change, name: str) -> None:
        if change.actuate:
            raise InputError(f"variant {name}: it changes Box actions, and the task's are Discrete")
        if change.actions is not None:
            self._own = self._own[change.actions]
            self.space = gym.spaces.Discrete(len(self._own), start=int(self.space.start))

    def perform(self, actions: np.ndarray) -> np.ndarray:
        return self._own[actions]


class _BoxControls:
    def __init__(self, space: gym.spaces.Box) -> None:
        self.space, self._own = space, Actuators(space)
        self._stages: list[tuple[Callable[[np.ndarray], np.ndarray], Actuators]] = []

    def add(self, change: Change, name: str) -> None:
        if change.actions is not None:
            raise InputError(
                f"variant {name}: it changes Discrete actions, and the task's are a Box; "
                "try permute_actuators"
            )
        if change.actuate:
            # An action meets the last variant first.
            self._stages.insert(0, (change.actuate, Actuators(self.space)))
            self.space = self.space if change.box is None else change.box

    def perform(self, actions: np.ndarray) -> np.ndarray:
        for actuate, inner in self._stages:
            actions = inner.clipped(actuate(actions))
        return self._own.for_env(actions)


def _build(entry: Mapping[str, Any], spaces: Spaces) -> Change:
    if len(entry) != 1:
        raise InputError(f"give each variant a list entry of its own, not {entry}")
    ((name, argument),) = entry.items()
    variant = _validating(name)
    try:
        if isinstance(argument, Mapping):
            return variant(spaces, **argument)
        return variant(spaces, argument)
    except ValidationError as error:
        first = error.errors()[0]
        key = f"{first['loc'][0]}: " if isinstance(argument, Mapping) else ""
        raise InputError(f"variant {name}: {key}{first['msg']}, not {argument!r}") from None
    except ValueError as error:
        raise InputError(f"variant {name}: {error}") from None


@cache
def _validating(name: str) -> Callable[..., Change]:
    return validate_call(config={"arbitrary_types_allowed": True})(find("variant", name, VARIANTS))
