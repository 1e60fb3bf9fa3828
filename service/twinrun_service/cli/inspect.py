"""`twinrun inspect`."""

from typing import Annotated

import typer

from twinrun_service.cli.output import JsonFlag, print_json, stderr, stdout
from twinrun_service.python import functions

_SHOWN = 20


def inspect(
    checkpoint: Annotated[str, typer.Argument(help="A folder, or a hub name to download.")],
    tensor_parallel_size: Annotated[
        int,
        typer.Option("--tensor-parallel-size", "-tp", min=1, help="Check that this many ranks divide it."),
    ] = 1,
    enable_expert_parallel: Annotated[
        bool, typer.Option("--enable-expert-parallel", help="Each rank holds whole experts.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check an NVFP4 checkpoint's tensors with no GPU. Exits 1 on problems."""
    found = functions.inspect(
        checkpoint,
        tensor_parallel_size=tensor_parallel_size,
        enable_expert_parallel=enable_expert_parallel,
        progress=stderr.print,
    )
    if as_json:
        print_json(found.model_dump())
    else:
        stdout.print(f"format: {found.format}", soft_wrap=True)
        for kind, style, findings in (
            ("problem", "red", found.problems),
            ("warning", "yellow", found.warnings),
        ):
            for finding in findings[:_SHOWN]:
                stdout.print(f"{kind}: {finding.tensor}: {finding.message}", style=style, soft_wrap=True)
            if findings[_SHOWN:]:
                stdout.print(f"{kind}: and {len(findings) - _SHOWN:,} more, which --json lists")
        stdout.print(f"problems: {len(found.problems):,}, warnings: {len(found.warnings):,}", style="bold")
    if found.problems:
        raise typer.Exit(1)
