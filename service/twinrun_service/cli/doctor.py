"""`twinrun doctor`."""

import typer
from rich.table import Table
from rich.text import Text

from twinrun.files.text import printable
from twinrun_service.cli.output import JsonFlag, print_json, stderr, stdout

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor(as_json: JsonFlag = False) -> None:
    """Check the settings, the database, the artifacts, disks, the hub and each node. Exits 1 on a failure."""
    from twinrun_service.doctor import examine
    from twinrun_service.settings import load_settings

    checks = examine(load_settings(), stderr.print)
    if as_json:
        print_json({"checks": [check.model_dump() for check in checks]})
    else:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for check in checks:
            name = f"{check.node}: {check.name}" if check.node else check.name
            table.add_row(
                Text(check.status, _STYLES[check.status]), Text(name), Text(printable(check.detail))
            )
        stdout.print(table)
    if any(check.status == "failed" for check in checks):
        raise typer.Exit(1)
