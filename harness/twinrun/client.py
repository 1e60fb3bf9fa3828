"""Requests to one running vLLM server."""

import ipaddress
import math
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import openai

from twinrun.errors import Inconclusive

# Seconds before each retry. Short, because a server that is overloaded queues rather than refuses.
_PAUSES = (0.1, 0.5, 2.0)
_HEALTH_TIMEOUT_S = 3.0
_CONNECT_TIMEOUT_S = 10.0
_LOOKUP_TIMEOUT_S = 30.0
_MAX_MESSAGE = 500
# What Python says when vLLM tries to put NaN into a reply.
_NOT_JSON = "Out of range float values"
_NOT_FINITE = "a log-probability is not finite"
# What vLLM reports in place of minus infinity.
_CLAMPED = -9999.0

_Result = TypeVar("_Result")
Upload = tuple[str, bytes]
"""A file's name and content."""


class RequestFailed(Inconclusive):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """None when no HTTP error came back: no connection, no answer in time, or a malformed one."""

    @property
    def non_finite(self) -> bool:
        """Whether the server failed because the model computed NaN or infinity."""
        return _NOT_JSON in str(self) or _NOT_FINITE in str(self)


@dataclass(frozen=True)
class Reply:
    text: str | None
    finish_reason: str | None
    reasoning: str | None = None


@dataclass(frozen=True)
class Scored:
    """One entry a token. Every value is finite; a prompt's first token, which nothing predicts, has 0."""

    tokens: list[int]
    logprobs: list[float]
    best: list[int]
    """The likeliest token at each position."""
    text: str


class Client:
    def __init__(
        self,
        url: str,
        *,
        api_key: str | None,
        model: str,
        timeout: float,
        alive: Callable[[], bool] = lambda: True,
    ) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.model = model
        self._api_key = api_key
        self._timeout = timeout
        self._alive = alive
        self._closed = threading.Event()
        self._last_answer, self._hung = time.monotonic(), False
        http = openai.DefaultHttpxClient(
            trust_env=not _is_loopback(self.url),
            follow_redirects=False,
            event_hooks={"response": [self._drop_if_closed]},
            # The default pool would quietly cap the concurrency that a suite asks for.
            limits=type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, keepalive_expiry=2.0),
        )
        # Given no key, the library would send the user's OPENAI_API_KEY. Its retries cannot ask `alive`.
        self._openai = openai.OpenAI(
            base_url=self.url, api_key=api_key or "none", timeout=timeout, max_retries=0, http_client=http
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self._openai.close()

    def healthy(self) -> bool:
        try:
            self._send("/health", None, _HEALTH_TIMEOUT_S)
        except RequestFailed:
            return False
        return True

    def models(self) -> list[str]:
        return self._request("/v1/models", None, lambda reply: [str(card["id"]) for card in reply["data"]])

    def version(self) -> str | None:
        try:
            return self._request("/version", None, lambda reply: str(reply["version"]))
        except RequestFailed:
            return None

    def complete(self, prompt: str, **settings: Any) -> Reply:
        return self._request("/v1/completions", {**settings, "prompt": prompt}, _read_completion)

    def chat(self, messages: Sequence[Mapping[str, Any]], **settings: Any) -> Reply:
        return self._request("/v1/chat/completions", {**settings, "messages": messages}, _read_chat)

    def tokenize(self, text: str, *, special: bool = True) -> tuple[list[int], int]:
        """The text's tokens, and how many the server takes at most. `special` adds BOS, if there is one."""
        body = {"prompt": text, "add_special_tokens": special}
        return self._request(
            "/tokenize", body, lambda reply: ([int(t) for t in reply["tokens"]], int(reply["max_model_len"]))
        )

    def score(self, tokens: Sequence[int]) -> Scored:
        """The log-probability of each of these tokens, read as a prompt."""
        body = {**_WITH_LOGPROBS, "prompt": list(tokens), "max_tokens": 1, "echo": True}
        count = len(tokens)
        scored = self._request("/v1/completions", body, lambda reply: _read_scored(reply, echoed=True))
        if scored.tokens[:count] != list(tokens):
            raise RequestFailed("/v1/completions did not echo the tokens that it was given")
        return Scored(scored.tokens[:count], scored.logprobs[:count], scored.best[:count], scored.text)

    def generate(self, tokens: Sequence[int], count: int) -> Scored:
        """The next `count` tokens, with the log-probabilities reported while decoding them."""
        body = {**_WITH_LOGPROBS, "prompt": list(tokens), "max_tokens": count, "ignore_eos": True}
        scored = self._request("/v1/completions", body, lambda reply: _read_scored(reply, echoed=False))
        if len(scored.tokens) != count:
            raise RequestFailed(f"/v1/completions gave {len(scored.tokens)} tokens in place of {count}")
        return scored

    def post(
        self, path: str, body: dict[str, Any], read: Callable[[bytes], _Result], file: Upload | None = None
    ) -> _Result:
        """`read` gets the reply as it came. With a `file`, the request is a form."""
        return self._request(path, body, read, raw=True, file=file)

    def brief(self, said: object) -> str:
        """What a server said, fit for a message."""
        text = str(said).replace(self._api_key, "***") if self._api_key else str(said)
        return re.sub(r"\s+", " ", text)[:_MAX_MESSAGE]

    def _request(
        self,
        path: str,
        body: dict[str, Any] | None,
        read: Callable[[Any], _Result],
        *,
        raw: bool = False,
        file: Upload | None = None,
    ) -> _Result:
        timeout = self._timeout if body else min(self._timeout, _LOOKUP_TIMEOUT_S)
        pauses = iter(_PAUSES)
        while True:
            if self._hung:
                raise RequestFailed(f"The server answered nothing for {self._timeout:g} s")
            try:
                reply = self._send(path, body and {**body, "model": self.model}, timeout, raw=raw, file=file)
                self._last_answer = time.monotonic()
                break
            except RequestFailed as failure:
                if body and isinstance(failure.__cause__, openai.APITimeoutError):
                    self._notice_a_hang()
                pause = next(pauses, None)
                if pause is None or not _may_pass(failure) or not self._still_there_after(pause):
                    raise
        try:
            return read(reply)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise RequestFailed(f"{path} gave a reply unlike vLLM's: {self.brief(reply)}") from error

    def _drop_if_closed(self, _: object) -> None:
        """Closing the pool misses a connection that is just opening. Leaving its reply unread closes it."""
        if self._closed.is_set():
            raise RequestFailed("The request was abandoned")

    def _notice_a_hang(self) -> None:
        """Waiting out every retry of every request to a hung server would take hours."""
        if time.monotonic() - self._last_answer >= self._timeout:
            try:
                body = {"model": self.model, "prompt": "1", "max_tokens": 1}
                self._send("/v1/completions", body, self._timeout)
                self._last_answer = time.monotonic()
            except RequestFailed as failure:
                self._hung = self._hung or isinstance(failure.__cause__, openai.APITimeoutError)

    def _still_there_after(self, pause: float) -> bool:
        return self._alive() and not self._closed.wait(pause) and self._alive()

    def _send(
        self,
        path: str,
        body: dict[str, Any] | None,
        timeout: float,
        *,
        raw: bool = False,
        file: Upload | None = None,
    ) -> object:
        options: openai.RequestOptions = {
            "timeout": openai.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_S))
        }
        if file:
            options["headers"] = {"Content-Type": "multipart/form-data"}
        try:
            if body is None:
                return self._openai.get(path, cast_to=object, options=options)
            files = [("file", file)] if file else None
            return self._openai.post(
                path, cast_to=bytes if raw else object, body=body, files=files, options=options
            )
        except openai.APIStatusError as error:
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            message = f"{path} answered HTTP {error.status_code}: {self.brief(said)}"
            raise RequestFailed(message, error.status_code) from error
        except openai.APITimeoutError as error:
            raise RequestFailed(f"{path} did not answer within {timeout:g} s") from error
        except openai.APIError as error:
            raise RequestFailed(f"{path} did not answer: {self.brief(error.__cause__ or error)}") from error
        except ValueError as error:
            raise RequestFailed(f"{path} gave a reply that is not JSON") from error


_WITH_LOGPROBS = {"temperature": 0, "seed": 1234, "logprobs": 1, "return_tokens_as_token_ids": True}


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _may_pass(failure: RequestFailed) -> bool:
    """NaN is never retried: a second try that happened to work would hide it."""
    status = failure.status
    return not failure.non_finite and (status is None or status in (408, 429) or status >= 500)


def as_text(value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError("not text")
    # A JSON escape can hold half a surrogate pair, which no database or file would take.
    return value and value.encode(errors="replace").decode()


def _read_completion(reply: Any) -> Reply:
    choice = reply["choices"][0]
    return Reply(as_text(choice["text"]), as_text(choice.get("finish_reason")))


def _read_chat(reply: Any) -> Reply:
    choice = reply["choices"][0]
    message = choice["message"]
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    return Reply(as_text(message.get("content")), as_text(choice.get("finish_reason")), as_text(reasoning))


def _read_scored(reply: Any, *, echoed: bool) -> Scored:
    def number(token: str) -> int:
        return int(token.removeprefix("token_id:"))

    choice = reply["choices"][0]
    found = choice["logprobs"]
    rows = list(zip(found["tokens"], found["token_logprobs"], found["top_logprobs"], strict=True))
    if echoed:
        rows[0] = rows[0][0], 0.0, {rows[0][0]: 0.0}
    # A JSON writer may turn NaN into null.
    if not all(
        v is not None and _CLAMPED < v < math.inf for _, own, top in rows for v in (own, *top.values())
    ):
        raise RequestFailed(f"/v1/completions answered, but {_NOT_FINITE}")
    return Scored(
        tokens=[number(token) for token, _, _ in rows],
        logprobs=[float(value) for _, value, _ in rows],
        # The text's own token wins a tie, as it does in lm-eval.
        best=[
            number(token if own >= max(top.values()) else max(top, key=top.get)) for token, own, top in rows
        ],
        text=as_text(choice["text"]) or "",
    )
