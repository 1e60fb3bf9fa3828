"""Gather a log's lines into what happened: exceptions, other complaints, and the server's progress."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from twinrun.diagnosis.lines import Line
from twinrun.diagnosis.signatures import Signature, calm_signatures, recognise

# Lines kept of one message, where a failed build quotes its compiler, and of the end of its traceback.
_MESSAGE_LINES = 200
_FRAME_LINES = 12

_TRACEBACK = "Traceback (most recent call last):"
_NAMED_AS_ERROR = r"(?:\w+\.)*(?:[A-Z]\w{0,80}(?:Error|Exception)|Exception|KeyboardInterrupt)"
_EXCEPTION = re.compile(rf"\s*(?:{_NAMED_AS_ERROR}(?::|$)|(?:[a-z_]\w*\.){{2,}}[A-Z][a-z]\w*: )")
# Under a traceback, the first name at the margin is its exception, whatever it is called.
_ENDS_TRACEBACK = re.compile(r"(?:[\w<>]+\.)*(?:_?[A-Z]+[a-z]\w*|\w*error|timeout)(?:: |:?$)")
_AFTER_UNKNOWN_PREFIX = re.compile(rf"(?<=[\s\]|:]){_NAMED_AS_ERROR}(?:: |$)")
_CHAINED = re.compile(r"The above exception was the direct cause|During handling of the above exception")
_IGNORED = re.compile(
    r"Exception ignored |--- Logging error|Exception in thread .*report_usage|Failed to load plugin"
)
_TROUBLE = re.compile(
    r"error|fail|fatal|fault|kill|died|abort|denied|cannot|can't|could ?n|unable|invalid|not |no |unknown"
    r"|unsupported|insufficient|memory|illegal|terminate|what\(\)|exit|signal|exceed|too |limit|mismatch"
    r"|unauthorized|must |warn|gated|restricted|larger|less than|timeout|timed out|already|misaligned"
    r"|backoff|exception|corrupt|undefined|unavailable|unexpected"
)


class Stage(Enum):
    STARTED = auto()
    ENGINE_STARTED = auto()
    ADVANCED = auto()
    READY = auto()
    WORKING = auto()
    """An engine with no server, or one whose start the log lacks, shows that it was ready."""
    ANSWERED = auto()
    FAILED_REQUEST = auto()
    DYING = auto()
    STOPPING = auto()


_STAGES = {
    Stage.STARTED: r"vLLM API server version|non-default args: ",
    Stage.ENGINE_STARTED: r"Initializing an? (?:V\d )?LLM engine",
    Stage.ADVANCED: r"Starting to load model|Loading weights took"
    r"|Model loading took|Loading model weights took|Graph capturing finished|init engine \(",
    Stage.READY: r"Application startup complete|Starting vLLM (?:API )?server",
    Stage.WORKING: r'Processed prompts|(?:Engine \d+: )?Avg prompt throughput|\S+ - "GET \S+ \S+" 200',
    Stage.ANSWERED: r'\S+ - "POST \S+ HTTP/[\d.]+" [234]',
    Stage.FAILED_REQUEST: r'\S+ - "POST \S+ HTTP/[\d.]+" 5',
    Stage.DYING: r"(?:WorkerProc|EngineCore) (?:failed to start|hit an exception|encountered a fatal)",
    Stage.STOPPING: r"\[shutdown\] (?:\w+: trigger received signal|API server: shutdown triggered)"
    r"|Shutting down(?: FastAPI HTTP server\.?)?$|KeyboardInterrupt(?:$|: terminated|: MQLLM)",
}
_STAGE = re.compile("|".join(f"(?P<{stage.name}>{pattern})" for stage, pattern in _STAGES.items()))


@dataclass(frozen=True)
class Progress:
    stage: Stage
    line: Line


@dataclass
class Complaint:
    """Its message and `led_to` grow as later lines are read, so ask what it is only at the end."""

    message: list[Line]
    raised: bool
    frames: list[str] = field(default_factory=list)
    led_to: list["Complaint"] = field(default_factory=list)
    """The exceptions raised from this one, or while handling it."""
    doubtful: bool = False
    """Its process went on to announce another failure."""

    @cached_property
    def recognised(self) -> tuple[Signature | None, Line]:
        return recognise(self.message, self.frames)


@dataclass
class _Process:
    """Ranks write at once, so each one's traceback is followed apart from the others'."""

    frames: deque[str] | None = None
    origin: str = ""
    ignored: bool = False
    chained: bool = False
    first: Complaint | None = None
    open: Complaint | None = None

    def read(self, line: Line) -> Complaint | None:
        if line.text.endswith(_TRACEBACK):
            self.frames, self.origin, self.open = deque(maxlen=_FRAME_LINES), line.origin, None
        elif _CHAINED.search(line.text):
            self.chained, self.open = True, None
        elif _IGNORED.match(line.text):
            self.ignored, self.open = True, None
        elif self.frames is not None and line.origin == self.origin:
            return self._in_traceback(line, self.frames)
        elif self.open and _continues(self.open, line):
            self.open.message.append(line)
        elif _EXCEPTION.match(line.text):
            return self._raised(line, [])
        elif _TROUBLE.search(line.text.lower()):
            self.open = None
            return Complaint([line], raised=False)
        return None

    def _in_traceback(self, line: Line, frames: deque[str]) -> Complaint | None:
        if _EXCEPTION.match(line.text) or _ENDS_TRACEBACK.match(line.text):
            return self._raised(line, frames)
        if not line.text.startswith(" "):
            if (found := _AFTER_UNKNOWN_PREFIX.search(line.text)) and "raise " not in line.text:
                return self._raised(line._replace(text=line.text[found.start() :]), frames)
            if _TROUBLE.search(line.text.lower()) and recognise([line])[0]:
                return Complaint([line], raised=False)
        frames.append(line.text)
        return None

    def _raised(self, line: Line, frames: Iterable[str]) -> Complaint | None:
        complaint = Complaint([line], raised=True, frames=list(frames))
        first, ignored = self.first if self.chained else None, self.ignored
        self.frames, self.chained, self.ignored = None, False, False
        self.first, self.open = first or complaint, complaint
        if first:
            first.led_to.append(complaint)
        return None if first or ignored else complaint


def stage_of(line: Line) -> Stage | None:
    found = _STAGE.match(line.text)
    return Stage[found.lastgroup] if found and found.lastgroup else None


def read_events(lines: Iterable[Line]) -> Iterator[Progress | Complaint]:
    processes: dict[str, _Process] = {}
    for line in lines:
        process = processes.get(line.process) or processes.setdefault(line.process, _Process())
        if (stage := stage_of(line)) is Stage.WORKING:
            yield Progress(stage, line)
        elif stage:
            process.open = None
            if line.text.endswith(_TRACEBACK):
                process.read(line)
            yield Progress(stage, line)
        elif line.calm:
            process.open = None
            if any(signature.matches(line.text) for signature in calm_signatures()):
                yield Complaint([line], raised=False)
        elif complaint := process.read(line):
            yield complaint


def _continues(complaint: Complaint, line: Line) -> bool:
    head = complaint.message[0]
    if line.origin != head.origin or len(complaint.message) >= _MESSAGE_LINES:
        return False
    # An exception quotes another only after announcing it, as compilers and validators do.
    return not _EXCEPTION.match(line.text) or complaint.message[-1].text.endswith(":")
