"""Single tries of requests to one server, each with a deadline for its whole reply."""

import ipaddress
import json
import re
import threading
import time
from concurrent.futures import Future, wait
from typing import Any
from urllib.parse import urlsplit

import httpx2

from twinrun.suites.replies import RequestFailed, error_message

_CONNECT_TIMEOUT_S = 10.0
_MAX_MESSAGE = 500

Upload = tuple[str, bytes]
"""A file's name and content."""


class TimedOut(RequestFailed):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(f"{path} did not answer within {timeout:g} s")


class Connection:
    """What all the passes over one server share."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self._api_key = api_key
        self.closed = threading.Event()
        self.last_answer = time.monotonic()
        self.hung = self.stalled = False
        self.takes_salt = True
        self._http = httpx2.Client(
            base_url=url,
            trust_env=not _is_loopback(url),
            # The default pool would quietly cap the concurrency that a suite asks for.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2.0),
        )

    def close(self) -> None:
        self.closed.set()
        self._http.close()

    def brief(self, said: object) -> str:
        text = str(said).replace(self._api_key, "***") if self._api_key else str(said)
        return re.sub(r"\s+", " ", text)[:_MAX_MESSAGE].encode(errors="replace").decode()

    def send(
        self, path: str, body: dict[str, Any] | None, timeout: float, file: Upload | None = None
    ) -> bytes:
        """The library's timeout starts again with every byte, so the deadline is kept from another thread."""
        outcome: Future[tuple[int, bytes]] = Future()

        def exchange() -> None:
            try:
                outcome.set_result(self._exchange(path, body, timeout, file))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=exchange, daemon=True).start()
        if wait([outcome], timeout).not_done:
            raise TimedOut(path, timeout)
        try:
            status, content = outcome.result()
        except RequestFailed:
            raise
        except httpx2.TimeoutException as error:
            raise TimedOut(path, timeout) from error
        except Exception as error:
            raise RequestFailed(f"{path} did not answer: {self.brief(error)}") from error
        if not httpx2.codes.is_success(status):
            raise RequestFailed(f"{path} answered HTTP {status}: {self.brief(_said(content))}", status)
        return content

    def _exchange(
        self, path: str, body: dict[str, Any] | None, timeout: float, file: Upload | None
    ) -> tuple[int, bytes]:
        deadline = time.monotonic() + timeout
        payload: dict[str, Any] = {"data": body, "files": {"file": file}} if file else {"json": body}
        with self._http.stream(
            "GET" if body is None else "POST",
            path,
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else None,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_S)),
            **payload,
        ) as response:
            # Closing the pool misses a connection that is just opening. Leaving its reply unread closes it.
            if self.closed.is_set():
                raise RequestFailed("The request was abandoned")
            chunks = []
            for chunk in response.iter_bytes():
                if time.monotonic() > deadline:
                    raise TimedOut(path, timeout)
                chunks.append(chunk)
            return response.status_code, b"".join(chunks)


def _said(content: bytes) -> object:
    try:
        return error_message(json.loads(content))
    except (RecursionError, ValueError):
        return content.decode(errors="replace")


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
