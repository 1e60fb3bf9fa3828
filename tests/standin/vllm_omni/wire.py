"""Replies as vllm-omni 0.18.0 and 0.30.0 shape them."""

import base64
import io
import json
import wave

import numpy as np

# 25 tokens, as both releases stream them.
_CHUNK_S = 2
_UNKNOWN_SIZE = b"\xff" * 4
_USAGE = {"prompt_tokens": 40, "completion_tokens": 0, "total_tokens": 40}


def wav(samples, rate):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    return file.getvalue()


def endless_wav(samples, rate):
    whole = wav(samples, rate)
    return whole[:4] + _UNKNOWN_SIZE + whole[8:40] + _UNKNOWN_SIZE + whole[44:]


def whole_chat(old, text, samples, rate, encode):
    audio = {"id": "audio-0", "data": _base64(encode(samples, rate)), "expires_at": 0, "transcript": ""}
    if old:
        messages = [{"content": text, "audio": None}, {"content": None, "audio": audio}]
    else:
        messages = [{"content": text, "audio": audio}]
    choices = [
        {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
        | _metadata(old, samples, rate)
        for message in messages
    ]
    return json.dumps(_envelope("chat.completion", choices) | {"usage": _USAGE}).encode()


def streamed_chat(old, text, samples, rate, encode):
    words = [_delta("text", word, None) for word in ["", *text.replace(" ", "\0 ").split("\0")]]
    chunks = np.split(samples, range(_CHUNK_S * rate, len(samples), _CHUNK_S * rate))
    sounds = [
        _delta("audio", _base64(encode(chunk, rate)), "stop" if old else None, _metadata(old, chunk, rate))
        for chunk in chunks
    ]
    end = _delta("text", "", "stop") if old else _delta("audio", "", "stop")
    # The talker starts before the thinker has finished.
    events = [*words[:3], sounds[0], *words[3:], *([end, *sounds[1:]] if old else [*sounds[1:], end])]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"]).encode()


def _delta(modality, content, finish_reason, more=None):
    choice = {"index": 0, "delta": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return _envelope("chat.completion.chunk", [choice | (more or {})]) | {"modality": modality}


def _envelope(kind, choices):
    return {"id": "chatcmpl-0", "object": kind, "created": 0, "model": "standin", "choices": choices}


def _metadata(old, samples, rate):
    described = {"format": "wav", "sample_rate_hz": rate, "frame_count": len(samples), "channels": 1}
    return {} if old else {"audio_metadata": described}


def _base64(data):
    return base64.b64encode(data).decode()
