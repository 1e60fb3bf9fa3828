"""A log's warnings, once each, and those that another log lacks."""

import re
from collections import Counter
from collections.abc import Iterable

from twinrun.diagnosis.events import Stage, stage_of
from twinrun.diagnosis.lines import Line, read_lines
from twinrun.diagnosis.signatures import risk_of
from twinrun.records.failures import LogWarning

_SHOWN = 300  # characters of a line
_KINDS_KEPT = 1000
# Numbers, paths and tensors' names. Two starts of one server differ in them, and so do a loader's complaints.
_PARTICULARS = re.compile(r"[\d/]|\w\.\w")


class Warnings:
    def __init__(self, lines: Iterable[Line] = ()) -> None:
        self._first: dict[str, Line] = {}
        self._counts: Counter[str] = Counter()
        self._stopping = False
        for line in lines:
            self.note(line)

    def note(self, line: Line) -> Line:
        if (stage := stage_of(line)) in (Stage.STOPPING, Stage.STARTED):
            self._stopping = stage is Stage.STOPPING
        # An indented line goes on with the warning above it.
        if line.warning and not self._stopping and line.text[:1].strip():
            kind = " ".join(word for word in line.text.split() if not _PARTICULARS.search(word))
            if kind in self._first or len(self._first) < _KINDS_KEPT or risk_of(line.text):
                self._first.setdefault(kind, line)
                self._counts[kind] += 1
        return line

    def risks(self) -> list[LogWarning]:
        return [warning for warning in self.beyond(Warnings()) if warning.risk]

    def beyond(self, other: "Warnings") -> list[LogWarning]:
        """Those that the other lacks. A risk is new too if it now holds for more tensors."""
        found = []
        for kind, line in self._first.items():
            count, risk = self._counts[kind], risk_of(line.text)
            if kind not in other._counts or (risk and count > other._counts[kind]):
                found.append(
                    LogWarning(line=line.text[:_SHOWN], line_number=line.number, count=count, risk=risk)
                )
        return found


def warnings_of(log: str) -> Warnings:
    return Warnings(read_lines(log))
