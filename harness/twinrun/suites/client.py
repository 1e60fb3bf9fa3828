"""Requests to one running vLLM server."""

import copy
import json
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from twinrun.suites import replies
from twinrun.suites.connection import Connection, TimedOut, Upload
from twinrun.suites.inside import Within
from twinrun.suites.replies import NoAnswerError, Reply, RequestFailed, Scored, as_text

__all__ = ["Client", "Reply", "RequestFailed", "Scored", "Upload", "as_text"]

# Seconds before each retry. Short, because a server that is overloaded queues rather than refuses.
_PAUSES = (0.1, 0.5, 2.0)
# A request that has used up its time twice is not tried again.
_MOST_TIMEOUTS = 2
_HEALTH_TIMEOUT_S = 3.0
_LOOKUP_TIMEOUT_S = 30.0
# A task's repeats take the seeds that follow its own.
_SEEDS_A_PASS = 1_000_000
_SALT = "cache_salt"
_BAD_REQUEST = (400, 422)
_COMPLETIONS = "/v1/completions"
_WITH_LOGPROBS = {"temperature": 0, "seed": 1234, "logprobs": 1, "return_tokens_as_token_ids": True}

_Result = TypeVar("_Result")


class _BadReply(RequestFailed):
    """It came whole and with HTTP 200."""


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
        self._timeout = timeout
        self._alive = alive
        self._connection = Connection(self.url, api_key)
        self._seed_shift = 0
        self._salt: str | None = None
        self.arm: Within | None = None
        """Set if twinrun started the server."""
        self._counting = threading.Lock()
        self.tries = 0
        """Of requests with a body. Looking up the server's health, models or version is not counted."""
        self.failed_tries = 0
        """Also those that a retry mended."""
        self.server_errors = 0
        """The failed tries that the server itself answered badly: HTTP 500, or 200 with no answer."""
        self.refusals = 0
        """The failed tries that it refused as bad requests. The rest may be the network's doing."""
        self.first_failure: str | None = None
        """The first server error, if there is one."""
        self.slowest = 0.0
        """The share of the timeout that the longest try took."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def for_pass(self, number: int) -> Self:
        """The same connection, with that pass's seeds, a cold prefix cache and counts that start at zero."""
        view = copy.copy(self)
        view._seed_shift = (number - 1) * _SEEDS_A_PASS
        # Random, since a server that twinrun did not start may remember an earlier run.
        view._salt = secrets.token_hex(16)
        view.tries = view.failed_tries = view.server_errors = view.refusals = 0
        view.first_failure, view.slowest = None, 0.0
        return view

    def within(self, arm: Within | None) -> Self:
        view = copy.copy(self)
        view.arm = arm
        return view

    @property
    def hung(self) -> bool:
        """Whether the server answered nothing for a whole timeout, and then not even a trivial request."""
        return self._connection.hung

    @property
    def stalled(self) -> bool:
        """Whether it never answered some request, although it may answer others."""
        return self._connection.stalled

    def healthy(self) -> bool:
        try:
            self._connection.send("/health", None, _HEALTH_TIMEOUT_S)
        except RequestFailed:
            return False
        return True

    def models(self) -> list[str]:
        return self._json("/v1/models", None, lambda reply: [str(card["id"]) for card in reply["data"]])

    def version(self) -> str | None:
        try:
            return self._json("/version", None, lambda reply: str(reply["version"]))
        except RequestFailed:
            return None

    def metrics(self) -> str:
        return self._request("/metrics", None, bytes.decode)

    def complete(self, prompt: str, **settings: Any) -> Reply:
        return self._generation(_COMPLETIONS, {**settings, "prompt": prompt}, replies.read_completion)

    def chat(self, messages: Sequence[Mapping[str, Any]], **settings: Any) -> Reply:
        return self._generation("/v1/chat/completions", {**settings, "messages": messages}, replies.read_chat)

    def tokenize(self, text: str, *, special: bool = True) -> tuple[list[int], int]:
        """The text's tokens, and how many the server takes at most. `special` adds BOS, if there is one."""
        body = {"prompt": text, "add_special_tokens": special}
        return self._json(
            "/tokenize", body, lambda reply: ([int(t) for t in reply["tokens"]], int(reply["max_model_len"]))
        )

    def score(self, tokens: Sequence[int]) -> Scored:
        """The log-probability of each of these tokens, read as a prompt."""
        body = {**_WITH_LOGPROBS, "prompt": list(tokens), "max_tokens": 1, "echo": True}
        return self._generation(_COMPLETIONS, body, partial(replies.read_echo, tokens=tokens))

    def generate(self, tokens: Sequence[int], count: int) -> Scored:
        """The next `count` tokens, with the log-probabilities reported while decoding them."""
        body = {**_WITH_LOGPROBS, "prompt": list(tokens), "max_tokens": count, "ignore_eos": True}
        return self._generation(_COMPLETIONS, body, partial(replies.read_generated, count=count))

    def post(
        self, path: str, body: dict[str, Any], read: Callable[[bytes], _Result], file: Upload | None = None
    ) -> _Result:
        """`read` gets the reply as it came. With a `file`, the request is a form."""
        return self._request(path, body, read, file)

    def offer(
        self, path: str, body: dict[str, Any], read: Callable[[bytes], _Result], *, cold: bool = False
    ) -> _Result:
        """As `post`, for a request that the server need not support: a refusal counts as no failed try.

        A `cold` one finds nothing in the prefix cache.
        """
        salt = secrets.token_hex(16) if cold else self._salt
        return self._salted(body, salt, lambda sent: self._request(path, sent, read, may_refuse=True))

    def brief(self, said: object) -> str:
        """What a server said, fit for a message."""
        return self._connection.brief(said)

    def _generation(self, path: str, body: dict[str, Any], read: Callable[[Any], _Result]) -> _Result:
        return self._salted(body, self._salt, lambda sent: self._json(path, sent, read))

    def _salted(
        self, body: dict[str, Any], salt: str | None, send: Callable[[dict[str, Any]], _Result]
    ) -> _Result:
        if salt and self._connection.takes_salt:
            try:
                return send({**body, _SALT: salt})
            except RequestFailed as failure:
                if not _refuses_salt(failure):
                    raise
                self._connection.takes_salt = False
        return send(body)

    def _json(self, path: str, body: dict[str, Any] | None, read: Callable[[Any], _Result]) -> _Result:
        return self._request(path, body, lambda content: read(replies.unless_given_up(json.loads(content))))

    def _request(
        self,
        path: str,
        body: dict[str, Any] | None,
        read: Callable[[bytes], _Result],
        file: Upload | None = None,
        may_refuse: bool = False,
    ) -> _Result:
        if body:
            body = {**body, "model": self.model}
            if isinstance(body.get("seed"), int):
                body["seed"] += self._seed_shift
        timeout = self._timeout if body else min(self._timeout, _LOOKUP_TIMEOUT_S)
        pauses, timeouts = iter(_PAUSES), 0
        while True:
            if self.hung:
                raise RequestFailed(f"The server answered nothing for {self._timeout:g} s")
            began = time.monotonic()
            try:
                content = self._connection.send(path, body, timeout, file)
                self._connection.last_answer = time.monotonic()
                result = self._read(path, content, read)
            except RequestFailed as failure:
                if (may_refuse and failure.refused) or (body and _SALT in body and _refuses_salt(failure)):
                    raise
                self._count(body, failure, began)
                if body and isinstance(failure, TimedOut):
                    self._notice_a_hang()
                    if (timeouts := timeouts + 1) == _MOST_TIMEOUTS:
                        self._connection.stalled = True
                        raise
                pause = next(pauses, None)
                if pause is None or not _may_pass(failure) or not self._still_there_after(pause):
                    raise
            else:
                self._count(body, None, began)
                return result

    def _read(self, path: str, content: bytes, read: Callable[[bytes], _Result]) -> _Result:
        try:
            return read(content)
        except NoAnswerError as error:
            raise _BadReply(f"{path} answered HTTP 200, {self.brief(error)}") from error
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            said = self.brief(content.decode(errors="replace"))
            raise _BadReply(f"{path} gave a reply unlike vLLM's: {said}") from error

    def _count(self, body: dict[str, Any] | None, failure: RequestFailed | None, began: float) -> None:
        if body is None or self._connection.closed.is_set():
            return
        with self._counting:
            self.tries += 1
            self.slowest = max(self.slowest, (time.monotonic() - began) / self._timeout)
            if failure:
                erred = failure.status == 500 or isinstance(failure, _BadReply)
                if self.first_failure is None or (erred and not self.server_errors):
                    self.first_failure = str(failure)
                self.failed_tries += 1
                self.server_errors += erred
                self.refusals += failure.status in _BAD_REQUEST

    def _notice_a_hang(self) -> None:
        """Waiting out every retry of every request to a hung server would take hours."""
        connection, asked_at = self._connection, time.monotonic()
        if asked_at - connection.last_answer < self._timeout:
            return
        body = {"model": self.model, "prompt": "1", "max_tokens": 1}
        try:
            connection.send(_COMPLETIONS, body, self._timeout)
            connection.last_answer = time.monotonic()
        except RequestFailed as failure:
            if isinstance(failure, TimedOut) and connection.last_answer < asked_at:
                connection.hung = True

    def _still_there_after(self, pause: float) -> bool:
        return self._alive() and not self._connection.closed.wait(pause) and self._alive()


def _refuses_salt(failure: RequestFailed) -> bool:
    """vLLM ignores a field that it does not know, but its V0 engine knows this one and refuses it."""
    return failure.status in _BAD_REQUEST and _SALT in str(failure)


def _may_pass(failure: RequestFailed) -> bool:
    """Wrong numbers are never retried: a second try that happened to work would hide them."""
    if failure.non_finite or failure.impossible:
        return False
    return failure.status is None or failure.status in (408, 429) or failure.status >= 500
