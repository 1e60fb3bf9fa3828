"""Requests that carry audio: speech from vllm-omni 0.18 to 0.30, and recordings to vLLM."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from twinrun.suites.client import Client, Upload
from twinrun.suites.replies import NoAnswerError, as_text, choices_of, text_of, unless_given_up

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
    return client.post("/v1/audio/speech", body, lambda reply: Spoken(text, [_read_audio(reply)]))


def answer_aloud(client: Client, prompt: str, *, stream: bool, **settings: Any) -> Spoken:
    messages = [{"role": "user", "content": prompt}]
    # The audio's own `transcript` is always empty.
    body = {**settings, "messages": messages, "modalities": ["text", "audio"], "stream": stream}
    return client.post(_CHAT, body, _read_stream if stream else _read_whole)


def transcribe(client: Client, recording: Upload, **settings: Any) -> str:
    body = {**settings, "response_format": "json"}
    return client.post("/v1/audio/transcriptions", body, _read_transcript, recording)


def transcribe_by_chat(client: Client, recording: Upload, instruction: str, **settings: Any) -> str:
    name, data = recording
    audio = {"data": base64.b64encode(data).decode(), "format": PurePath(name).suffix.removeprefix(".")}
    content = [{"type": "input_audio", "input_audio": audio}, {"type": "text", "text": instruction}]
    # vllm-omni would otherwise speak the transcript too.
    return client.chat([{"role": "user", "content": content}], modalities=["text"], **settings).text or ""


def _read_audio(reply: bytes) -> bytes:
    """No audio file starts as JSON does."""
    if reply.startswith(b"{"):
        with suppress(ValueError):
            unless_given_up(json.loads(reply))
    return reply


def _read_transcript(reply: bytes) -> str:
    return text_of(unless_given_up(json.loads(reply)).get("text"))


def _read_whole(reply: bytes) -> Spoken:
    """0.18 gives the text and the audio a choice each, and 0.30 one choice with both."""
    messages = [choice["message"] for choice in choices_of(json.loads(reply))]
    if all(message.get("content") is None and not message.get("audio") for message in messages):
        raise NoAnswerError("with neither text nor audio")
    text = "".join(as_text(message.get("content")) or "" for message in messages)
    return Spoken(text, [_decoded(message["audio"]["data"]) for message in messages if message.get("audio")])


def _read_stream(reply: bytes) -> Spoken:
    """`finish_reason` is no end: 0.18 puts one on every chunk of audio."""
    text, chunks = [], []
    for event in _events(reply):
        for choice in event["choices"]:
            content = as_text(choice["delta"].get("content")) or ""
            if event.get("modality") == "audio":
                chunks.append(_decoded(content))
            else:
                text.append(content)
    if not (text or chunks):
        raise NoAnswerError("with neither text nor audio")
    return Spoken("".join(text), chunks)


def _events(reply: bytes) -> list[Any]:
    lines = [line.removeprefix(b"data:").strip() for line in reply.splitlines() if line.startswith(b"data:")]
    if b"[DONE]" not in lines:
        raise NoAnswerError(f"but ended its stream before [DONE], after {len(lines)} events")
    try:
        return [unless_given_up(json.loads(line)) for line in lines[: lines.index(b"[DONE]")]]
    except NoAnswerError as error:
        raise NoAnswerError(f"but ended its stream {error}") from error


def _decoded(data: str) -> bytes:
    """What is not base64 is passed on as it is, and so is found to be no audio."""
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        return data.encode(errors="replace")
