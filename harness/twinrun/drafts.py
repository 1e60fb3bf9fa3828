"""The folder of a new fix, made from patch files or a pull request."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from twinrun.checkpoints import is_folder_name
from twinrun.errors import BadInput
from twinrun.fixes import FIX_FILE, Fix, load_fix
from twinrun.patches import Patch, parse_diff, read_patch
from twinrun.patches.patch import EDIT_SUFFIXES
from twinrun.pull_requests import PullRequest
from twinrun.text import typed_path

_TEMPLATE = """\
summary: {summary}
links: {links}
image: {image}
patch: {patch}
targets:
  - name: main
    {model}
    args: []
    suites: [loads, gsm8k, logprobs]
    # If stock fails here, say how, so that another failure is not taken for this one:
    # expect:
    #   message: text from the line that names the cause

  # A fix can harm checkpoints that it is not meant for. Add one that it should not affect:
  # - name: control
  #   model: OWNER/CHECKPOINT
  #   control: true
"""


@dataclass(frozen=True)
class Draft:
    image: str
    patch: Patch
    files: dict[str, str]
    """The patch's texts, by their names in the folder."""
    summary: str = ""
    links: list[str] = field(default_factory=list)


def draft_from_files(paths: Sequence[Path], image: str) -> Draft:
    files = {}
    for number, path in enumerate(paths, 1):
        name = "edits.yaml" if path.suffix.lower() in EDIT_SUFFIXES else "change.diff"
        files[f"{number}-{name}" if len(paths) > 1 else name] = read_patch([path]).text
    return Draft(image, read_patch(paths), files)


def draft_from_pull_request(pull: PullRequest, image: str) -> Draft:
    patch = parse_diff(pull.diff, pull.reference)
    return Draft(image, patch, {"change.diff": patch.text}, pull.title, [f"{pull.url}/commits/{pull.head}"])


def write_draft(draft: Draft, folder: Path, model: str | None) -> Fix:
    if not draft.patch.paths:
        raise BadInput(" ".join(["The patch changes nothing in an installed package.", *draft.patch.skipped]))
    if model and is_folder_name(model):
        model = str(typed_path(model).absolute())
    text = _TEMPLATE.format(
        summary=_quoted(draft.summary),
        links=json.dumps(draft.links),
        image=_quoted(draft.image),
        patch=json.dumps(list(draft.files)),
        model=f"model: {_quoted(model)}"
        if model
        else "# With no `model` here, `twinrun run` needs `--model`.",
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty. Name a new folder for the fix.")
        for name, content in {**draft.files, FIX_FILE: text}.items():
            (folder / name).write_bytes(content.encode())
    except OSError as error:
        raise BadInput(f"Cannot make {folder}: {error.strerror}.") from error
    return load_fix(folder)


def _quoted(text: str) -> str:
    """A JSON string is a YAML string, as long as its characters are printable."""
    return json.dumps("".join(c if c.isprintable() else " " for c in text), ensure_ascii=False)
