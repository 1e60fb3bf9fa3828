"""`twinrun fix`: start a fix, and see where its patch applies. None of it starts a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twinrun.errors import BadInput
from twinrun.files.text import typed_path
from twinrun_service.cli.output import JsonFlag, print_json, stderr, stdout

if TYPE_CHECKING:
    from twinrun.patches import Application, Patch

app = typer.Typer(no_args_is_help=True, help="Start a fix, and see where its patch applies.")

FixOrPatch = Annotated[
    str,
    typer.Argument(metavar="FIX_OR_PATCH", help="A shipped fix, a fix folder, a diff or a file of edits."),
]

_TEXT_ONLY = (
    "This compares text only. A release may have fixed the bug elsewhere; "
    "`twinrun run` on its image shows whether it still fails."
)


@app.command()
def check(
    fix: FixOrPatch,
    source: Annotated[Path, typer.Option(help="The folder that holds the packages, such as site-packages.")],
    output: Annotated[Path | None, typer.Option(help="Write the patched files under this folder.")] = None,
    json: JsonFlag = False,
) -> None:
    """Apply a patch to the packages in a folder without changing them. Exits 1 unless it applies."""
    from twinrun.patches import Status, apply_to_folder, write_changes

    application = apply_to_folder(_load_patch(fix), typed_path(source))
    if output:
        write_changes(application.changes, typed_path(output), typed_path(source))
    if json:
        print_json(_document(application))
    else:
        _print(application.status, application)
    raise typer.Exit(0 if application.status is Status.APPLIES else 1)


@app.command()
def track(
    fix: FixOrPatch,
    versions: Annotated[list[str], typer.Argument(metavar="VERSION...", help="Releases, such as 0.29.0.")],
    json: JsonFlag = False,
) -> None:
    """Say for each published release whether the patch applies, is already applied or has drifted."""
    from twinrun.fixes.releases import release_name, release_source
    from twinrun.patches import apply_to_folder
    from twinrun_service.settings import load_settings

    patch = _load_patch(fix)
    if len(patch.packages) != 1:
        raise BadInput(
            f"{fix} changes {' and '.join(patch.packages) or 'no package'}, and versions name the releases "
            "of one package. Use `twinrun fix check` on a folder."
        )
    names = dict.fromkeys(release_name(patch.packages[0], version) for version in versions)
    cache = load_settings().cache
    releases = []
    for package, version in names:
        application = apply_to_folder(patch, release_source(package, version, cache, stderr.print))
        releases.append({"package": package, "version": version, **_document(application)})
        if not json:
            _print(f"{package} {version}: {application.status}", application)
    if json:
        print_json({"releases": releases})
    else:
        stdout.print(f"\n{_TEXT_ONLY}", soft_wrap=True)


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="The folder to make. Its name is the fix's.")],
    patch: Annotated[
        list[Path] | None, typer.Option(help="A diff or a file of edits; may be repeated.")
    ] = None,
    pr: Annotated[str | None, typer.Option(metavar="OWNER/REPO#N", help="A GitHub pull request.")] = None,
    image: Annotated[str | None, typer.Option(help="The stock image; with --pr, its merge base's.")] = None,
    model: Annotated[str | None, typer.Option(help="The checkpoint of the first target.")] = None,
    json: JsonFlag = False,
    targets: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its targets, as `twinrun import` writes them.")
    ] = None,
) -> None:
    """Start a fix from a diff or a pull request."""
    from twinrun.fixes.drafts import draft_from_files, draft_from_pull_request, write_draft
    from twinrun.github.pull_requests import commit_image, fetch_pull_request
    from twinrun_service.settings import load_settings

    if bool(patch) == bool(pr):
        raise BadInput("Give either `--patch` or `--pr`.")
    if pr:
        settings = load_settings()
        pull = fetch_pull_request(pr, api_url=settings.github_url, token=settings.github_credentials)
        draft = draft_from_pull_request(pull, image or commit_image(pull, settings.commit_image))
    elif image:
        draft = draft_from_files(patch or [], image)
    else:
        raise BadInput(
            "Give the stock image that the patch is for, such as `--image vllm/vllm-openai:v0.29.0`."
        )
    fix = write_draft(draft, typed_path(folder), model, targets=typed_path(targets) if targets else None)
    if json:
        print_json({"folder": str(fix.folder), "image": fix.file.image, "skipped": draft.patch.skipped})
        return
    step = "Look over its targets" if targets else "Describe its target"
    lines = [*draft.patch.skipped, f"Made {folder}. {step} in fix.yaml, then run the fix."]
    stdout.print("\n".join(lines), soft_wrap=True)


def _load_patch(reference: str) -> "Patch":
    from twinrun.fixes.folders import FIX_FILE, load_fix
    from twinrun.patches import read_patch

    path = typed_path(reference)
    is_file = path.exists() and not path.is_dir()
    if path.name != FIX_FILE and (
        is_file or (path.suffix in (".diff", ".patch", ".yaml") and not path.is_dir())
    ):
        return read_patch([path])
    return read_patch(load_fix(reference).patch_paths)


def _document(application: "Application") -> dict[str, object]:
    return {
        "status": application.status,
        "files": [
            {"path": change.path, "sha256_before": change.sha256_before, "sha256_after": change.sha256_after}
            for change in application.changes
        ],
        "skipped": application.skipped,
        "problems": application.problems,
    }


def _print(heading: str, application: "Application") -> None:
    from twinrun.reports.phrases import printable

    changes = [
        f"{'Creates' if c.before is None else 'Deletes' if c.after is None else 'Changes'} {c.path}"
        for c in application.changes
    ]
    stdout.print(heading, style="bold", soft_wrap=True)
    for line in (*changes, *application.problems, *application.skipped):
        stdout.print("  " + printable(line).replace("\n", "\n  "), soft_wrap=True)
