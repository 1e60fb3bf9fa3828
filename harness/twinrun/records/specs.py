"""A suite as a target names it: its options, and what its plug-in declares before anything is loaded."""

import difflib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from twinrun import plugins
from twinrun.errors import BadInput
from twinrun.records.values import Text, Value

GROUP = "twinrun.suites"

# Any spec can be read for these, and any may spell them out with these values, whatever its suite takes.
_IDLE: dict[str, Any] = {
    **dict.fromkeys(("limit", "floor", "metric", "thinking", "max_tokens", "shots", "tolerance")),
    **dict.fromkeys(("long_tokens", "data", "language", "seconds", "voice", "audio_tokens", "token_ms")),
    **dict.fromkeys(("informational", "chat", "fixed_shots", "stream"), False),
    **dict(margin=None, script=None, concurrency=32, releases={}, limits={}),
}


class _NamesData:
    pass


Location = Annotated[Text, _NamesData]
"""A path, or a name on the hub. In a fix, `./` is the fix's folder. A service admits only its own roots."""


class SuiteSpec(Value):
    """A suite's name and options. `SuiteSpec(name=...)` gives the subclass that the suite declares."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    change_no_answer: ClassVar[frozenset[str]] = frozenset()
    """Options that stored samples need not match: they only judge, or the `protocol` stands for them."""

    name: Text

    def __new__(cls, /, **keys: Any) -> Self:
        name = keys.get("name")
        return object.__new__(kind_of(name).options if cls is SuiteSpec and isinstance(name, str) else cls)  # type: ignore[return-value]

    if TYPE_CHECKING:
        # A run acts on these three, where a suite declares them.
        informational: bool = False
        floor: float | None = None
        chat: bool = False
    else:

        def __getattr__(self, key):
            return _IDLE[key] if key in _IDLE else super().__getattr__(key)

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_suite_declares(cls, value: Any, handler: Callable[[Any], Self]) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if not (isinstance(value, dict) and isinstance(name := value.get("name"), str)):
            return handler(value)
        if cls is SuiteSpec:
            return kind_of(name).options.model_validate(value)
        given = {key: it for key, it in value.items() if not (it is None and key in _IDLE)}
        for key in [key for key in given if key not in cls.model_fields]:
            if not _is_idle(key, given.pop(key)):
                close = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                advice = f"; did you mean `{close[0]}`?" if close else ""
                raise ValueError(f"`{key}` means nothing to the suite `{name}`{advice}")
        return handler(given)

    @classmethod
    def locations(cls) -> list[str]:
        """The options that hold a `Location` or a `Path`, or several."""
        fields = cls.model_fields.items()
        return [key for key, field in fields if any(map(_names_data, (field.annotation, *field.metadata)))]

    def fix_files(self) -> dict[str, str]:
        """By option, the files that have to be in the fix's folder."""
        return {}

    def manner(self) -> dict[str, Any]:
        """The options that hold as well for a suite of the same plug-in, if a run names that instead."""
        return {}


class ScoredSpec(SuiteSpec):
    """The options of most suites that give a score."""

    limit: int | None = Field(None, ge=1)
    """Ask only the first so many questions."""
    concurrency: int = Field(32, ge=1, le=4096)
    """Requests in flight."""
    informational: bool = False
    """The score is shown and decides nothing."""


@dataclass(frozen=True, kw_only=True)
class SuiteKind:
    summary: str
    options: type[SuiteSpec]
    default: tuple[str, ...] = ()
    """The names that it adds to a target that lists no suites."""
    order: int = 50
    """Among the default suites, a lower one is asked earlier."""
    completes: bool = True
    """Whether its models complete a prompt, which an arm then has to do before it is asked anything else."""
    has_answers: bool = True
    """Whether its samples are for reading, and not only measurements."""
    audio: Literal["questions", "answers"] | None = None
    """Which of the two can be listened to."""
    dissects: bool = False
    """Whether it compares the arms' modules, and so gives a target its `numerics`."""
    takes_other_names: bool = False
    """Whether it gets every name that is no plug-in's. Only one of twinrun's own can."""
    serves: ClassVar[bool] = True
    """Whether it asks a server. One that does not is alone in its target."""


@dataclass(frozen=True)
class Installed:
    entry: plugins.Entry
    kind: SuiteKind
    code: str | None
    """A hash of an outside package's files, as they were when it was imported."""


def installed(name: str) -> Installed:
    """The plug-in that answers to this name of a suite."""
    if entry := plugins.find(GROUP, name):
        return _load(entry)
    entries = (entry for each in plugins.names(GROUP) if (entry := _unless_disputed(each)) and entry.built_in)
    if found := next((it for it in map(_load, entries) if it.kind.takes_other_names), None):
        return found
    raise BadInput("The installed twinrun does not list its own suites. Install it again.")


def kind_of(name: str) -> SuiteKind:
    return installed(name).kind


def kinds() -> dict[str, SuiteKind]:
    """An outside plug-in that is broken is left out. The fault is for whoever names it to hear."""
    found = {}
    for name in plugins.names(GROUP):
        try:
            found[name] = kind_of(name)
        except BadInput:
            if plugins.is_built_in(GROUP, name):
                raise
    return found


def default_suites() -> tuple[str, ...]:
    in_order = sorted(kinds().values(), key=lambda kind: kind.order)
    return tuple(dict.fromkeys(name for kind in in_order for name in kind.default))


def suite_keys(name: str) -> set[str]:
    """The options that this suite takes."""
    return set(kind_of(name).options.model_fields) - {"name"}


def listed_as(result: str) -> str:
    """The name by which to ask for a suite of a run's result. One plug-in may give `NAME` and `NAME-PART`."""
    owners = [name for name in plugins.names(GROUP) if f"{result}-".startswith(f"{name}-")]
    return max(owners, key=len, default=result)


def _unless_disputed(name: str) -> plugins.Entry | None:
    try:
        return plugins.find(GROUP, name)
    except BadInput:
        return None


@cache
def _load(entry: plugins.Entry) -> Installed:
    kind = entry.load(SuiteKind)
    if kind.options is SuiteSpec or not (
        isinstance(kind.options, type) and issubclass(kind.options, SuiteSpec)
    ):
        raise BadInput(f"The `options` of the plug-in `{entry.name}` must be a subclass of SuiteSpec.")
    if entry.built_in:
        return Installed(entry, kind, None)
    digest = hashlib.sha256()
    for file in _files_of(entry.path.partition(":")[0].partition(".")[0]):
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return Installed(entry, kind, digest.hexdigest())


def _files_of(package: str) -> Iterator[Path]:
    if spec := find_spec(package):
        folders = spec.submodule_search_locations
        paths = (
            [path for it in folders for path in Path(it).rglob("*")] if folders else [Path(str(spec.origin))]
        )
        yield from sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)


def _is_idle(key: str, value: object) -> bool:
    try:
        return key in _IDLE and bool(TypeAdapter(type(_IDLE[key])).validate_python(value) == _IDLE[key])
    except ValidationError:
        return False


def _names_data(annotation: object) -> bool:
    return annotation is _NamesData or annotation is Path or any(map(_names_data, get_args(annotation)))


if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "DEFAULT_SUITES":
            return default_suites()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
