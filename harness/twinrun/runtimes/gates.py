"""What lets a server's imports overlap: a gate before its first use of a GPU, and a head start."""

from pathlib import Path

from twinrun.runtimes.base import Receiving, Running

_INSIDE = Path(__file__).parent / "inside"
_PACKAGE = "twinrun_gate"
_OPEN = f"{_PACKAGE}/open"


def files(*, closed: bool) -> dict[str, bytes]:
    """For `Launch.inside`."""
    code = {f"{_PACKAGE}/__init__.py": (_INSIDE / "gate.py").read_bytes()}
    return code if closed else code | {_OPEN: b""}


def head_start() -> dict[str, bytes]:
    """For `Launch.inside`."""
    return {"twinrun_head_start/__init__.py": (_INSIDE / "head_start.py").read_bytes()}


def would_hold(running: Running) -> bool:
    """Whether this server passed the gate, and its runtime could have opened a closed one."""
    return isinstance(running, Receiving) and any("at_the_gate" in event for event in running.events())


def open_gate(running: Running) -> None:
    assert isinstance(running, Receiving)
    running.put(_OPEN, b"")
