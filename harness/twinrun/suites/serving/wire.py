"""One request of any kind, and its reply as a whole, even where it came as a stream."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from twinrun.suites import replies
from twinrun.suites.client import Client, Reply

Body = Mapping[str, Any]

_DATA, _DONE = "data:", "[DONE]"


@dataclass(frozen=True)
class Position:
    logprob: float
    """Of the token that was generated."""
    likeliest: Mapping[str, float]


@dataclass(frozen=True)
class Said:
    choices: Sequence[Reply]
    cut: bool
    """By the token limit. A tool call that is cut can still have the finish reason `tool_calls`."""
    streamed: bool
    """As a stream that was properly ended."""
    positions: Sequence[Position]
    """Of the first choice, if log-probabilities were asked for."""

    @property
    def reply(self) -> Reply:
        return self.choices[0]

    @property
    def text(self) -> str:
        return self.reply.text or ""

    @property
    def nll(self) -> dict[str, list[float]]:
        """As a gauge's reading, if there is one."""
        return {"nll": [-fmean(at.logprob for at in self.positions)]} if self.positions else {}


def send(client: Client, body: Body, *, cold: bool = False) -> Said:
    """A `cold` request finds nothing in the prefix cache."""
    path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    usage = {"stream_options": {"include_usage": True}} if body.get("stream") else {}
    return client.offer(
        path, {"temperature": 0, "seed": 1234, **body, **usage}, partial(_read, body), cold=cold
    )


def _read(body: Body, content: bytes) -> Said:
    lines = content.decode().split("\n")
    events = [line.removeprefix(_DATA).strip() for line in lines if line.startswith(_DATA)]
    chunks = [replies.unless_given_up(json.loads(event)) for event in events if event != _DONE]
    whole = _joined(chunks) if events else json.loads(content)
    choices = sorted(replies.choices_of(whole), key=lambda choice: choice.get("index", 0))
    read = replies.read_chat if "messages" in body else replies.read_completion
    said = [read({**whole, "choices": [choice]}) for choice in choices]
    used, limit = (whole.get("usage") or {}).get("completion_tokens"), body.get("max_tokens")
    at_limit = len(said) == 1 and used is not None and used == body.get("max_completion_tokens", limit)
    cut = at_limit or any(reply.finish_reason == "length" for reply in said)
    return Said(said, cut, events[-1:] == [_DONE], _positions(choices[0].get("logprobs") or {}))


def _joined(chunks: Sequence[Any]) -> dict[str, Any]:
    """As OpenAI's client does it: every text is appended, a tool's name too."""
    choices: dict[int, dict[str, Any]] = {}
    for part in (part for chunk in chunks for part in chunk["choices"]):
        message: dict[str, Any] = {"content": "", "reasoning": "", "tool_calls": []}
        choice = choices.setdefault(part["index"], {"index": part["index"], "text": "", "message": message})
        delta, message = part.get("delta") or {}, choice["message"]
        choice["text"] += part.get("text") or ""
        message["content"] += delta.get("content") or ""
        message["reasoning"] += delta.get("reasoning") or delta.get("reasoning_content") or ""
        for piece in delta.get("tool_calls") or ():
            calls = message["tool_calls"]
            if piece["index"] == len(calls):
                calls.append({"type": "function", "function": {"name": "", "arguments": ""}})
            for key in ("name", "arguments"):
                calls[piece["index"]]["function"][key] += (piece.get("function") or {}).get(key) or ""
        choice |= {key: part[key] for key in ("finish_reason", "stop_reason") if part.get(key)}
    return {"choices": list(choices.values()), "usage": chunks[-1].get("usage") if chunks else None}


def _positions(found: Any) -> list[Position]:
    if "content" in found:
        rows = [
            (at["logprob"], {top["token"]: top["logprob"] for top in at["top_logprobs"]})
            for at in found["content"] or ()
        ]
    else:
        rows = list(zip(found.get("token_logprobs") or (), found.get("top_logprobs") or (), strict=False))
    return [
        Position(_finite(own), {token: _finite(value) for token, value in top.items()})
        for own, top in rows
        # Nothing predicts the first token of an echoed prompt.
        if top is not None
    ]


def _finite(value: float) -> float:
    if not abs(value) < float("inf"):
        raise ValueError("not finite")
    return float(value)
