"""A provider for an entry point that names a bare `Runtime` class."""

import inspect
from typing import Any, cast

from twinrun import plugins
from twinrun.checkpoints.companions import Companion
from twinrun.errors import BadInput, NodeUnfit
from twinrun.records.values import Value
from twinrun.runtimes.base import Build, Runtime
from twinrun.runtimes.provider import AnyProvider, Provider, Say

_METHODS = ("gpus", "wait_until_freed", "stock", "patched", "start", "close")
_OFFERED = ("run_id", "owner", "cache", "say")


def adapted(kind: type, entry: plugins.Entry) -> type[AnyProvider]:
    """Its constructor gets those of `run_id`, `owner`, `cache` and `say` that it names."""
    what = f"The plug-in `{entry.name}` of {entry.distribution} names {entry.path}"
    if lacking := [name for name in _METHODS if not hasattr(kind, name)]:
        raise BadInput(f"{what}, which is no Provider, and as a Runtime lacks `{lacking[0]}`.")
    signature = inspect.signature(kind)
    taken = [name for name in _OFFERED if name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(taken))
    except TypeError as error:
        raise BadInput(f"{what}, which needs a Provider to make it: {error}.") from error

    class Adapter(Provider[Value]):
        def open(self, run_id: str, owner: str, say: Say) -> Runtime:
            offered = dict(zip(_OFFERED, (run_id, owner, self.cache, say), strict=True))
            runtime: Runtime = kind(**{name: offered[name] for name in taken})
            if not runtime.starts_servers or hasattr(runtime.disk, "companion"):
                return runtime
            return cast(Runtime, _Extended(runtime, disk=_Extended(runtime.disk, companion=_no_companion)))

    return Adapter


class _Extended:
    def __init__(self, inner: object, **more: object) -> None:
        self._inner = inner
        vars(self).update(more)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _no_companion(wanted: Companion, build: Build) -> None:
    raise NodeUnfit("This runtime fetches only the checkpoint.")
