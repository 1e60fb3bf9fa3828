"""`twinrun bisect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun_service.cli.options import (
    WHAT,
    BeforePatchOption,
    PatchOption,
    Shared,
    SkipOption,
    option,
    split_at_dashes,
    with_shared_options,
)
from twinrun_service.cli.output import JsonFlag, print_json, stdout


@with_shared_options
def bisect(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[IMAGE...] [-- SERVER ARGS]", help="From a good one to a bad one.", show_default=False
        ),
    ] = None,
    images_from: Annotated[Path | None, option(WHAT, "The images, one a line.", metavar="FILE")] = None,
    commits: Annotated[str | None, option(WHAT, "Take each commit's image.", metavar="GOOD..BAD")] = None,
    repository: Annotated[
        str | None, option(WHAT, "Of the commits, if not vLLM's.", metavar="OWNER/REPO")
    ] = None,
    image: Annotated[str | None, option(WHAT, "The stock image, for --patch.")] = None,
    patch: PatchOption = None,
    before_patch: BeforePatchOption = None,
    skip: SkipOption = None,
    accept_change: Annotated[
        bool, option(WHAT, "Only a loss or a failure makes a patch bad.", "--accept-change")
    ] = False,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Find the first image or patch that is worse than the one before. Exits 3 unless it finds one."""
    from twinrun.records.documents import validate
    from twinrun.reports import terminal
    from twinrun.runs.request import read_patch_files
    from twinrun_service.cli.progress import console_progress
    from twinrun_service.orders import BisectOrder
    from twinrun_service.settings import load_settings

    shared, (images, args) = Shared(**options), split_at_dashes(words or [])
    if images and images_from:
        raise BadInput("Give the images either as arguments or with --images-from.")
    fields: dict[str, object] = {
        "images": _listed(images_from) if images_from else images,
        "commits": commits,
        "args": args,
    }
    fields |= {"repository": repository} if repository else {}
    fields |= {"patch": read_patch_files(patch or []), "before_patch": read_patch_files(before_patch or [])}
    fields |= {"image": image, "skip": skip or [], "accept_change": accept_change}
    order = validate(shared.fields() | fields, BisectOrder, "the command line")
    settings = load_settings().with_options(runtime=shared.runtime)
    with console_progress() as progress:
        if shared.server:
            from twinrun_service.cli.remote import bisect_on

            bisection = bisect_on(shared.server, order, settings, progress)
        else:
            from twinrun_service.bisecting import bisect_here

            bisection = bisect_here(order, settings, progress)
    if as_json:
        print_json(bisection.model_dump(mode="json"))
    else:
        stdout.print(terminal.bisection(bisection))
    raise typer.Exit(bisection.exit_code)


def _listed(file: Path) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in read_text(file, limit=MIB).splitlines())
    return [line for line in lines if line]
