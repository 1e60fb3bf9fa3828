"""`twinrun fix`: start a fix, and see where its patch applies. None of it starts a server."""

import re
from itertools import takewhile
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
    typer.Argument(metavar="FIX_OR_PATCH", help="A fix, a patch, a folder of them, or [REPO:]BASE..HEAD."),
]

Skip = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Files to leave out of a diff.")]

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
    skip: Skip = None,
    more: Annotated[
        list[str] | None, typer.Argument(metavar="[PATCH...]", help="More patches, to go on top.")
    ] = None,
) -> None:
    """Apply a patch to the packages in a folder without changing them. Exits 1 unless it applies."""
    from twinrun.patches import Status, apply_to_folder, write_changes

    application = apply_to_folder(_load_patch([fix, *(more or [])], skip or []), typed_path(source))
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
    versions: Annotated[
        list[str], typer.Argument(metavar="[PATCH...] VERSION...", help="Releases, such as 0.29.0.")
    ],
    json: JsonFlag = False,
    skip: Skip = None,
    package: Annotated[str | None, typer.Option(help="Whose releases, if the paths do not say.")] = None,
) -> None:
    """Say for each published release whether the patch applies, is already applied or has drifted."""
    from twinrun.fixes.releases import release_name, release_source
    from twinrun.patches import apply_to_folder
    from twinrun.patches.paths import PACKAGES
    from twinrun_service.settings import load_settings

    more = list(takewhile(_names_patches, versions[:-1]))
    patch, versions = _load_patch([fix, *more], skip or []), versions[len(more) :]
    # Any other name beside vLLM's may be a folder inside it.
    packages = [name for name in patch.packages if name in PACKAGES] or patch.packages
    if len(packages) != 1 and not package:
        raise BadInput(
            f"{fix} changes {' and '.join(packages) or 'no package'}, and versions name the releases "
            "of one package. Name it with --package, or use `twinrun fix check` on a folder."
        )
    names = dict.fromkeys(release_name(package or packages[0], version) for version in versions)
    cache = load_settings().cache
    releases = []
    for name, version in names:
        application = apply_to_folder(patch, release_source(name, version, cache, stderr.print))
        releases.append({"package": name, "version": version, **_document(application)})
        if not json:
            _print(f"{name} {version}: {application.status}", application)
    if json:
        print_json({"releases": releases})
    else:
        stdout.print(f"\n{_TEXT_ONLY}", soft_wrap=True)


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="The folder to make. Its name is the fix's.")],
    patch: Annotated[
        list[Path] | None, typer.Option(help="A patch, a folder of them, or [REPO:]BASE..HEAD.")
    ] = None,
    pr: Annotated[str | None, typer.Option(metavar="OWNER/REPO#N", help="A GitHub pull request.")] = None,
    image: Annotated[str | None, typer.Option(help="The stock image; with --pr, its merge base's.")] = None,
    model: Annotated[str | None, typer.Option(help="The checkpoint of the first target.")] = None,
    json: JsonFlag = False,
    targets: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its targets, as `twinrun import` writes them.")
    ] = None,
    skip: Skip = None,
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
        draft = draft_from_pull_request(pull, image or commit_image(pull, settings.commit_image), skip or [])
    elif image:
        draft = draft_from_files(list(map(typed_path, patch or [])), image, skip or [])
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


def _load_patch(references: list[str], skip: list[str]) -> "Patch":
    from twinrun.fixes.folders import load_fix
    from twinrun.patches import read_patch

    paths = []
    for reference in references:
        fix = None if _names_patches(reference) else load_fix(reference)
        paths += fix.patch_paths if fix else [typed_path(reference)]
        skip = [*skip, *(fix.file.skip if fix else [])]
    return read_patch(paths, skip)


def _names_patches(reference: str) -> bool:
    """As against a fix or a version."""
    from twinrun.fixes.folders import FIX_FILE, shipped_fixes
    from twinrun.patches.sources import is_range

    path = typed_path(reference)
    if path.is_dir():
        is_version = re.fullmatch(r"v?\d[\w.+]*", reference)
        return not ((path / FIX_FILE).exists() or reference in shipped_fixes() or is_version)
    named_so = path.suffix in (".diff", ".patch", ".mbox", ".yaml") or is_range(reference)
    return path.name != FIX_FILE and (path.exists() or named_so)


def _document(application: "Application") -> dict[str, object]:
    patches = [
        {"name": part.name, "subject": part.subject, **_fields(own)} for part, own in application.patches
    ]
    return _fields(application) | {"patches": patches}


def _fields(application: "Application") -> dict[str, object]:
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
    stack = [f"{own.status:<15} {part.name}  {part.subject}".rstrip() for part, own in application.patches]
    for line in (*(stack if len(stack) > 1 else []), *changes, *application.problems, *application.skipped):
        stdout.print("  " + printable(line).replace("\n", "\n  "), soft_wrap=True)
