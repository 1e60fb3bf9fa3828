"""The two plug-ins for audio. Whisper and text-to-speech models complete no prompt."""

from twinrun.suites.audio.options import SpeechSpec, TranscriptionSpec
from twinrun.suites.base import Suite
from twinrun.suites.context import SuiteContext
from twinrun.suites.plugin import SuitePlugin

AUDIO_SUITES = ("speech", "transcription")


def _speech(spec: SpeechSpec, context: SuiteContext) -> Suite:
    from twinrun.suites.audio.speech import Speech

    return Speech(spec, context.settings, context.say)


def _transcription(spec: TranscriptionSpec, context: SuiteContext) -> Suite:
    from twinrun.suites.audio.transcription import Transcription

    return Transcription(spec, context.settings, context.say)


SPEECH = SuitePlugin(
    summary="Minutes of speech, which a judge listens to.",
    options=SpeechSpec,
    build=_speech,
    completes=False,
    audio="answers",
)
TRANSCRIPTION = SuitePlugin(
    summary="Transcripts of long recordings.",
    options=TranscriptionSpec,
    build=_transcription,
    completes=False,
    audio="questions",
)
