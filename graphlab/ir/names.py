"""Names that never repeat, for a file or a graph whose tensors are asked for by name."""

from collections import Counter


class Names:
    """Gives each name out once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._suffixes = Counter[str]()

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken or not name:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._taken.add(name)
        return name
