"""`twinrun import`: targets from the configuration files of other test runners."""

from pathlib import Path
from typing import Annotated

import typer

from twinrun.errors import BadInput
from twinrun.files.text import typed_path
from twinrun_service.cli.output import JsonFlag, print_json, print_text, stderr


def import_targets(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="YAML files, folders of them, or .txt lists.")
    ],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the targets to this new file.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Turn vLLM's accuracy test files and perf-eval workloads into targets."""
    from twinrun.fixes.importing import as_json, as_yaml, import_paths
    from twinrun.reports.phrases import printable

    result = import_paths([typed_path(path) for path in paths])
    if output and result.targets:
        _write_new(typed_path(output), as_yaml(result))
    for file in result.files:
        if file.left_out:
            lines = [f"  {entry.key or 'Skipped'}: {entry.reason}" for entry in file.left_out]
            stderr.print(printable("\n".join([file.file, *lines])), soft_wrap=True)
    if not result.targets:
        raise BadInput(f"Found nothing to make a target of in {', '.join(map(str, paths))}.")
    if json:
        print_json(as_json(result))
    elif not output:
        print_text(as_yaml(result).removesuffix("\n"))
    count = len(result.targets)
    summary = f"Made {count} target{'s' if count > 1 else ''}{f' in {output}' if output else ''}."
    stderr.print(printable(f"{summary} `twinrun fix new --targets` takes the YAML."), soft_wrap=True)


def _write_new(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise BadInput(f"{path} exists already. Name a new file, or remove that one.") from error
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from error
