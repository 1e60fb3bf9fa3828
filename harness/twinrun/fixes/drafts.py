"""The folder of a new fix, made from patch files or a pull request."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from twinrun.checkpoints.folders import is_folder_name
from twinrun.errors import BadInput
from twinrun.files.text import read_text, typed_path
from twinrun.fixes.folders import FIX_FILE, Fix, FixFile, load_fix
from twinrun.fixes.importing.listing import target_yaml
from twinrun.github.pull_requests import PullRequest
from twinrun.patches import Patch, parse_diff, read_patch
from twinrun.patches.sources import holds_edits
from twinrun.records.documents import MAX_BYTES, parse_document
from twinrun.records.specs import default_suites
from twinrun.records.targets import Target
from twinrun.records.values import Value

_TEMPLATE = """\
summary: {summary}
links: {links}
image: {image}
patch: {patch}
"""
_PLACEHOLDER = """\
targets:
  - name: main
    {model}
    args: []
    # With no list here, it gets the default suites. `twinrun suites` shows what there is.
    # suites: [{suites}]
    # If stock fails here, say how, so that another failure is not taken for this one:
    # expect:
    #   message: text from the line that names the cause

  # A fix can harm checkpoints that it is not meant for. Add one that it should not affect:
  # - name: control
  #   model: OWNER/CHECKPOINT
  #   control: true
"""


class _TargetsFile(Value):
    targets: list[Target] = Field(min_length=1)


@dataclass(frozen=True)
class Draft:
    image: str
    patch: Patch
    files: dict[str, str]
    """The patch's texts, by their names in the folder."""
    summary: str = ""
    links: list[str] = field(default_factory=list)
    skip: Sequence[str] = ()


def draft_from_files(paths: Sequence[Path], image: str, skip: Sequence[str] = ()) -> Draft:
    """The patches of a stack keep their names."""
    patch = read_patch(paths, skip)
    if len(patch.patches) > 1:
        files = {f"patches/{part.name}": part.text for part in patch.patches}
    else:
        files = {"edits.yaml" if holds_edits(patch.patches[0].name) else "change.diff": patch.patches[0].text}
    return Draft(image, patch, files, skip=skip)


def draft_from_pull_request(pull: PullRequest, image: str, skip: Sequence[str] = ()) -> Draft:
    patch, links = parse_diff(pull.diff, pull.reference, skip), [f"{pull.url}/commits/{pull.head}"]
    return Draft(image, patch, {"change.diff": patch.text}, pull.title, links, skip)


def write_draft(draft: Draft, folder: Path, model: str | None, *, targets: Path | None = None) -> Fix:
    """`targets` is a file such as `twinrun import` writes, which takes the placeholder target's place."""
    if model and targets:
        raise BadInput("Give either `--model` or `--targets`, whose targets name their own checkpoints.")
    if not draft.patch.paths:
        raise BadInput(" ".join(["The patch changes nothing in an installed package.", *draft.patch.skipped]))
    head = _TEMPLATE.format(
        summary=_quoted(draft.summary),
        links=json.dumps(draft.links),
        image=_quoted(draft.image),
        patch=json.dumps(list(draft.files), ensure_ascii=False),
    )
    head += f"skip: [{', '.join(map(_quoted, draft.skip))}]\n" if draft.skip else ""
    text = _with_targets(head, targets) if targets else head + _placeholder(model)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty. Name a new folder for the fix.")
        for name, content in {**draft.files, FIX_FILE: text}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode())
    except OSError as error:
        raise BadInput(f"Cannot make {folder}: {error.strerror}.") from error
    return load_fix(folder)


def _placeholder(model: str | None) -> str:
    suites = ", ".join(default_suites())
    if not model:
        return _PLACEHOLDER.format(
            model="# With no `model` here, `twinrun run` needs `--model`.", suites=suites
        )
    if is_folder_name(model):
        model = str(typed_path(model).absolute())
    return _PLACEHOLDER.format(model=f"model: {_quoted(model)}", suites=suites)


def _with_targets(head: str, path: Path) -> str:
    text = read_text(path, limit=MAX_BYTES)
    targets = parse_document(text, _TargetsFile, str(path)).targets
    try:
        # The text as it stands keeps the comments that say what an import left out.
        parse_document(head + text, FixFile, str(path))
    except BadInput:
        # JSON, or a document that starts with `---`, cannot follow other keys.
        text = "targets:\n" + "\n".join(map(target_yaml, targets))
        parse_document(head + text, FixFile, str(path))
    return head + text


def _quoted(text: str) -> str:
    """A JSON string is a YAML string, as long as its characters are printable."""
    return json.dumps("".join(c if c.isprintable() else " " for c in text), ensure_ascii=False)
