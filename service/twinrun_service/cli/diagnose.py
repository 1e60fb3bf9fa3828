"""`twinrun diagnose`."""

from pathlib import Path
from typing import Annotated

import typer

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun_service.cli.output import JsonFlag, print_json, stdout

_MAX_BYTES = 256 * MIB
_MEANINGS = {
    "code": "a fault in vLLM or in the patch",
    "checkpoint": "a fault in the checkpoint",
    "config": "the arguments, the model and the hardware do not go together",
    "infrastructure": "a fault of the node or the network, not of the patch",
    "unknown": "something failed, and twinrun cannot say whose fault it is",
    "none": "the log shows no failure",
}


def diagnose(
    log: Annotated[Path, typer.Argument(help="A server's log, or - for standard input.", allow_dash=True)],
    as_json: JsonFlag = False,
) -> None:
    """Find the line of a server's log that explains a failure, and say whose fault it is."""
    from twinrun import diagnosis

    text = read_text(Path("/dev/stdin") if str(log) == "-" else log, limit=_MAX_BYTES, errors="replace")
    if text.startswith(("\x1f\ufffd\x08", "PK\x03\x04")):
        raise BadInput(f"{log} is compressed. Unpack it first.")
    if not text.strip():
        raise BadInput(f"{log} is empty. vLLM also writes to standard error, so capture it with 2>&1.")
    found = diagnosis.diagnose(text)
    if as_json:
        print_json(found.model_dump())
        return
    stdout.print(f"{found.cause}: {_MEANINGS[found.cause]}", style="bold", soft_wrap=True)
    if found.line:
        stdout.print(f"line {found.line_number}: {found.line}", soft_wrap=True)
    if found.hint:
        stdout.print(found.hint, soft_wrap=True)
