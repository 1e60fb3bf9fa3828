"""Requests that carry audio: speech from vllm-omni 0.18 to 0.30, and recordings to vLLM."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

from twinrun.client import Client, RequestFailed, Upload, as_text

_CHAT = "/v1/chat/completions"


@dataclass(frozen=True)
class Spoken:
    text: str
    """What was meant to be said."""
    chunks: list[bytes]
    """Each should be a whole audio file. Nothing here checks that."""


def read_aloud(client: Client, text: str, *, stream: bool, **settings: Any) -> Spoken:
    # With `stream` alone, 0.18 sends bytes and 0.30 events. With the format alone, 0.30 streams anyway.
    streaming = {"stream": True, "stream_format": "audio"} if stream else {}
    body = {**settings, **streaming, "input": text, "response_format": "wav"}
    return client.post("/v1/audio/speech", body, lambda reply: Spoken(text, [reply]))


def answer_aloud(client: Client, prompt: str, *, stream: bool, **settings: Any) -> Spoken:
    messages = [{"role": "user", "content": prompt}]
    # The audio's own `transcript` is always empty.
    body = {**settings, "messages": messages, "modalities": ["text", "audio"], "stream": stream}
    return client.post(_CHAT, body, partial(_read_stream, client) if stream else _read_whole)


def transcribe(client: Client, recording: Upload, **settings: Any) -> str:
    body = {**settings, "response_format": "json"}
    return client.post(
        "/v1/audio/transcriptions", body, lambda reply: as_text(json.loads(reply)["text"]) or "", recording
    )


def transcribe_by_chat(client: Client, recording: Upload, instruction: str, **settings: Any) -> str:
    name, data = recording
    audio = {"data": base64.b64encode(data).decode(), "format": PurePath(name).suffix.removeprefix(".")}
    content = [{"type": "input_audio", "input_audio": audio}, {"type": "text", "text": instruction}]
    # vllm-omni would otherwise speak the transcript too.
    return client.chat([{"role": "user", "content": content}], modalities=["text"], **settings).text or ""


def _read_whole(reply: bytes) -> Spoken:
    """0.18 gives the text and the audio a choice each, and 0.30 one choice with both."""
    messages = [choice["message"] for choice in json.loads(reply)["choices"]]
    text = "".join(as_text(message.get("content")) or "" for message in messages)
    return Spoken(text, [_decoded(message["audio"]["data"]) for message in messages if message.get("audio")])


def _read_stream(client: Client, reply: bytes) -> Spoken:
    """`finish_reason` is no end: 0.18 puts one on every chunk of audio."""
    text, chunks = [], []
    for event in _events(client, reply):
        for choice in event["choices"]:
            content = as_text(choice["delta"].get("content")) or ""
            if event.get("modality") == "audio":
                chunks.append(_decoded(content))
            else:
                text.append(content)
    return Spoken("".join(text), chunks)


def _events(client: Client, reply: bytes) -> Iterator[Any]:
    lines = [line.removeprefix(b"data:").strip() for line in reply.splitlines() if line.startswith(b"data:")]
    if b"[DONE]" not in lines:
        raise RequestFailed(f"{_CHAT} ended its stream before [DONE], after {len(lines)} events")
    for event in map(json.loads, lines[: lines.index(b"[DONE]")]):
        if error := event.get("error"):
            said = error.get("message", error) if isinstance(error, dict) else error
            raise RequestFailed(f"{_CHAT} ended its stream with an error: {client.brief(said)}")
        yield event


def _decoded(data: str) -> bytes:
    """What is not base64 is passed on as it is, and so is found to be no audio."""
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        return data.encode(errors="replace")
