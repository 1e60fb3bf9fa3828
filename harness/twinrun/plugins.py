"""Find what installed packages add to twinrun, by the group and the name of an entry point."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TypeVar

from twinrun.errors import BadInput

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Entry:
    group: str
    name: str
    path: str
    """`module:object`."""
    distribution: str
    version: str

    @property
    def built_in(self) -> bool:
        return self.distribution == "twinrun"

    def load(self, kind: type[_Kind]) -> _Kind:
        what = f"The plug-in `{self.name}` of {self.distribution} {self.version}"
        try:
            found = resolve_name(self.path)
        except (Exception, SystemExit) as error:
            raise BadInput(
                f"{what} cannot be loaded: {type(error).__name__}: {error}. Repair or reinstall that package."
            ) from error
        if not isinstance(found, kind):
            raise BadInput(f"{what} names {self.path}, which must be a {kind.__name__}.")
        return found


def names(group: str) -> list[str]:
    """Imports nothing, so a broken plug-in is listed too."""
    return sorted({entry.name for entry in _entries(group, *sys.path)})


def find(group: str, name: str) -> Entry | None:
    found = [entry for entry in _entries(group, *sys.path) if entry.name == name]
    if len(found) > 1:
        owners = " and ".join(sorted(entry.distribution for entry in found))
        raise BadInput(f"The packages {owners} each have a plug-in `{name}` in {group}. Uninstall one.")
    return found[0] if found else None


def is_built_in(group: str, name: str) -> bool:
    return any(entry.built_in for entry in _entries(group, *sys.path) if entry.name == name)


def working(group: str, kind: type[_Kind]) -> dict[str, _Kind]:
    """Those that load, by name. The fault of any other is for whoever asks for it to hear."""
    loaded = {}
    for name in names(group):
        try:
            if entry := find(group, name):
                loaded[name] = entry.load(kind)
        except BadInput:
            continue
    return loaded


@cache
def _entries(group: str, *_search_path: str) -> tuple[Entry, ...]:
    """Reading every package's metadata takes tens of milliseconds, so it is done once for a search path."""
    return tuple(
        Entry(group, point.name, point.value.partition("[")[0].strip(), point.dist.name, point.dist.version)
        for point in entry_points(group=group)
        if point.dist
    )
