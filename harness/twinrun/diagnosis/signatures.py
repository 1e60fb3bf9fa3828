"""The known failures, which are listed in signatures.yaml."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from twinrun.diagnosis.lines import Line
from twinrun.records.documents import read_document
from twinrun.records.failures import Cause
from twinrun.records.values import Value


class Signature(Value):
    name: str
    cause: Cause
    hint: str
    match: list[re.Pattern[str]]
    """Any one of them, anywhere in a line."""
    within: re.Pattern[str] | None = None
    """Must also be somewhere in the same message or its traceback."""
    role: Literal["specific", "consequence", "general"] = "specific"
    """A consequence follows from an earlier failure. A general one goes by the type of exception alone."""
    fatal: bool = False
    """No server outlives it, whatever the log says afterwards."""
    any_level: bool = False
    """Counts in a warning or a note too."""

    def matches(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self.match)


class Risk(Value):
    """A warning after which a server may answer wrongly."""

    match: list[re.Pattern[str]]
    hint: str


class _File(Value):
    signatures: list[Signature]
    risks: list[Risk]


@cache
def _file() -> _File:
    return read_document(Path(__file__).with_name("signatures.yaml"), _File)


def signatures() -> list[Signature]:
    return _file().signatures


def risk_of(warning: str) -> str | None:
    return next((risk.hint for risk in _file().risks if any(p.search(warning) for p in risk.match)), None)


@cache
def calm_signatures() -> list[Signature]:
    return [signature for signature in signatures() if signature.any_level]


def recognise(message: Sequence[Line], frames: Sequence[str] = ()) -> tuple[Signature | None, Line]:
    """The first signature that fits a message, and the line that shows it."""
    head = message[0]
    known = calm_signatures() if head.calm else signatures()
    # Nothing that a fault in the code quotes, or that is printed after it, may excuse it.
    if faults := [
        signature for signature in known if signature.cause == "code" and signature.matches(head.text)
    ]:
        known = [signature for signature in known if signature.cause not in ("infrastructure", "none")]
        if any(signature.role == "general" for signature in faults):
            message = [head]
    context = "\n".join([*frames, *(line.text for line in message)])
    for signature in known:
        shown = next((line for line in message if signature.matches(line.text)), None)
        if shown and (signature.within is None or signature.within.search(context)):
            return signature, shown
    return None, head
