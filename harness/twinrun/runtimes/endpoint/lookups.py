"""Ask a server that already runs what it serves."""

import ipaddress
import json
import time
from contextlib import suppress
from typing import Any

import httpx2

from twinrun import redaction
from twinrun.errors import BadInput, Unreachable

_TIMEOUT_S = 30
_PAUSES_S = (0.5, 2.0)
_SHOWN = 500
_UNLIKE_VLLM = (ValueError, LookupError, TypeError, RecursionError)


def models(url: str, api_key: str | None) -> list[str]:
    content = _get(url, "/v1/models", api_key)
    try:
        return [str(card["id"]) for card in json.loads(content)["data"]]
    except _UNLIKE_VLLM as error:
        said = f"/v1/models gave a reply unlike vLLM's: {content.decode(errors='replace')}"
        raise _unreachable(url, said, api_key) from error


def version(url: str, api_key: str | None) -> str | None:
    with suppress(BadInput, Unreachable, *_UNLIKE_VLLM):
        return str(json.loads(_get(url, "/version", api_key))["version"])
    return None


def _get(url: str, path: str, api_key: str | None) -> bytes:
    for pause in (0, *_PAUSES_S):
        time.sleep(pause)
        try:
            status, content = _exchange(url + path, api_key)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError) as error:
            said = f"{path} did not answer: {error}"
            continue
        if httpx2.codes.is_success(status):
            return content
        if status in (401, 403):
            raise BadInput(
                f"{url} refuses the API key. Set TWINRUN_ENDPOINT_API_KEY, or give each URL its own in "
                "`endpoint_api_keys`."
            )
        said = f"{path} answered HTTP {status}: {content.decode(errors='replace')}"
        if status < 500 and status not in (408, 429):
            break
    raise _unreachable(url, said, api_key)


def _exchange(url: str, api_key: str | None) -> tuple[int, bytes]:
    """The library's timeout starts again with every byte, so the whole reply has a deadline too."""
    deadline, content = time.monotonic() + _TIMEOUT_S, b""
    options: dict[str, Any] = {"headers": {"Authorization": f"Bearer {api_key}"}} if api_key else {}
    direct = _is_loopback(httpx2.URL(url).host)
    with httpx2.stream("GET", url, timeout=_TIMEOUT_S, trust_env=not direct, **options) as reply:
        for chunk in reply.iter_bytes():
            if time.monotonic() > deadline:
                raise TimeoutError(f"its reply took over {_TIMEOUT_S} s")
            content += chunk
        return reply.status_code, content


def _unreachable(url: str, said: str, api_key: str | None) -> Unreachable:
    said = " ".join(redaction.hide(said, {api_key} if api_key else set()).split())
    return Unreachable(f"No vLLM server answers at {url}: {said[:_SHOWN]}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
