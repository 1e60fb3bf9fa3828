"""Results go to standard output; progress and errors go to standard error."""

import json
from typing import Annotated

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
MarkdownFlag = Annotated[bool, typer.Option("--markdown", help="Print a pull-request comment.")]

# Logs, paths and answers are full of square brackets and colons, and are never markup.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
