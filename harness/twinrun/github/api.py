"""Requests to GitHub's API, and what its refusals mean."""

import re
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import httpx2
from pydantic import BaseModel, StringConstraints, ValidationError

from twinrun.errors import BadInput, Unreachable
from twinrun.files.text import MIB
from twinrun.patches.patch import MAX_DIFF_BYTES

VLLM = "vllm-project/vllm"
BY_HAND = "Save it with `git diff BASE...HEAD`, and give that file as `--patch`."
_TIMEOUT_S = 60.0

Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
_Reply = TypeVar("_Reply", bound=BaseModel)


def connect(api_url: str, token: str | None) -> httpx2.Client:
    headers = {"User-Agent": "twinrun", "X-GitHub-Api-Version": "2022-11-28"}
    if token := (token or "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise BadInput("TWINRUN_GITHUB_TOKEN has spaces or other characters that no token has.")
        headers["Authorization"] = f"Bearer {token}"
    try:
        url = httpx2.URL(api_url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise BadInput("TWINRUN_GITHUB_URL must be an address that starts with https:// or http://.")
    # A renamed repository redirects. The token is not sent on to another host.
    return httpx2.Client(base_url=url, headers=headers, timeout=_TIMEOUT_S, follow_redirects=True)


def read(client: httpx2.Client, path: str, name: str, model: type[_Reply]) -> _Reply:
    try:
        return model.model_validate_json(get(client, path, name, "application/vnd.github+json"))
    except ValidationError as error:
        raise Unreachable(
            f"{client.base_url.host} gave a reply unlike GitHub's for {name}. Check TWINRUN_GITHUB_URL."
        ) from error


def get(client: httpx2.Client, path: str, name: str, accept: str) -> bytes:
    body = bytearray()
    try:
        with client.stream("GET", path, headers={"Accept": accept}) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_DIFF_BYTES:
                    raise BadInput(
                        f"{name} is over the limit of {MAX_DIFF_BYTES // MIB} MiB. Compare two images."
                    )
    except httpx2.HTTPError as error:
        raise Unreachable(f"Cannot fetch {name} from {client.base_url.host}: {error}. Try again.") from error
    if response.status_code != 200:
        raise _refusal(response, body.decode(errors="replace"), name)
    return bytes(body)


def _refusal(response: httpx2.Response, body: str, name: str) -> BadInput | Unreachable:
    status, headers = response.status_code, response.headers
    spent = headers.get("x-ratelimit-remaining") == "0"
    if status == 429 or (status == 403 and (spent or "retry-after" in headers or "rate limit" in body)):
        when = "later"
        if (seconds := headers.get("retry-after", "")).isdecimal():
            when = f"in {seconds} s"
        elif spent and re.fullmatch(r"\d{1,10}", reset := headers.get("x-ratelimit-reset", "")):
            when = f"after {datetime.fromtimestamp(int(reset), UTC):%H:%M} UTC"
        more = "" if "authorization" in response.request.headers else ", or set TWINRUN_GITHUB_TOKEN"
        return Unreachable(f"GitHub's rate limit stopped the request for {name}. Try again {when}{more}.")
    if status == 404:
        return BadInput(f"GitHub has no {name}. Check it, or set TWINRUN_GITHUB_TOKEN if it is private.")
    if status in (401, 403):
        return BadInput(f"GitHub refused the request for {name} (HTTP {status}). Check TWINRUN_GITHUB_TOKEN.")
    if status in (406, 422):
        return BadInput(f"GitHub will not make the diff of {name}, which may be too large. {BY_HAND}")
    return Unreachable(f"GitHub answered HTTP {status} for {name}. Try again.")
