"""Thinning out the near copies that a search from many starts ends with."""

from collections.abc import Callable, Iterable


def distinct[T](ranked: Iterable[T], distance: Callable[[T, T], float], within: float) -> list[T]:
    """`ranked`, best first, without any item that lies `within` that distance of a better one."""
    kept: list[T] = []
    for item in ranked:
        if all(distance(item, better) > within for better in kept):
            kept.append(item)
    return kept
