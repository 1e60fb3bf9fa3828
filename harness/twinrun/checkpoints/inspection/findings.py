"""What an inspection found."""

from collections import defaultdict

from twinrun.records.values import Value


class Finding(Value):
    tensor: str
    """The tensor's name, or the file's when the finding is about a file."""
    message: str


class Inspection(Value):
    format: str
    problems: list[Finding]
    """vLLM would refuse the checkpoint, or serve wrong numbers from it."""
    warnings: list[Finding]
    """Suspicious, yet it may serve well."""


def _finding(tensor: str, message: str) -> Finding:
    return Finding(tensor=_printable(tensor), message=_printable(message))


def _printable(text: str) -> str:
    """Names come from the checkpoint's author, and end up in terminals."""
    return text if text.isprintable() else repr(text)[1:-1]


class Findings:
    def __init__(self) -> None:
        self._problems: list[Finding] = []
        self._blamed: set[str] = set()
        self._warned: defaultdict[str, list[str]] = defaultdict(list)

    def problem(self, tensor: str, message: str) -> None:
        self._problems.append(_finding(tensor, message))
        self._blamed.add(tensor)

    def blames(self, tensor: str) -> bool:
        return tensor in self._blamed

    def warn(self, tensor: str, message: str) -> None:
        self._warned[message].append(tensor)

    def add(self, tensor: str, message: str, *, certain: bool) -> None:
        (self.problem if certain else self.warn)(tensor, message)

    def inspection(self, format: str) -> Inspection:
        """A warning that holds for many tensors is given once."""
        warnings = [
            _finding(first, f"{message} Likewise {len(rest):,} more." if rest else message)
            for message, (first, *rest) in self._warned.items()
        ]
        return Inspection(format=format, problems=self._problems, warnings=warnings)
