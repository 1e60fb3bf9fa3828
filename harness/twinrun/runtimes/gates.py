"""A gate in a server's start, between its imports and its first use of a GPU."""

from pathlib import Path

from twinrun.runtimes.base import Receiving, Running

_PACKAGE = "twinrun_gate"
_OPEN = f"{_PACKAGE}/open"


def files(*, closed: bool) -> dict[str, bytes]:
    """For `Launch.inside`."""
    code = {f"{_PACKAGE}/__init__.py": (Path(__file__).parent / "inside" / "gate.py").read_bytes()}
    return code if closed else code | {_OPEN: b""}


def would_hold(running: Running) -> bool:
    """Whether this server passed the gate, and its runtime could have opened a closed one."""
    return isinstance(running, Receiving) and any("at_the_gate" in event for event in running.events())


def open_gate(running: Running) -> None:
    assert isinstance(running, Receiving)
    running.put(_OPEN, b"")
