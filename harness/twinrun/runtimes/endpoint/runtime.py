"""Arms that are servers somebody else started. Nothing can be proved about what they run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from twinrun.errors import BadInput, Unreachable
from twinrun.records.gpus import Gpu
from twinrun.runtimes.base import Build, Disk, Event, Files, Launch, Running
from twinrun.suites.client import Client, RequestFailed

_TIMEOUT_S = 30


class EndpointRuntime:
    name = "endpoint"
    starts_servers = False

    def __init__(self, api_key: str | None) -> None:
        self._api_key = api_key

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
        with Client(image, api_key=self._api_key, model="", timeout=_TIMEOUT_S) as client:
            try:
                return Build(client.url, models=client.models(), versions={"vllm": client.version()})
            except RequestFailed as error:
                if error.status in (401, 403):
                    raise BadInput(f"{image} refuses the API key. Set TWINRUN_ENDPOINT_API_KEY.") from error
                raise Unreachable(f"No vLLM server answers at {image}: {error}") from error

    def patched(self, stock: Build, files: Files) -> Build:
        raise BadInput(f"{stock.name} already runs, so it cannot be patched. Give an image.")

    def start(self, launch: Launch) -> AbstractContextManager[Running]:
        return nullcontext(_Endpoint(launch.build.name, self._api_key))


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
