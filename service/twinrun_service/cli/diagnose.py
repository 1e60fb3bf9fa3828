"""`twinrun diagnose`."""

from pathlib import Path
from typing import Annotated

import typer

from twinrun_service.cli.output import JsonFlag, print_json, stdout
from twinrun_service.python import functions

_RISKS_SHOWN = 20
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
    found = functions.diagnose("/dev/stdin" if str(log) == "-" else log)
    if as_json:
        print_json(found.model_dump())
        return
    stdout.print(f"{found.cause}: {_MEANINGS[found.cause]}", style="bold", soft_wrap=True)
    if found.line:
        stdout.print(f"line {found.line_number}: {found.line}", soft_wrap=True)
    if found.hint:
        stdout.print(found.hint, soft_wrap=True)
    for warning in found.risks[:_RISKS_SHOWN]:
        more = f" (and {warning.count - 1:,} more like it)" if warning.count > 1 else ""
        said = f"risk to accuracy, line {warning.line_number}{more}: {warning.line}"
        stdout.print(said, style="yellow", soft_wrap=True)
        stdout.print(warning.risk, soft_wrap=True)
    if found.risks[_RISKS_SHOWN:]:
        stdout.print(f"and {len(found.risks) - _RISKS_SHOWN:,} more, which --json lists")
