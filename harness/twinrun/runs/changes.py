"""What a request changes: each arm's patches, or for a kernel the images of a pull request's two ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from twinrun.errors import BadInput
from twinrun.files.text import typed_path
from twinrun.fixes.folders import Fix
from twinrun.github.pull_requests import PullRequest, commit_image, fetch_pull_request, head_image
from twinrun.patches import Patch, parse_diff, parse_patch
from twinrun.patches.diffs import NeedsABuild, clean
from twinrun.patches.patch import stack_of
from twinrun.patches.sources import patch_files
from twinrun.records.results import PatchRecord
from twinrun.runs.builds import Ends
from twinrun.runs.request import PatchFile, Request
from twinrun.runs.workplace import Workplace
from twinrun.runtimes import registry

_NAMES_IN_A_TITLE = 3


@dataclass(frozen=True)
class Change:
    patch: Patch | None = None
    record: PatchRecord | None = None
    image: str | None = None
    """The one that it is meant for."""
    ends: Ends | None = None
    """In place of `patch`."""


def change_of(fix: Fix | None, request: Request, workplace: Workplace) -> Change:
    if request.pr:
        return _of_a_pull_request(request.pull or fetch(request.pr, workplace), request, workplace)
    if fix is None:
        return _of_files(request.patch, request.patch_files, request.skip)
    found = _of_files(list(map(str, fix.patch_paths)), [], [*fix.file.skip, *request.skip])
    record = found.record and found.record.model_copy(update={"origin": fix.name})
    return replace(found, record=record, image=fix.file.image)


def shared_change(request: Request) -> Change:
    """What both arms get."""
    return _of_files(request.before_patch, request.before_patch_files, request.skip)


def fetch(reference: str, workplace: Workplace) -> PullRequest:
    return fetch_pull_request(reference, api_url=workplace.github_url, token=workplace.github_token)


def own_patches(patch: Patch, shared: Patch | None) -> list[Patch]:
    """Those that only after gets."""
    theirs = [part.steps for part in shared.patches] if shared else []
    return [part for part in patch.patches if not (part.steps and part.steps in theirs)]


def stack_of_after(patch: Patch | None, shared: Patch | None) -> Patch | None:
    """A stack that lists all of the shared patches keeps its order. Any other goes on top of them."""
    if not (patch and shared):
        return patch or shared
    if not (own := own_patches(patch, shared)):
        raise BadInput("--before-patch has all that --patch has. Leave out of it the patch that is on trial.")
    if not any(part.steps for part in own_patches(shared, patch)):
        return patch
    return stack_of([*shared.patches, *own])


def _of_files(sources: Sequence[str], sent: Sequence[PatchFile], skip: Sequence[str]) -> Change:
    if not (sources or sent):
        return Change()
    files = patch_files(map(typed_path, sources)) if sources else ((file.name, file.text) for file in sent)
    patch = parse_patch(files, skip)
    names = [PurePosixPath(source).name for source in sources] or [file.name for file in sent]
    many = f"{len(names)} patches from {names[0]} to {names[-1]}"
    origin = many if len(names) > _NAMES_IN_A_TITLE else ", ".join(filter(None, names)) or "."
    return Change(patch, PatchRecord(origin=origin, sha256=patch.sha256, text=patch.text))


def _of_a_pull_request(pull: PullRequest, request: Request, workplace: Workplace) -> Change:
    named = request.image or request.before.image or registry.find(workplace.runtime).default_image
    whole = Patch(clean(pull.diff), (), [])
    record = PatchRecord(
        origin=pull.reference, sha256=whole.sha256, text=whole.text, url=pull.url, head=pull.head
    )
    try:
        patch = parse_diff(pull.diff, pull.reference, request.skip)
    except NeedsABuild as error:
        ends = _ends(pull, named, request, workplace, error)
        return Change(None, record, ends.base, ends)
    return Change(patch, record, None if named else commit_image(pull, workplace.commit_image))


def _ends(
    pull: PullRequest, named: str | None, request: Request, workplace: Workplace, why: NeedsABuild
) -> Ends:
    command, template = workplace.build_command, workplace.commit_image
    try:
        base = named or commit_image(pull, template)
    except BadInput:
        if template or not command:
            raise
        base = None
    try:
        head = request.after.image or (None if command else head_image(pull, template))
    except BadInput as error:
        raise BadInput(
            f"{why} Or set `build_command`, or `commit_image` if CI builds each commit."
        ) from error
    return Ends.of(pull, base, head)
