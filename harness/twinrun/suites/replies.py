"""What a server's reply says, and whether it is an answer at all."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from twinrun.errors import Inconclusive
from twinrun.records.samples import Sample

# What Python says when vLLM tries to put NaN into a reply.
_NOT_JSON = "Out of range float values"
_NOT_FINITE = "a log-probability is not finite"
_IMPOSSIBLE = "its log-probabilities are impossible"
# What vLLM reports in place of minus infinity.
_CLAMPED = -9999.0
# A log-softmax in float32 errs by far less, and one in bfloat16 leaves a sum within 1% of 1.
_ROUNDING_NATS, _MOST_PROBABILITY = 1e-3, 1.05
# No model is sure of how a text begins. It can be sure of its own words, and of a passage that it has seen.
_SURE_OF_A_PROMPT, _SURE_OF_ITS_OWN, _SURE_OF_AN_ENDING = 4, 16, 256
# vLLM's other reasons (`stop`, `length`, `tool_calls`, `repetition`) end an answer that the model gave.
_GIVEN_UP = ("abort", "error")
_REFUSALS = (400, 404, 405, 413, 422, 501)


class RequestFailed(Inconclusive):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """None when no HTTP error came back: no connection, no answer in time, or a malformed one."""

    @property
    def refused(self) -> bool:
        """Whether the server does not take such a request."""
        return self.status in _REFUSALS and not self.non_finite

    @property
    def non_finite(self) -> bool:
        """Whether the server failed because the model computed NaN or infinity."""
        return _NOT_JSON in str(self) or _NOT_FINITE in str(self)

    @property
    def impossible(self) -> bool:
        """Whether it gave finite numbers that cannot be log-probabilities."""
        return _IMPOSSIBLE in str(self)


class NoAnswerError(Exception):
    """A reply with HTTP 200 is no answer. The client adds the route, and hides its key."""


@dataclass(frozen=True)
class Reply:
    text: str | None
    finish_reason: str | None
    reasoning: str | None = None
    tool_calls: Sequence[Mapping[str, Any]] = ()
    """As the server gave them."""
    stop_string: str | None = None
    """The one that ended the text, and is not part of it."""

    def answering(self, asked: Sample, **fields: Any) -> Sample:
        """The sample with all that the reply says, and with `fields`, such as its `scores`."""
        said = {"answer": self.text, "reasoning": self.reasoning, "finish_reason": self.finish_reason}
        return asked.model_copy(update={**said, "tool_calls": list(map(dict, self.tool_calls)), **fields})


@dataclass(frozen=True)
class Scored:
    """One entry a token. Every value is finite; a prompt's first token, which nothing predicts, has 0."""

    tokens: list[int]
    logprobs: list[float]
    best: list[int]
    """The likeliest token at each position."""
    text: str


def as_text(value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError("not text")
    # A JSON escape can hold half a surrogate pair, which no database or file would take.
    return value and value.encode(errors="replace").decode()


def error_message(body: Any) -> object:
    """Older releases give the error's fields at the top, and newer ones under `error`."""
    error = body.get("error") or body if isinstance(body, dict) else body
    return error.get("message", error) if isinstance(error, dict) else error


def unless_given_up(reply: Any) -> Any:
    """A reply, or an event of a stream, unless it says that the server gave the request up."""
    if reply.get("error") or reply.get("object") == "error":
        raise NoAnswerError(f"with an error: {error_message(reply)}")
    for choice in reply.get("choices") or ():
        if (reason := choice.get("finish_reason")) in _GIVEN_UP:
            raise NoAnswerError(f"with the finish reason `{reason}`")
    return reply


def choices_of(reply: Any) -> Any:
    if not (choices := unless_given_up(reply)["choices"]):
        raise NoAnswerError("with no choices")
    return choices


def text_of(value: object) -> str:
    if (text := as_text(value)) is None:
        raise NoAnswerError("with no text")
    return text


def read_completion(reply: Any) -> Reply:
    choice = choices_of(reply)[0]
    text, finish_reason = text_of(choice.get("text")), as_text(choice.get("finish_reason"))
    return Reply(text, finish_reason, stop_string=_stop_string(choice))


def read_chat(reply: Any) -> Reply:
    choice = choices_of(reply)[0]
    message, finish_reason = choice["message"], as_text(choice.get("finish_reason"))
    reasoning = as_text(message.get("reasoning") or message.get("reasoning_content"))
    calls = tuple(map(_storable, message.get("tool_calls") or ()))
    # A reasoning parser keeps a turn's opening tokens to itself, and a low limit may allow no others.
    withheld = finish_reason == "length" and (reply.get("usage") or {}).get("completion_tokens")
    read = as_text if reasoning or calls or withheld else text_of
    return Reply(read(message.get("content")), finish_reason, reasoning, calls, _stop_string(choice))


def read_echo(reply: Any, tokens: Sequence[int]) -> Scored:
    scored, count = _read_scored(reply, echoed=True), len(tokens)
    if scored.tokens[:count] != list(tokens):
        raise NoAnswerError("but did not echo the tokens that it was given")
    predicted = scored.logprobs[1:count]
    if len(predicted) >= _SURE_OF_A_PROMPT and min(predicted) > -_ROUNDING_NATS:
        raise _impossible(f"all {len(predicted)} of a text are zero")
    if len(predicted) >= _SURE_OF_AN_ENDING and not any(predicted[-_SURE_OF_AN_ENDING:]):
        raise _impossible(f"the last {_SURE_OF_AN_ENDING} of a text are zero")
    return Scored(scored.tokens[:count], scored.logprobs[:count], scored.best[:count], scored.text)


def read_generated(reply: Any, count: int) -> Scored:
    scored = _read_scored(reply, echoed=False)
    if len(scored.tokens) != count:
        raise NoAnswerError(f"but gave {len(scored.tokens)} tokens in place of {count}")
    if count >= _SURE_OF_ITS_OWN and not any(scored.logprobs):
        raise _impossible(f"all {count} of a text are zero")
    return scored


def _storable(call: Any) -> dict[str, Any]:
    return dict(json.loads(text_of(json.dumps(dict(call), ensure_ascii=False, allow_nan=False))))


def _read_scored(reply: Any, *, echoed: bool) -> Scored:
    def number(token: str) -> int:
        return int(token.removeprefix("token_id:"))

    choice = choices_of(reply)[0]
    found = choice["logprobs"]
    rows = list(zip(found["tokens"], found["token_logprobs"], found["top_logprobs"], strict=True))
    if echoed:
        rows[0] = rows[0][0], 0.0, {rows[0][0]: 0.0}
    for token, own, top in rows:
        _check_position(token, own, top)
    return Scored(
        tokens=[number(token) for token, _, _ in rows],
        logprobs=[float(value) for _, value, _ in rows],
        # The text's own token wins a tie, as it does in lm-eval.
        best=[
            number(token if own >= max(top.values()) else max(top, key=top.get)) for token, own, top in rows
        ],
        text=text_of(choice.get("text")),
    )


def _check_position(token: str, own: float, top: dict[str, float]) -> None:
    for value in (own, *top.values()):
        # A JSON writer may turn NaN into null.
        if value is None or not _CLAMPED < value < math.inf:
            raise NoAnswerError(f"but {_NOT_FINITE}")
        if value > _ROUNDING_NATS:
            raise _impossible(f"one is {value:+.3g}, and none can be above zero")
    if (total := sum(map(math.exp, (top | {token: own}).values()))) > _MOST_PROBABILITY:
        raise _impossible(f"the probabilities at one position add up to {total:.2f}")


def _impossible(why: str) -> NoAnswerError:
    return NoAnswerError(f"but {_IMPOSSIBLE}: {why}")


def _stop_string(choice: Any) -> str | None:
    """vLLM's `stop_reason` may also be the number of a token."""
    reason = choice.get("stop_reason")
    return as_text(reason) if isinstance(reason, str) else None
