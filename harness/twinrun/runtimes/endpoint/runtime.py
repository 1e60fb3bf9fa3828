"""Arms that are servers somebody else started. Nothing can be proved about what they run."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from twinrun.errors import BadInput
from twinrun.records.gpus import Gpu
from twinrun.records.targets import is_endpoint
from twinrun.runtimes.base import Build, Disk, Event, Files, Launch, Running
from twinrun.runtimes.endpoint import lookups


class EndpointRuntime:
    name = "endpoint"
    starts_servers = False

    def __init__(self, api_key: str | None, by_url: Mapping[str, str] | None = None) -> None:
        self._api_key, self._keys = api_key, {_root(url): key for url, key in (by_url or {}).items()}

    def _key_of(self, url: str) -> str | None:
        return self._keys.get(url, self._api_key)

    def close(self) -> None:
        """The servers are not ours to stop."""

    @property
    def disk(self) -> Disk:
        raise BadInput("A server that already runs has its checkpoint, and twinrun cannot read it.")

    def gpus(self) -> list[Gpu]:
        return []

    def wait_until_freed(self, gpus: Sequence[Gpu]) -> None:
        """It is given none."""

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        if not is_endpoint(image):
            raise BadInput(f"The endpoint runtime starts no server, and {image} is no URL.")
        url = _root(image)
        models = lookups.models(url, self._key_of(url))
        return Build(url, models=models, versions={"vllm": lookups.version(url, self._key_of(url))})

    def patched(self, stock: Build, files: Files) -> Build:
        raise BadInput(f"{stock.name} already runs, so it cannot be patched. Give an image.")

    def start(self, launch: Launch) -> AbstractContextManager[Running]:
        return nullcontext(_Endpoint(launch.build.name, self._key_of(launch.build.name)))


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


@dataclass(frozen=True)
class _Endpoint:
    url: str
    api_key: str | None

    def exit_code(self) -> None:
        return None

    def log(self) -> str:
        return ""

    def events(self) -> list[Event]:
        return []
