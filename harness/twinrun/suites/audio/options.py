"""How speech and transcripts are asked for."""

from typing import Annotated, Any

from pydantic import Field, StringConstraints, model_validator

from twinrun.records.specs import Location, ScoredSpec
from twinrun.records.values import Text

Language = Annotated[str, StringConstraints(pattern=r"^[a-z]{2,3}$")]

# Qwen's speech tokens last 80 ms. Its speech was reported to decay near 240 s, under a cap of 4,096 tokens.
TOKEN_MS, SECONDS, AUDIO_TOKENS = 80.0, 260.0, 4096


class SpeechSpec(ScoredSpec):
    change_no_answer = frozenset({"data", "margin", "tolerance"})

    limit: int | None = Field(None, ge=1)
    """Clips an arm. Left out, there are 32."""
    seconds: float = Field(SECONDS, ge=10, le=3600)
    """The length under test, which a sound clip reaches. The prompts, the texts and the cap scale with it."""
    chat: bool = False
    """Ask by chat with audio output, in place of `/v1/audio/speech`."""
    stream: bool = False
    """Ask for a stream. By chat, its seams are checked too."""
    audio_tokens: int | None = Field(None, ge=1)
    """The cap on the speech. Left out, it is 4,096 for 260 s, and without `chat` never more, since vllm-omni
    takes no more."""
    token_ms: float = Field(TOKEN_MS, gt=0)
    """How long one of the model's speech tokens lasts."""
    voice: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    """The model's speaker, or a list to use in turn, which shows a voice that leaks between requests."""
    data: Location | None = None
    """A folder of `.txt` files, each a prompt or a text of up to 1 MiB, which are used in turn."""
    language: Language | None = None
    """What the judge listens for. Left out, it is `en`, or is detected if `data` is given."""
    margin: float = Field(0.25, gt=0, lt=1)
    """The share of clips whose loss `no_harm` rules out. `--margin` does not change it."""
    tolerance: float = Field(0.1, gt=0)
    """The fall in late quality that is no loss."""


class TranscriptionSpec(ScoredSpec):
    change_no_answer = frozenset({"data", "tolerance"})

    limit: int | None = Field(None, ge=1)
    """Ask only the first so many recordings. Left out, that is all of a folder, or 64 from the hub."""
    data: Location
    """A folder, a data set on the hub, or `local:readings`."""
    language: Language | None = None
    """Left out, the server detects it. It is not sent by chat."""
    tolerance: float = Field(0.005, gt=0)
    """The rise in error rate that is no loss. `no_harm` rules out twice that."""
    chat: bool = False
    """Ask by chat, in place of `/v1/audio/transcriptions`."""

    @model_validator(mode="before")
    @classmethod
    def _has_data(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and not keys.get("data"):
            raise ValueError("transcription needs `data`: a folder of recordings, or a data set on the hub")
        return keys
