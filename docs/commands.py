"""A hook of MkDocs, which fills in `commands.md` from the command line itself."""

import html
from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from twinrun_service.cli.main import app


def on_page_markdown(markdown: str, **_: object) -> str:
    mark = "<!-- commands -->"
    return (
        markdown.replace(mark, "\n".join(_lines(get_command(app), "twinrun")))
        if mark in markdown
        else markdown
    )


def _lines(command: Any, name: str) -> Iterator[str]:
    inner = getattr(command, "commands", {})
    for word in inner:
        yield from _lines(inner[word], f"{name} {word}")
    if inner:
        return
    yield from (f"## {name}", "", command.help or "", "")
    if command.params:
        yield from ("| Option | Meaning |", "| --- | --- |")
    for option in command.params:
        named = option.opts[0] if option.opts[0].startswith("-") else option.metavar or option.name.upper()
        yield f"| `{named}` | {html.escape(option.help or '').replace('|', '&#124;')} |"
    yield ""
