"""Streams: the chunks have to add up to the whole reply."""

from functools import partial
from typing import Any

from twinrun.suites.offered import Kind
from twinrun.suites.serving.cases import NO_THINKING, Case, Check, Server, Try
from twinrun.suites.serving.texts import NAMES

_TOKENS = 24
# Most vocabularies split several of these characters over tokens.
_MULTI_BYTE = ["Grüße aus Köln, 你好世界!", "🦜 naïve café 🧭 ok", "Ελλάδα → 鰻丼 ✓", "ｶﾀｶﾅ и 𝄞 música"]
# Each stop string spans tokens. Some of the texts first come close to it, and one never gets there.
_STOPPED = [
    ("one, two; three, four; STOP five", "; STO", "one, two; three, four"),
    ("red green greeting blue", "greet", "red green "),
    ("north 東京 south 東北 west", "東北", "north 東京 south "),
    ("the end is near", "near at hand", "the end is near"),
]


def _whole_and_streamed(server: Server, body: dict[str, Any]) -> tuple[Try, Try]:
    whole, streamed = (server.ask(body | {"stream": stream}, cold=True) for stream in (False, True))
    return whole, streamed


def _adds_up(body: dict[str, Any], server: Server) -> Try:
    whole, streamed = _whole_and_streamed(server, body | {"max_tokens": _TOKENS})

    def gist(tried: Try) -> list[str | None]:
        reply = tried.said.reply
        # A chat's parsers trim the whole reply's ends, and cannot do that to a stream.
        texts = [text or "" for text in (reply.text, reply.reasoning)]
        return [reply.finish_reason, *(map(str.strip, texts) if "messages" in body else texts)]

    return streamed.judged(adds_up=streamed.said.streamed and gist(whole) == gist(streamed))


def _gives(text: str, stop: str | None, expected: str, server: Server) -> Try:
    """The only choice is `text`, so any model has to write it."""
    body = {
        "messages": [{"role": "user", "content": f"Repeat this: {text}"}],
        "max_tokens": 64,
        **NO_THINKING,
    }
    both = _whole_and_streamed(server, body | {"stop": stop, "structured_outputs": {"choice": [text]}})
    if any(tried.said.cut and tried.said.reply.reasoning for tried in both):
        return both[1]
    return both[1].judged(exact=both[1].said.streamed and all(tried.said.text == expected for tried in both))


_FREE: list[dict[str, Any]] = [
    *({"messages": [{"role": "user", "content": f"Write a short greeting for {name}."}]} for name in NAMES),
    *({"prompt": f"{name} went to the market and"} for name in NAMES[:8]),
    *({"prompt": f"{name} wrote a letter. It", "stop": ["e t", "d. ", " and"]} for name in NAMES[:4]),
    *({"prompt": f"{text}\n" * 3} for text in _MULTI_BYTE),
]
STREAMS = Check(
    Kind.STREAMS,
    [
        *(Case(partial(_adds_up, b), "adds_up", "chat" if "messages" in b else "completions") for b in _FREE),
        *(Case(partial(_gives, text, None, text), "exact", "multi-byte text") for text in _MULTI_BYTE),
        *(Case(partial(_gives, *stopped), "exact", "stop strings") for stopped in _STOPPED),
    ],
)
