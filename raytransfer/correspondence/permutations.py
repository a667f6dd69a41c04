"""Words for a renumbering of actions or states."""

from collections.abc import Mapping


def describe_renumbering(was: Mapping[int, int], swapped: str, moved: str) -> list[str]:
    """A phrase for each swapped pair, and for each other number that changed.

    `was` gives each new number's old one. Both templates may use `{new}` and `{old}`.
    """
    phrases = []
    for new, old in was.items():
        if was.get(old) != new:
            phrases.append(moved.format(new=new, old=old))
        elif new < old:
            phrases.append(swapped.format(new=new, old=old))
    return phrases
