"""Results go to standard output; progress and errors go to standard error."""

import json
import os
from typing import Annotated

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
MarkdownFlag = Annotated[bool, typer.Option("--markdown", help="Print a pull-request comment.")]
CardFlag = Annotated[bool, typer.Option("--model-card", help="Print scores and recovery for a model card.")]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that stops early, such as `head`, must not change the exit code, which is the verdict."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# Logs, paths and answers are full of square brackets and colons, and are never markup.
stdout = _Console(markup=False, emoji=False, highlight=False)
stderr = _Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_text(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        stdout.on_broken_pipe()


def print_json(document: object) -> None:
    print_text(json_text(document))


def json_text(document: object) -> str:
    return json.dumps(document, indent=2, allow_nan=False)
