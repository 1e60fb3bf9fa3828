"""`twinrun suites`."""

from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

from twinrun.errors import BadInput
from twinrun.files.text import printable
from twinrun_service.cli.output import JsonFlag, print_json, stdout


def suites(
    name: Annotated[str | None, typer.Argument(help="Show this one's options.", show_default=False)] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the installed suites, or the options of one."""
    from twinrun.records.documents import validate
    from twinrun.records.specs import SuiteSpec, kind_of
    from twinrun.suites import require_suite
    from twinrun.suites.offers import offer, offers

    if name and kind_of(name).takes_other_names and offer(name).name != name:
        require_suite(validate(name, SuiteSpec, "the command line"))
    found = [offer(name)] if name else offers()
    if as_json:
        print_json({"suites": [each.model_dump(mode="json") for each in found]})
    elif name:
        stdout.print(printable(found[0].summary))
        _print(("Option", "Default", "Meaning"), [option.cells for option in found[0].options])
    else:
        rows = [(each.name, f"{each.package} {each.version}", each.problem or each.summary) for each in found]
        _print(("Suite", "Package", "Asks"), rows)
    if any(each.problem for each in found):
        raise typer.Exit(BadInput.exit_code)


def _print(headings: tuple[str, str, str], rows: list[tuple[str, str, str]]) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    stdout.print(table)
