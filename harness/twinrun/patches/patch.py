"""A patch: unified diffs and files of anchored edits, in order. One with several parts is a stack."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from twinrun.errors import BadInput
from twinrun.files.text import MIB
from twinrun.patches.diffs import OutsideAPackage, clean, left_out_by, read_diff
from twinrun.patches.edits import EditFile
from twinrun.patches.mail import commits_in
from twinrun.patches.paths import PACKAGES
from twinrun.patches.sources import EDIT_SUFFIXES as EDIT_SUFFIXES
from twinrun.patches.sources import MAX_DIFF_BYTES as MAX_DIFF_BYTES
from twinrun.patches.sources import MOST_PATCHES, holds_edits, patch_files
from twinrun.patches.sources import read_patch_text as read_patch_text
from twinrun.patches.steps import Step
from twinrun.records.documents import parse_document


@dataclass(frozen=True)
class Patch:
    text: str
    steps: tuple[Step, ...]
    skipped: list[str]
    """A sentence for each file that cannot affect a server, such as a test."""
    name: str = field(default="", compare=False)
    subject: str = field(default="", compare=False)
    commit: str | None = field(default=None, compare=False)
    parts: tuple["Patch", ...] = field(default=(), compare=False)

    @property
    def patches(self) -> tuple["Patch", ...]:
        return self.parts or (self,)

    @property
    def paths(self) -> list[str]:
        """Every file that it reads or writes, starting with its top-level package."""
        return sorted({path for step in self.steps for path in step.paths})

    @property
    def packages(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.paths})

    @property
    def left_out(self) -> list[str]:
        """The files that the user chose to skip."""
        return list(dict.fromkeys(path for part in self.patches for path in left_out_by(part.skipped)))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()


def stack_of(parts: Sequence[Patch], text: str | None = None) -> Patch:
    """Each gets a name of its own."""
    named: dict[str, Patch] = {}
    for number, part in enumerate(parts, 1):
        name = part.name
        while name in named:
            name = f"{number}-{name}"
        named[name] = replace(part, name=name)
    skipped = [f"{name}: " * (len(named) > 1) + each for name, part in named.items() for each in part.skipped]
    return Patch(
        "".join(part.text for part in parts) if text is None else text,
        tuple(step for part in parts for step in part.steps),
        skipped,
        parts=tuple(named.values()),
    )


def parse_diff(text: str, origin: str, skip: Sequence[str] = ()) -> Patch:
    """`origin` names the diff in errors. `skip` has patterns of the paths to leave out."""
    text = clean(text)
    steps, skipped = read_diff(text, origin, skip)
    return Patch(text, tuple(steps), skipped, name=origin)


def read_patch(paths: Sequence[Path], skip: Sequence[str] = ()) -> Patch:
    """Each is a file, a folder of them, or a range of git."""
    return parse_patch(patch_files(paths), skip)


def parse_patch(files: Iterable[tuple[str, str]], skip: Sequence[str] = ()) -> Patch:
    """Each file is a name, whose ending tells edits from a diff, and its text."""
    read, size = [], 0
    for name, text in files:
        read.append((name, text))
        if (size := size + len(text.encode(errors="surrogatepass"))) > MAX_DIFF_BYTES:
            raise BadInput(
                f"With {name} the patch is over the limit of {MAX_DIFF_BYTES // MIB} MiB. Compare two images."
            )
    parts = [part for name, text in read for part in _parts(name, text, skip)]
    if read and not parts:
        raise BadInput(f"{read[0][0]} is the cover letter of a series. Give its patches.")
    if len(parts) > MOST_PATCHES:
        raise BadInput(f"{len(parts):,} patches are over the limit of {MOST_PATCHES:,}. Compare two images.")
    return stack_of(parts, "".join(clean(text) for _, text in read))


def _parts(origin: str, text: str, skip: Sequence[str]) -> Iterator[Patch]:
    name = PurePosixPath(origin).name
    if holds_edits(origin):
        yield Patch(clean(text), (parse_document(text, EditFile, origin),), [], name)
        return
    commits, notes = commits_in(clean(text), origin)
    for number, commit in enumerate(commits, 1):
        own = commit.file_name(number) if len(commits) > 1 else name
        part = _diff(commit.text, origin if own == name else f"{origin}, {own}", skip)
        skipped = [*part.skipped, *(notes if number == 1 else [])]
        yield replace(part, name=own, subject=commit.subject, commit=commit.hash, skipped=skipped)


def _diff(text: str, origin: str, skip: Sequence[str]) -> Patch:
    try:
        return parse_diff(text, origin, skip)
    except OutsideAPackage:
        # A file with no folder, such as envs.py, is in a diff that was made inside the package.
        steps, skipped = read_diff(text, origin, skip, inside=PACKAGES[0])
        if any(path.split("/")[1] in PACKAGES for step in steps for path in step.paths):
            raise
        return Patch(text, tuple(steps), [*skipped, f"Its paths are read from inside {PACKAGES[0]}."])
