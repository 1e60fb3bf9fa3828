"""The kinds of request that a server takes, and which of them no suite has tried."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any

from twinrun import server_args
from twinrun.records.specs import SuiteSpec, kind_of


class Kind(StrEnum):
    CHAT = "chat"
    TOOLS = "tool calls"
    STRUCTURED = "structured output"
    STREAMS = "streams"
    SAMPLING = "sampling"
    LONG_CONTEXT = "long context"
    PREFIX_CACHE = "prefix cache"
    SIDE_BY_SIDE = "requests side by side"
    SPECULATIVE = "speculative decoding"
    IMAGES = "images"
    VIDEO = "video"
    AUDIO = "audio input"
    LORA = "LoRA adapters"
    EMBEDDINGS = "embeddings"
    RESPONSES = "the Responses API"


_OF_ANY_MODEL = {
    *(Kind.CHAT, Kind.STRUCTURED, Kind.STREAMS, Kind.SAMPLING),
    *(Kind.LONG_CONTEXT, Kind.PREFIX_CACHE, Kind.SIDE_BY_SIDE),
}
_BY_FLAG = {
    "--tool-call-parser": {Kind.TOOLS, Kind.RESPONSES},
    "--reasoning-parser": {Kind.RESPONSES},
    "--spec": {Kind.SPECULATIVE},
    "-sc": {Kind.SPECULATIVE},
    "--enable-lora": {Kind.LORA},
    "--pooler-config": {Kind.EMBEDDINGS},
}
_BY_KEY = {Kind.IMAGES: ("vision", "image"), Kind.VIDEO: ("video",), Kind.AUDIO: ("audio",)}


def media_of(config: Mapping[str, Any]) -> set[Kind]:
    """What a checkpoint takes beside text. Omni models keep it one level down."""
    inner = config.get("thinker_config")
    keys = " ".join([*config, *(inner if isinstance(inner, dict) else ())])
    return {kind for kind, words in _BY_KEY.items() if any(word in keys for word in words)}


def offered(args: Sequence[str], config: Mapping[str, Any] | None) -> set[Kind]:
    """`config` is the checkpoint's. Without it the server is somebody else's, and may take anything."""
    if config is None:
        return _OF_ANY_MODEL | {Kind.TOOLS, Kind.SPECULATIVE, Kind.IMAGES}
    flags = {flag or "" for flag, _ in server_args.options(args)}
    kinds = {kind for start, its in _BY_FLAG.items() for f in flags if f.startswith(start) for kind in its}
    kinds |= _OF_ANY_MODEL | (set() if "--language-model-only" in flags else media_of(config))
    return kinds - ({Kind.PREFIX_CACHE} if "--no-enable-prefix-caching" in flags else set())


def not_asked(kinds: Collection[Kind], specs: Sequence[SuiteSpec], checked: Mapping[Kind, str]) -> list[str]:
    """`checked` has, for each kind that a suite of checks has looked into, what it left out."""
    tried = {Kind.CHAT for spec in specs if spec.chat}
    tried |= {Kind.SAMPLING for spec in specs if getattr(spec, "temperature", None)}
    tried |= {Kind.AUDIO for spec in specs if kind_of(spec.name).audio == "questions"}
    if not any(kind_of(spec.name).completes for spec in specs):
        tried |= _OF_ANY_MODEL
    left = (checked.get(kind, kind.value if kind in kinds else "") for kind in Kind if kind not in tried)
    return list(filter(None, left))
