"""The two models that listen: Whisper for what is said, and DNSMOS for how it sounds."""

from pathlib import Path

from twinrun.listening.results import JudgeRecord
from twinrun.local.cache import Say


class Judge:
    """Any thread may use it. Each call takes one core."""

    record: JudgeRecord


def open_judge(whisper: str | None, cache: Path, say: Say) -> Judge:
    """`whisper` is a hub name or a folder; None is the pinned default."""
    raise NotImplementedError
