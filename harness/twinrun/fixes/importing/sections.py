"""A file's keys, with a record of which were used, so that none can vanish unnoticed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from twinrun.errors import BadInput
from twinrun.records.targets import Target, Text

T = TypeVar("T")

TEXT: TypeAdapter[str] = TypeAdapter(Text)
ANY_TEXT = TypeAdapter(str)
FLAG = TypeAdapter(bool)
NUMBER: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(allow_inf_nan=False)])
COUNT: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0)])
POSITIVE: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=1)])
CONCURRENCY: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=1, le=4096)])
_MAPPING = TypeAdapter(dict[Any, Any])
_LIST = TypeAdapter(list[Any])

START_TIMEOUT = "How long twinrun waits for a server is its setting `start_timeout`."
REQUEST_TIMEOUT = "How long twinrun waits for an answer is its setting `request_timeout`."
_UNKNOWN = "A target has nothing that corresponds to it."


@dataclass(frozen=True)
class LeftOut:
    file: str
    key: str | None
    """None stands for the whole file."""
    reason: str


@dataclass(frozen=True)
class Imported:
    file: str
    target: Target | None
    left_out: list[LeftOut]


class Unusable(Exception):
    """The file is sound, but describes nothing that twinrun can run."""


class Section:
    """One mapping of a file. A key counts as carried once it is taken, unless it is then left."""

    def __init__(self, values: Mapping[Any, Any], file: str, path: str = "") -> None:
        self.file, self.path = file, path
        self._values = {str(key): value for key, value in values.items()}
        self._taken: set[str] = set()
        self._reasons: dict[str, list[str]] = {}
        self._children: dict[str, list[Section]] = {}
        self._dropped: str | None = None

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def untouched(self) -> list[str]:
        return [key for key in self if key not in self._taken and key not in self._reasons]

    def take(self, key: str, kind: TypeAdapter[T]) -> T | None:
        self._taken.add(key)
        value = self._values.get(key)
        return None if value is None else self._checked(key, value, kind)

    def require(self, key: str, kind: TypeAdapter[T]) -> T:
        value = self.take(key, kind)
        if value is None:
            raise self.bad(key, "is required")
        return value

    def holds_text(self, key: str) -> bool:
        return isinstance(self._values.get(key), str)

    def section(self, key: str) -> "Section":
        return self.adopt(key, self.take(key, _MAPPING) or {})

    def adopt(self, key: str, values: Mapping[Any, Any]) -> "Section":
        self._children[key] = [Section(values, self.file, self._name(key))]
        return self._children[key][0]

    def sections(self, key: str) -> "list[Section]":
        self._children[key] = [
            Section(
                self._checked(f"{key}[{index}]", item, _MAPPING), self.file, self._name(f"{key}[{index}]")
            )
            for index, item in enumerate(self.take(key, _LIST) or [])
        ]
        return self._children[key]

    def leave(self, key: str, reason: str) -> None:
        if key in self and reason not in self._reasons.setdefault(key, []):
            self._reasons[key].append(reason)

    def leave_all(self, reasons: Mapping[str, str]) -> None:
        for key, reason in reasons.items():
            self.leave(key, reason)

    def drop(self, reason: str) -> None:
        self._dropped = reason

    def remark(self, name: str, reason: str) -> None:
        """List something that the file depends on but does not hold."""
        self._reasons.setdefault(name, []).append(reason)

    def bad(self, key: str, problem: str) -> BadInput:
        return BadInput(f"{self.file}: {self._name(key)}: {problem}")

    def left_out(self) -> Iterator[LeftOut]:
        if self._dropped:
            yield LeftOut(self.file, self.path, self._dropped)
            return
        for key in dict.fromkeys([*self, *self._reasons]):
            for reason in self._reasons.get(key, [] if key in self._taken else [_UNKNOWN]):
                yield LeftOut(self.file, self._name(key), reason)
            for child in self._children.get(key, []):
                yield from child.left_out()

    def _name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def _checked(self, key: str, value: object, kind: TypeAdapter[T]) -> T:
        try:
            return kind.validate_python(value)
        except ValidationError as error:
            raise self.bad(key, error.errors()[0]["msg"]) from error
