"""One result in each of its forms: one of them is printed, and any can be written to a file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import RenderableType

from twinrun.errors import BadInput
from twinrun_service.cli.output import json_text, print_json, print_text, stdout

if TYPE_CHECKING:
    from twinrun.records.results import RunResult

JsonFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the JSON document.")]
MarkdownFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the comment.")]
JunitFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")]


@dataclass(frozen=True)
class Forms:
    document: object
    report: RenderableType
    comment: Callable[[], str]
    junit: Callable[[], str]
    card: Callable[[], str] = str

    @classmethod
    def of_run(
        cls,
        run: "RunResult",
        document: object,
        artifacts: str,
        comment: Callable[[], str],
        verbose: bool = False,
    ) -> "Forms":
        from twinrun.reports import junit, model_card, terminal

        report, card = terminal.report(run, artifacts, verbose=verbose), partial(model_card.of_run, run)
        return cls(document, report, comment, partial(junit.report, run, artifacts), card)

    def print(self, as_json: bool, as_markdown: bool, as_card: bool = False) -> None:
        if as_json:
            print_json(self.document)
        elif as_markdown:
            print_text(self.comment())
        elif as_card:
            print_text(self.card())
        else:
            stdout.print(self.report, crop=False)


@dataclass(frozen=True)
class Files:
    json: Path | None = None
    markdown: Path | None = None
    junit: Path | None = None

    def emptied(self) -> "Files":
        """Done first: a bad path then costs no run, and an earlier verdict cannot pass for this one's."""
        files = [file for file in (self.json, self.markdown, self.junit) if file]
        if len({file.absolute() for file in files}) < len(files):
            raise BadInput("Give each form of output a file of its own.")
        for file in files:
            write_file(file, "")
        return self

    def write(self, forms: Forms) -> None:
        if self.json:
            write_file(self.json, f"{json_text(forms.document)}\n")
        if self.markdown:
            write_file(self.markdown, f"{forms.comment()}\n")
        if self.junit:
            write_file(self.junit, f"{forms.junit()}\n")


NO_FILES = Files()


def write_file(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}.") from error
