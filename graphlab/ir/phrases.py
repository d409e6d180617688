"""Counts and lists as messages give them."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def closest(name: str, known: Iterable[str], most: int = 1) -> list[str]:
    """What a mistyped name may have been meant to be, the likeliest first."""
    import difflib  # Only an error needs it, and it takes 2 ms.

    return difflib.get_close_matches(name, list(known), most)


def some(items: Iterable[str], most: int) -> str:
    """The first items, and a count of the rest.

    >>> some("abcde", 2)
    'a, b and 3 more'
    """
    items = list(items)
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
