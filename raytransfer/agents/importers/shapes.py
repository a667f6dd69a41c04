"""From the shape of a task's observations to the shape that an agent was trained on."""

from torch import nn

from raytransfer.agents.importers.layers import ChannelsFirst
from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout


def channels_first(layout: Layout, shape: tuple[int, ...], name: str) -> list[nn.Module]:
    """Layers that give `shape`: the observations' own, or that of their planes, channels first."""
    raw = layout.raw_shape
    if shape == raw:
        return []
    if len(raw) == 3 and shape == (raw[2], *raw[:2]):
        return [ChannelsFirst()]
    if layout.pixels and shape == layout.state_shape:
        moved = [ChannelsFirst()] if layout.channels_last else []
        return [*moved, nn.Flatten(), nn.Unflatten(1, shape)]
    raise wrong_observations(name, f"of shape {shape}", raw)


def wrong_observations(name: str, taken: object, given: object) -> InputError:
    return InputError(
        f"{name} takes observations {taken}, and the task gives {given}; name an env that has the "
        "wrappers it was trained with"
    )
