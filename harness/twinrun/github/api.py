"""Requests to GitHub's API through githubkit, and what its refusals mean.

Replies are read into small models of our own, since Gitea's lack fields that githubkit's models demand.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Self, TypeVar

import httpx2
from pydantic import BaseModel, StringConstraints, TypeAdapter, ValidationError

from twinrun.errors import BadInput, Unreachable
from twinrun.files.text import MIB
from twinrun.patches.patch import MAX_DIFF_BYTES

if TYPE_CHECKING:
    from githubkit import BaseAuthStrategy, GitHubCore
    from httpx import Response

VLLM = "vllm-project/vllm"
BY_HAND = "Save it with `git diff BASE...HEAD`, and give that file as `--patch`."
JSON = "application/vnd.github+json"
_TIMEOUT_S = 60.0
# What GitHub asks for where it names no time.
_PAUSE_S = 60

Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
_Reply = TypeVar("_Reply")


@dataclass(frozen=True)
class App:
    id: str
    private_key: str = field(repr=False)


Credentials = str | App | None


class Refused(BadInput):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RateLimited(Unreachable):
    def __init__(self, message: str, wait_s: float) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class _Installation(BaseModel):
    id: int


class Client:
    """It tries nothing twice: only the caller knows how long it can wait, and whether a write still holds."""

    def __init__(self, base_url: httpx2.URL, credentials: Credentials) -> None:
        self.base_url, self.credentials = base_url, credentials
        self._open: dict[str | None, GitHubCore[BaseAuthStrategy]] = {}
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def send(
        self, method: str, path: str, name: str, *, accept: str = JSON, body: object = None
    ) -> tuple[bytes, bool]:
        """The reply, and whether it has a next page. `name` is what messages call the thing."""
        # githubkit takes a second to import, and most commands never call GitHub.
        from githubkit.exception import RequestError, RequestFailed
        from httpx import HTTPError

        headers, data = {"Accept": accept, "X-GitHub-Api-Version": "2022-11-28"}, bytearray()
        try:
            sent = self._github(path).request(method, path, json=body, headers=headers, stream=True)
            with closing(sent.raw_response) as reply:
                for chunk in reply.iter_bytes():
                    data += chunk
                    if len(data) > MAX_DIFF_BYTES:
                        raise BadInput(
                            f"{name} is over the limit of {MAX_DIFF_BYTES // MIB} MiB. Compare two images."
                        )
        except (RequestError, HTTPError) as error:
            # The refusal of an App's token comes wrapped in the failure of the request that needed it.
            cause = error if isinstance(error, RequestFailed) else getattr(error, "exc", error)
            if isinstance(cause, RequestFailed):
                raise self._refusal(cause.response.raw_response, name) from None
            verb = f"fetch {name} from" if method == "GET" else f"send {name} to"
            raise Unreachable(f"Cannot {verb} {self.base_url.host}: {cause}. Try again.") from None
        return bytes(data), "next" in reply.links

    def parse(self, data: bytes, name: str, model: type[_Reply]) -> _Reply:
        try:
            return TypeAdapter(model).validate_json(data)
        except ValidationError as error:
            raise Unreachable(
                f"{self.base_url.host} gave a reply unlike GitHub's for {name}. Check TWINRUN_GITHUB_URL."
            ) from error

    def _github(self, path: str) -> "GitHubCore[BaseAuthStrategy]":
        """An App is itself on two routes, and on the others its installation on the repository."""
        from githubkit import GitHubCore

        repository: str | None = "/".join(path.split("/")[1:3])
        if not isinstance(self.credentials, App) or path in ("app", f"repos/{repository}/installation"):
            repository = None
        if repository not in self._open:
            github = GitHubCore(
                self._authentication(repository),
                base_url=str(self.base_url),
                user_agent="twinrun",
                timeout=_TIMEOUT_S,
                # A renamed repository redirects. The token is not sent on to another host.
                follow_redirects=True,
                http_cache=False,
                auto_retry=False,
            )
            self._open[repository] = self._closing.enter_context(github)
        return self._open[repository]

    def _authentication(self, repository: str | None) -> "BaseAuthStrategy":
        from githubkit import AppAuthStrategy, TokenAuthStrategy, UnauthAuthStrategy

        if not isinstance(app := self.credentials, App):
            return TokenAuthStrategy(app) if app else UnauthAuthStrategy()
        as_app = AppAuthStrategy(app.id, app.private_key)
        if repository is None:
            return as_app
        name = f"installation of the App {app.id} on {repository}"
        return as_app.as_installation(read(self, f"repos/{repository}/installation", name, _Installation).id)

    def _refusal(self, response: "Response", name: str) -> BadInput | Unreachable:
        status, headers = response.status_code, response.headers
        spent = headers.get("x-ratelimit-remaining") == "0"
        if status == 429 or (
            status == 403 and (spent or "retry-after" in headers or "rate limit" in response.text)
        ):
            when, wait_s = "later", float(_PAUSE_S)
            if (seconds := headers.get("retry-after", "")).isdecimal():
                when, wait_s = f"in {seconds} s", float(seconds)
            elif spent and re.fullmatch(r"\d{1,10}", reset := headers.get("x-ratelimit-reset", "")):
                moment = datetime.fromtimestamp(int(reset), UTC)
                when, wait_s = f"after {moment:%H:%M} UTC", (moment - datetime.now(UTC)).total_seconds()
            more = "" if self.credentials else ", or set TWINRUN_GITHUB_TOKEN"
            message = f"GitHub's rate limit stopped the request for {name}. Try again {when}{more}."
            return RateLimited(message, max(wait_s, 1))
        is_app = isinstance(self.credentials, App)
        if status == 404:
            private = "install the App there" if is_app else "set TWINRUN_GITHUB_TOKEN if it is private"
            return Refused(f"GitHub has no {name}. Check it, or {private}.", status)
        if status in (406, 422) and response.request.method == "GET":
            return Refused(
                f"GitHub will not make the diff of {name}, which may be too large. {BY_HAND}", status
            )
        if status in (401, 403, 422, 423):
            check = "the App's key" if is_app else "TWINRUN_GITHUB_TOKEN"
            message = f"GitHub refused the request for {name} (HTTP {status})."
            return Refused(f"{message} Check {check} and its permissions.", status)
        return Unreachable(f"GitHub answered HTTP {status} for {name}. Try again.")


def connect(api_url: str, token: Credentials) -> Client:
    if isinstance(token, App):
        _require_a_key(token)
    elif (token := (token or "").strip()) and not re.fullmatch(r"[!-~]+", token):
        raise BadInput("TWINRUN_GITHUB_TOKEN has spaces or other characters that no token has.")
    try:
        url = httpx2.URL(api_url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise BadInput("TWINRUN_GITHUB_URL must be an address that starts with https:// or http://.")
    return Client(url, token)


def read(client: Client, path: str, name: str, model: type[_Reply]) -> _Reply:
    return client.parse(get(client, path, name, JSON), name, model)


def read_pages(client: Client, path: str, name: str, model: type[list[_Reply]]) -> Iterator[_Reply]:
    for number in itertools.count(1):
        data, has_more = client.send("GET", f"{path}?per_page=100&page={number}", name)
        yield from client.parse(data, name, model)
        if not has_more:
            return


def get(client: Client, path: str, name: str, accept: str) -> bytes:
    return client.send("GET", path, name, accept=accept)[0]


def _require_a_key(app: App) -> None:
    from jwt import InvalidKeyError
    from jwt.algorithms import RSAAlgorithm

    try:
        is_private = hasattr(RSAAlgorithm(RSAAlgorithm.SHA256).prepare_key(app.private_key), "sign")
    except (InvalidKeyError, ValueError, TypeError):
        is_private = False
    if not is_private:
        raise BadInput(
            "TWINRUN_GITHUB_APP_KEY must be the text of the App's private key, as in its .pem file."
        )
