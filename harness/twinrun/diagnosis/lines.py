"""Take off what terminals, log collectors and loggers put around each line."""

import io
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

# Characters kept of a line. Every pattern then costs a bounded time a line, however long it was.
_WIDTH = 2000

_ESCAPES = re.compile(
    r"\x1b[\]_][^\x07\x1b\r]{0,200}(?:\x07|\x1b\\)"
    # Pasting and syslog turn the escape character into these, or drop it.
    r"|(?:\x1b|\^\[|␛|#033|\ufffd)\[[0-9;?]{0,30}[A-Za-z]|\[\d[\d;]{0,20}m"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff\ud800-\udfff]"
)
_COLLECTOR = re.compile(
    r"(?:\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"(?: std(?:out|err) [FP])?[ \t]"
    r"|\[\d\d:\d\d:\d\d[.\d]*\] |[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ [^\s:]+: "
    r"|[\w.-]+ +\| |\[pod/[^\]]+\] |> |E   | *[|+] )*"
)
_PROCESS = re.compile(r"(?:\([\w :.-]{0,100}pid=\d+[^()]{0,40}\) ?|\[rank\d+\]: ?)+")
_LOGGER = re.compile(
    r"(?P<vllm>DEBUG|INFO|WARNING|ERROR|CRITICAL) (?:\d{4}-)?\d\d-\d\d \d\d:\d\d:\d\d[.,\d]* "
    r"\[?(?P<origin>[^\s\]]{1,200})\] ?"
    r"|\[?\b(?P<torch>[IWEF])\d{3,4} \d\d:\d\d:\d\d\.\d+ (?:\d+ )?(?P<file>[^\s\]]{1,200})\] ?"
)
_LEVEL = re.compile(r"(?:- )?\[?(DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)\b\]?:?(?: -)? *")
_PYTHON_WARNING = re.compile(r"(?:\S+:\d+: )?\w*Warning: ")
# How far into a line a prefix is looked for, when a collector that we do not know came before it.
_REACH = 300


class Line(NamedTuple):
    number: int
    process: str
    origin: str
    """The logging call that wrote it, which every line of one message shares."""
    calm: bool
    """Logged as a warning or less, so whatever it tells of was handled."""
    text: str
    warning: bool = False


def read_lines(log: str) -> Iterator[Line]:
    for number, whole in enumerate(io.StringIO(log, newline="\n"), 1):
        plain = _ESCAPES.sub("", _unwrap(whole))
        # A progress bar ends with no newline, so the next message continues its line.
        for part in plain.replace("it/s]", "it/s]\r").replace("s/it]", "s/it]\r").split("\r"):
            if text := part[:_WIDTH].rstrip():
                yield _parse(number, text)


def _unwrap(line: str) -> str:
    """Docker keeps each line on disk as a JSON object."""
    if line.lstrip("\ufeff").startswith('{"log":'):
        try:
            return str(json.loads(line.lstrip("\ufeff"))["log"])
        except (ValueError, RecursionError):
            pass
    return line


def _parse(number: int, text: str) -> Line:
    process = ""
    if found := _PROCESS.search(text, 0, _REACH):
        logger = _LOGGER.search(text, 0, found.start())
        if not logger and "Error" not in text[: found.start()]:
            process, text = found[0].strip(), text[found.end() :]
    if logger := _LOGGER.search(text, 0, _REACH):
        level = logger["vllm"] or logger["torch"]
        origin = logger["origin"] or logger["file"]
        text = _past(_COLLECTOR, text[logger.end() :])
        return Line(number, process, origin, level[0] in "DIW", text, level[0] == "W")
    text = _past(_COLLECTOR, text)
    if named := _LEVEL.match(text):
        return Line(number, process, named[1], named[1][0] in "DIW", text[named.end() :], named[1][0] == "W")
    warning = bool(_PYTHON_WARNING.match(text))
    return Line(number, process, "", warning, text, warning)


def _past(prefix: re.Pattern[str], text: str) -> str:
    found = prefix.match(text)
    return text[found.end() :] if found else text
