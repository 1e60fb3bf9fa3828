"""Find what one clip cannot show alone: the words of another request, or a voice that is not the run's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twinrun.suites.audio.listening.results import Finding, Listening, Voice, faults_and_signs
from twinrun.suites.audio.listening.voice import unlikeness
from twinrun.suites.audio.listening.words import phrases, units_of

FEWEST_VOICES = 5
"""With fewer clips, none can be called the odd one."""


@dataclass(frozen=True)
class Member:
    heard: Listening
    text: str
    speaker: str | None = None
    """The voice that was asked for."""


def heard_together(clips: Sequence[Member]) -> list[Listening]:
    """Each of one arm's clips, with what the others show about it."""
    texts = {clip.text: phrases(units_of(clip.text)) for clip in clips}
    found = []
    for clip in clips:
        voices = [other.heard.voice for other in clips if other.speaker == clip.speaker and other.heard.voice]
        faults, signs = faults_and_signs([*_crosstalk(clip, texts), *_odd_voice(clip.heard, voices)])
        faults = sorted([*faults, *clip.heard.faults], key=lambda fault: fault.onset_s)
        onset_s = faults[0].onset_s if faults else None
        added = {"faults": faults, "onset_s": onset_s, "signs": (*signs, *clip.heard.signs)}
        found.append(clip.heard.model_copy(update=added))
    return found


def _crosstalk(clip: Member, texts: dict[str, set[tuple[str, ...]]]) -> Iterator[Finding]:
    for stray in clip.heard.strays:
        said = phrases(stray.words.split())
        if shared := set().union(*(said & theirs for text, theirs in texts.items() if text != clip.text)):
            first = min(map(" ".join, shared), key=stray.words.index)
            message = f'The speech has words of another request\'s text: "{first}".'
            yield Finding.of("crosstalk", stray.onset_s, message, 1)


def _odd_voice(heard: Listening, voices: Sequence[Voice]) -> Iterator[Finding]:
    # Damage changes the timbre too.
    if heard.voice and not heard.faults and len(voices) >= FEWEST_VOICES:
        message = f"The voice, at {heard.voice.pitch_hz:.0f} Hz, is not that of the run's other clips."
        yield Finding.of("other_voice", 0, message, *unlikeness([heard.voice], voices))
