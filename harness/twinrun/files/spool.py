"""A list that is kept on disk, so that memory does not grow with the number of questions."""

import operator
import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, overload

_Item = TypeVar("_Item")

_IN_MEMORY_BYTES = 64 * 1024


class Spool(Sequence[_Item]):
    """Each reading of an item gives a new copy of it."""

    def __init__(self, items: Iterable[_Item] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts = array("Q", [0])
        for item in items:
            self.append(item)

    def append(self, item: _Item) -> None:
        data = pickle.dumps(item)
        with self._lock:
            self._file.seek(self._starts[-1])
            self._file.write(data)
            self._starts.append(self._starts[-1] + len(data))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spool | list) and len(self) == len(other) and all(map(operator.eq, self, other))
        )

    def __iter__(self) -> Iterator[_Item]:
        return map(self._read, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> _Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[_Item]: ...

    def __getitem__(self, index: int | slice) -> _Item | list[_Item]:
        chosen = range(len(self))[index]
        return self._read(chosen) if isinstance(chosen, int) else list(map(self._read, chosen))

    def _read(self, index: int) -> _Item:
        with self._lock:
            self._file.seek(self._starts[index])
            data = self._file.read(self._starts[index + 1] - self._starts[index])
        item: _Item = pickle.loads(data)
        return item
