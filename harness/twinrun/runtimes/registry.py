"""Find a runtime by its name, and make the providers of its nodes from its settings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from twinrun import plugins
from twinrun.errors import BadInput
from twinrun.records.documents import validate
from twinrun.runtimes.adapter import adapted
from twinrun.runtimes.provider import AnyProvider, Provider

GROUP = "twinrun.runtimes"
DEFAULT, WITHOUT_AN_ENGINE, FOR_URLS = "docker", "process", "endpoint"
FLAT_KEYS = {
    DEFAULT: {"nodes": "nodes"},
    FOR_URLS: {"api_key": "endpoint_api_key", "api_keys": "endpoint_api_keys"},
}
"""The keys of a runtime's table that may also stand at the top of the settings, and their names there."""


def names() -> list[str]:
    return plugins.names(GROUP)


def require(name: str) -> plugins.Entry:
    """Imports nothing."""
    if entry := plugins.find(GROUP, name):
        return entry
    installed = ", ".join(names()) or "none, so reinstall twinrun"
    raise BadInput(f"There is no runtime `{name}`. These are installed: {installed}.")


def find(name: str) -> type[AnyProvider]:
    entry = require(name)
    found = entry.load(type)
    return found if issubclass(found, Provider) else adapted(found, entry)


def working() -> Iterator[type[AnyProvider]]:
    """The fault of any other is for whoever chooses it to hear."""
    for name in names():
        with suppress(BadInput):
            yield find(name)


def providers(name: str, table: Mapping[str, object], cache: Path) -> Sequence[AnyProvider]:
    """One for each node."""
    kind = find(name)
    settings = validate(table, kind.Settings, f"The settings of the runtime {name}")
    try:
        return kind.for_nodes(name, settings, cache)
    except TypeError as error:
        raise BadInput(f"The runtime `{name}` is incomplete: {error}. Repair its package.") from error
