"""Counts and lists as messages give them."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def some(items: Iterable[str], most: int) -> str:
    """The first items, and a count of the rest.

    >>> some("abcde", 2)
    'a, b and 3 more'
    """
    items = list(items)
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
