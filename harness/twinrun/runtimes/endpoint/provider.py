"""The plug-in for servers that already run. A request that names URLs gets it, whatever the settings say."""

from pydantic import Field, SecretStr

from twinrun.records.values import Value
from twinrun.runtimes.endpoint.runtime import EndpointRuntime
from twinrun.runtimes.provider import Provider, Say


class EndpointSettings(Value):
    api_key: SecretStr | None = None
    api_keys: dict[str, SecretStr] = Field(default_factory=dict)
    """By URL, so that no request can have a key sent to another server. These outrank `api_key`."""


class EndpointProvider(Provider[EndpointSettings]):
    Settings = EndpointSettings
    pins_images = True
    name = "local"
    label = "this machine"

    def open(self, run_id: str, owner: str, say: Say) -> EndpointRuntime:
        key = self.settings.api_key
        own = {url: each.get_secret_value() for url, each in self.settings.api_keys.items()}
        return EndpointRuntime(key.get_secret_value() if key else None, own)

    def pinned(self, image: str, say: Say, *, moves: bool) -> str:
        """Nothing tells what a server runs, so it is only seen to answer."""
        return self.open("pin", "", say).stock(image, [], []).name

    def keeps(self, image: str) -> bool:
        return False
