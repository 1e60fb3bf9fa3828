"""A patch: unified diffs and files of anchored edits, in order."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun.patches.diffs import clean, read_diff
from twinrun.patches.edits import EditFile
from twinrun.patches.steps import Step
from twinrun.records.documents import MAX_BYTES, parse_document

MAX_DIFF_BYTES = 16 * MIB
EDIT_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Patch:
    text: str
    steps: tuple[Step, ...]
    skipped: list[str]
    """A sentence for each file that cannot affect a server, such as a test."""

    @property
    def paths(self) -> list[str]:
        """Every file that it reads or writes, starting with its top-level package."""
        return sorted({path for step in self.steps for path in step.paths})

    @property
    def packages(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.paths})

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()


def parse_diff(text: str, origin: str) -> Patch:
    """`origin` names the diff in errors."""
    text = clean(text)
    steps, skipped = read_diff(text, origin)
    return Patch(text, tuple(steps), skipped)


def read_patch(paths: Sequence[Path]) -> Patch:
    return parse_patch((str(path), read_patch_text(path)) for path in paths)


def read_patch_text(path: Path) -> str:
    return read_text(path, limit=MAX_BYTES if _holds_edits(path.name) else MAX_DIFF_BYTES)


def parse_patch(files: Iterable[tuple[str, str]]) -> Patch:
    """Each file is a name, whose ending tells edits from a diff, and its text."""
    read, size = [], 0
    for name, text in files:
        read.append((name, text))
        if (size := size + len(text.encode(errors="surrogatepass"))) > MAX_DIFF_BYTES:
            raise BadInput(
                f"With {name} the patch is over the limit of {MAX_DIFF_BYTES // MIB} MiB. Compare two images."
            )
    parts = [_parse_part(name, text) for name, text in read]
    return Patch(
        "".join(part.text for part in parts),
        tuple(step for part in parts for step in part.steps),
        list(dict.fromkeys(sentence for part in parts for sentence in part.skipped)),
    )


def _parse_part(name: str, text: str) -> Patch:
    if _holds_edits(name):
        return Patch(clean(text), (parse_document(text, EditFile, name),), [])
    return parse_diff(text, name)


def _holds_edits(name: str) -> bool:
    return name.lower().endswith(EDIT_SUFFIXES)
