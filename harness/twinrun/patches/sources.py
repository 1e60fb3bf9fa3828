"""Read the files of a stack from where its keeper has them: files, folders and ranges of git."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun.patches.diffs import clean
from twinrun.patches.mail import commits_in
from twinrun.records.documents import MAX_BYTES

MAX_DIFF_BYTES = 16 * MIB
MOST_PATCHES = 1000
EDIT_SUFFIXES = (".yaml", ".yml")

_SERIES = "series"
_SUFFIXES = (".patch", ".diff", ".mbox", ".mbx", ".eml", *EDIT_SUFFIXES)
# No name of a commit has a colon, or a slash at either end.
_RANGE = re.compile(r"(?:(?P<repository>.+):)?(?P<span>[^:\s]*[^:\s/.]\.\.(?:[^:\s/.][^:\s]*)?)")
_AS_MAIL = "--format=From %H Mon Sep 17 00:00:00 2001%nSubject: [PATCH] %s%n"


def patch_files(sources: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """The path and the text of each, in order."""
    for source in sources:
        if not os.path.lexists(source) and (span := _RANGE.fullmatch(str(source))):
            yield from _commits(span["repository"] or ".", span["span"])
        else:
            yield from ((str(path), read_patch_text(path)) for path in _listed(source))


def is_range(source: str) -> bool:
    return bool(_RANGE.fullmatch(source))


def read_patch_text(path: Path) -> str:
    return read_text(path, limit=MAX_BYTES if holds_edits(path.name) else MAX_DIFF_BYTES)


def holds_edits(name: str) -> bool:
    return name.lower().endswith(EDIT_SUFFIXES)


def _listed(source: Path) -> list[Path]:
    if not os.path.isdir(source):  # noqa: PTH112
        return _series(source) if source.name == _SERIES else [source]
    try:
        names = sorted((path.name for path in source.iterdir()), key=_by_number)
    except OSError as error:
        raise BadInput(f"Cannot read {source}: {error.strerror}.") from error
    if _SERIES in names:
        return _series(source / _SERIES)
    if "fix.yaml" in names:
        raise BadInput(f"{source} is a fix, not a folder of patches. Name its patch's files, or run the fix.")
    if ".git" in names:
        raise BadInput(f"{source} is a git repository. Name its commits, as in {source}:main..HEAD.")
    if found := [name for name in names if name.lower().endswith(_SUFFIXES) and not name.startswith(".")]:
        return [source / name for name in found]
    raise BadInput(f"{source} holds no patch. Their names end in {', '.join(_SUFFIXES)}.")


def _by_number(name: str) -> list[str | int]:
    """So that 2 comes before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _series(file: Path) -> list[Path]:
    """quilt's list. Its `-pN` says nothing that the paths do not."""
    paths = []
    for number, line in enumerate(clean(read_text(file, limit=MIB)).splitlines(), 1):
        name = re.sub(r"(^|\s)#.*|\s-p ?\d+(?=\s|$)", "", line).strip()
        if re.search(r"\s-R$", name) or "\0" in name:
            raise BadInput(f"{file}, line {number}: give a patch's name, with no option but -pN.")
        paths += [file.parent / name] if name else []
    if not paths:
        raise BadInput(f"{file} lists no patch.")
    return paths


def _commits(repository: str, span: str) -> Iterator[tuple[str, str]]:
    """Along first parents, so a merge is one patch with all that it brought."""
    origin = f"{repository}:{span}"
    walk = ["--reverse", "--first-parent", "--parents", f"--max-count={MOST_PATCHES + 1}", "--end-of-options"]
    line = _git(repository, origin, "rev-list", *walk, span, "--").splitlines()
    if not line:
        raise BadInput(f"{origin} has no commits. Write the base first, as in main..HEAD.")
    if len(line) > MOST_PATCHES:
        raise BadInput(
            f"{origin} has over {MOST_PATCHES:,} commits. Give a later base, or compare two images."
        )
    pairs = "".join(" ".join(commits.split()[:2]) + "\n" for commits in line)
    # Unlike `git log`, this ignores the settings with which a user changes how a diff looks.
    text = _git(repository, origin, "diff-tree", "--stdin", "--root", "-p", "-M", _AS_MAIL, given=pairs)
    if not text.strip():
        raise BadInput(f"The commits of {origin} change no file.")
    for number, commit in enumerate(commits_in(clean(text), origin)[0], 1):
        yield commit.file_name(number), commit.text


def _git(repository: str, origin: str, *words: str, given: str = "") -> str:
    command = ["git", "-C", repository, "-c", "i18n.logOutputEncoding=UTF-8", *words]
    try:
        done = subprocess.run(command, input=given.encode(), capture_output=True)
        if not done.returncode:
            return done.stdout.decode()
    except OSError as error:
        raise BadInput(f"Reading {origin} needs git: {error.strerror}. Give a folder of patches.") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"The changes of {origin} are not UTF-8 text. Compare two images.") from error
    said = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
    raise BadInput(f"{origin} is no file, and git cannot read it as a range: {said}.")
