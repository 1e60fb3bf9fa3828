"""Choose, among everything that a log complains of, the failure that the rest follows from."""

import re
from collections.abc import Iterable

from twinrun.diagnosis.cautions import Warnings
from twinrun.diagnosis.events import Complaint, Progress, Stage, read_events
from twinrun.diagnosis.lines import Line, read_lines
from twinrun.diagnosis.signatures import signatures
from twinrun.records.failures import NEVER_READY, Cause, Diagnosis

_SHOWN = 1000  # characters of the root-cause line
# Complaints kept of each kind between two signs of progress. The cause is among the first.
_KEPT = 200
_ALARMING = re.compile(
    r"(?i)error(?:[:(!]| \d|$)|\berror (?:in|while)\b|\bfatal\b|\bfailed\b|\bcannot open\b"
)
_UNRECOGNISED = "twinrun does not know this failure. Read the log around this line."
_SILENT = "The server failed and did not say why. Run it again with VLLM_LOGGING_LEVEL=DEBUG."
_NEVER_READY = (
    "The log ends here, before the server was ready. If the log is whole and the server is not still "
    "starting, it hangs or was killed. `py-spy dump` shows where a worker waits, and NCCL_DEBUG=INFO what "
    "the ranks wait for."
)


def diagnose(log: str) -> Diagnosis:
    story, warnings = _Story(), Warnings()
    for event in read_events(map(story.read, map(warnings.note, read_lines(log)))):
        if isinstance(event, Progress):
            story.advance(event)
        else:
            story.complain(event)
    return story.ending().model_copy(update={"risks": warnings.risks()})


class _Story:
    """A complaint stands until the process that made it is seen to carry on."""

    def __init__(self) -> None:
        self.standing: list[Complaint] = []
        self.while_serving: list[Complaint] = []
        self.dying: Line | None = None
        self.failed_request: Line | None = None
        self.alarm: Line | None = None
        """The first line since the last progress that sounds like a failure and is no known one."""
        self.ready = False
        self.stopping = False
        self.starting = False
        """The log shows a start, and nothing yet that shows its end."""
        self.last: Line | None = None

    def read(self, line: Line) -> Line:
        if not self.stopping:
            self.last = line
        return line

    def complain(self, complaint: Complaint) -> None:
        if self.stopping:
            return
        if complaint.raised:
            if len(self.standing) < 2 * _KEPT:
                self.standing.append(complaint)
        elif len(self.standing) < _KEPT and complaint.recognised[0]:
            self.standing.append(complaint)
        elif self.alarm is None and _ALARMING.search(complaint.message[0].text):
            self.alarm = complaint.message[0]

    def advance(self, progress: Progress) -> None:
        if progress.stage in (Stage.STARTED, Stage.ENGINE_STARTED, Stage.ADVANCED):
            self.starting = True
        elif progress.stage is Stage.WORKING:
            self.starting = False
            return
        if self.dying:
            return
        self.alarm = None
        match progress.stage:
            case Stage.DYING if not self.stopping:
                self.dying = progress.line
                for complaint in self.standing:
                    complaint.doubtful = complaint.message[0].process == progress.line.process
            case Stage.STARTED:
                self.ready = self.stopping = False
                self._outlive(progress.line, everywhere=False)
            case Stage.ENGINE_STARTED:
                self._outlive(progress.line, everywhere=True)
            case Stage.ADVANCED:
                self._outlive(progress.line, everywhere=False)
            case Stage.READY:
                self._outlive(progress.line, everywhere=True)
                self.ready = True
            case Stage.ANSWERED | Stage.FAILED_REQUEST if not self.stopping:
                self.ready = True
                if progress.stage is Stage.FAILED_REQUEST:
                    self.failed_request = self.failed_request or progress.line
                self._outlive(progress.line, everywhere=False)
            case Stage.STOPPING:
                if self.ready:
                    self._outlive(progress.line, everywhere=False)
                self.stopping = not self.dying

    def ending(self) -> Diagnosis:
        if found := _root_of(self.standing):
            return found
        if self.dying:
            return _diagnosis("unknown", self.dying, _SILENT)
        if self.failed_request:
            return _root_of(self.while_serving) or _diagnosis("unknown", self.failed_request, _SILENT)
        if self.alarm and not self.ready:
            return _diagnosis("unknown", self.alarm, _UNRECOGNISED)
        if self.starting and self.last and not self.ready:
            return _diagnosis("unknown", self.last, _NEVER_READY, NEVER_READY)
        if self.standing and not self.ready:
            return _explain(self.standing[-1])
        return Diagnosis(cause="none")

    def _outlive(self, line: Line, *, everywhere: bool) -> None:
        if fatal := next((c for c in self.standing if _is_fatal(c)), None):
            self.dying = fatal.message[0]
            return
        # A process has no prefix until it has finished importing.
        own = (line.process, "")
        outlived = [c for c in self.standing if everywhere or c.message[0].process in own]
        self.standing = [c for c in self.standing if not everywhere and c.message[0].process not in own]
        if self.ready and len(self.while_serving) < _KEPT:
            self.while_serving += [c for c in outlived if _rank(c) is not None]


def _is_fatal(complaint: Complaint) -> bool:
    signature = complaint.recognised[0]
    return signature is not None and signature.fatal


def _root_of(complaints: Iterable[Complaint]) -> Diagnosis | None:
    ranked = [(rank, link) for link in map(_telling_link, complaints) if (rank := _rank(link)) is not None]
    return _explain(min(ranked, key=lambda pair: pair[0])[1]) if ranked else None


def _rank(complaint: Complaint) -> int | None:
    """Lowest first. A remark that was never raised may have been harmless, so an exception outranks it."""
    signature = complaint.recognised[0]
    if signature is None:
        return int(complaint.doubtful)
    if signature.cause == "none":
        return None
    if signature.role == "consequence":
        return 2 + signatures().index(signature)
    return 0 if signature.fatal or (complaint.raised and not complaint.doubtful) else 1


def _telling_link(first: Complaint) -> Complaint:
    """The first exception of a chain, unless it was only the way to a better explained one."""
    own = first.recognised[0]
    if own and own.role == "specific":
        return first
    for link in first.led_to[:_KEPT]:
        signature = link.recognised[0]
        if own and own.role == "consequence":
            if signature is None or signature.role != "consequence":
                return link
        elif signature and signature.role == "specific":
            excuses_a_bug = own is not None and signature.cause in ("infrastructure", "none")
            if not excuses_a_bug:
                return link
    return first


def _explain(complaint: Complaint) -> Diagnosis:
    signature, line = complaint.recognised
    if signature is None:
        return _diagnosis("unknown", line, _UNRECOGNISED)
    return _diagnosis(signature.cause, line, signature.hint, signature.name)


def _diagnosis(cause: Cause, line: Line, hint: str, signature: str | None = None) -> Diagnosis:
    text = line.text.strip()[:_SHOWN]
    return Diagnosis(cause=cause, line=text, hint=hint, line_number=line.number, signature=signature)
