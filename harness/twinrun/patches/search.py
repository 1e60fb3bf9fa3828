"""Find runs of lines or tokens in a file, at a cost that does not grow with the file."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence


class Index:
    def __init__(self, items: list[str]) -> None:
        self._items = items
        self._places: dict[str, list[int]] = defaultdict(list)
        for at, item in enumerate(items):
            self._places[item].append(at)
        self.tried = 0
        """How many places the searches so far have looked at."""

    def find(self, wanted: list[str], start: int, end: int) -> list[int]:
        """Where `wanted` begins, wholly between `start` and `end`. Only its rarest item is looked up."""
        if not wanted:
            return []
        offset = min(range(len(wanted)), key=lambda at: len(self._places.get(wanted[at], ())))
        places: Sequence[int] = self._places.get(wanted[offset], ())
        first, last = (bisect_left(places, at + offset) for at in (start, end - len(wanted) + 1))
        starts = [at - offset for at in places[first:last]]
        self.tried += len(starts)
        return [at for at in starts if self._items[at : at + len(wanted)] == wanted]
