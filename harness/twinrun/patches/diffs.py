"""Read unified diffs as git, GitHub and `diff -u` write them."""

import codecs
import re
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import unidiff.errors
import unidiff.patch

from twinrun.errors import BadInput
from twinrun.files.text import COLOUR
from twinrun.patches.hunks import FileDiff, Hunk
from twinrun.patches.paths import COMPARE_IMAGES, Homeless, Unpatchable, from_the_package, reason_to_skip

_NO_FILE = "/dev/null"
_COLOURED_HEADER = re.compile(r"^(\x1b\[[0-9;]*m)+(@@|diff --git) ", re.MULTILINE)
MAILBOX_LINE = r"From \S+ +\w{3} \w{3} +\d?\d \d\d:\d\d:\d\d (?:\S+ )?\d{4}(?: \S+)? *$"
_MAIL = re.compile(rf"^(?={MAILBOX_LINE})", re.MULTILINE)
_COMMIT = re.compile(rf"(From|commit) [0-9a-f]{{7,64}}\b|{MAILBOX_LINE}")
_GIT_NAMES = re.compile(r"^diff --git (\S+) (\S+)$", re.MULTILINE)
_ABOVE_THE_PACKAGE = re.compile(r"^(src|(?!tests?/|docs?/)(.*/)?(site|dist)-packages)/")
# No package or folder of vLLM's repository starts so: `/home`, `../`, or an unpacked `vllm-0.29.0`.
_ELSEWHERE = re.compile(r"/|\.\./|~|\w+-[^/]*/")
_GIT_HEADER = re.compile(r"^diff --git ", re.MULTILINE)
_HEADER = re.compile(
    r"^(diff --git|index|rename|copy|new|deleted) .*|^--- .*\n\+\+\+ .*(?=\n@@ )", re.MULTILINE
)
_SPACED_HEADER = re.compile(
    r"^diff --git (?P<names>\S+ \S+ .*)\n"
    r"(?P<more>(?:(?:old|new|deleted|similarity|dissimilarity|rename|copy|index) .*\n)*)"
    r"(?:--- .*\n\+\+\+ (?P<target>[^\t\n]*).*\n)?",
    re.MULTILINE,
)
_STAT_THEN_DIFF = re.compile(r"^---\n(?: .*\n)+\n(?=diff --git )", re.MULTILINE)
_CHANGE = re.compile(r"\+(?!\+\+ )|-(?!-- |- ?$|--$)|@@")
_AGAIN = "Make it again with `git diff`."
_BY_CHOICE = ": --skip names it."


class NeedsABuild(BadInput):
    """The diff changes compiled code or the build."""


class OutsideAPackage(BadInput):
    pass


def clean(text: str) -> str:
    """The same text however it was saved."""
    text = text.removeprefix("\ufeff")
    if "\n" not in text:
        text = text.replace("\r", "\n")
    if _COLOURED_HEADER.search(text):
        text = COLOUR.sub("", text)
    return re.sub(r"(?<!\r)\r+\n", "\n", text.removesuffix("\n") + "\n")


def read_diff(
    text: str, origin: str, skip: Sequence[str] = (), inside: str | None = None
) -> tuple[list[FileDiff], list[str]]:
    """The files to patch, and a sentence for each of the others. Its paths may start `inside` a package."""
    commits = [number for number, line in enumerate(text.split("\n"), 1) if _COMMIT.match(line)]
    text = "".join(_without_message(mail) for mail in _MAIL.split(text))
    text = _HEADER.sub(lambda header: re.sub(r"(?<! ) +$", "", header[0], flags=re.MULTILINE), text)
    text = _SPACED_HEADER.sub(_without_spaces, text)
    try:
        if re.search(r"^diff --(cc|combined) ", text, re.MULTILINE):
            raise ValueError("this is the combined diff of a merge. Make one against a single parent.")
        files = unidiff.patch.PatchSet(text)
        if not files:
            raise ValueError("this is not a unified diff. Make one with `git diff`, or name edits `*.yaml`.")
        _require_all_read(files, text)
        # A copy is of the file as it was before its commit, which may also change that file.
        files.sort(key=lambda file: (bisect(commits, file.diff_line_no or 0), not _is_copy(file)))
        read = _read_files(files, skip, inside)
    except unidiff.errors.UnidiffParseError as error:
        raise BadInput(f"{origin}: the diff is damaged: {str(error).strip()[:200]!r}. {_AGAIN}") from error
    except ValueError as error:
        kinds: dict[type, type[BadInput]] = {Unpatchable: NeedsABuild, Homeless: OutsideAPackage}
        raise kinds.get(type(error), BadInput)(f"{origin}: {error}") from error
    skipped = dict.fromkeys(entry for entry in read if isinstance(entry, str))
    return [entry for entry in read if isinstance(entry, FileDiff)], list(skipped)


def left_out_by(sentences: Iterable[str]) -> list[str]:
    """The paths that `skip` named."""
    chosen = (each for each in sentences if each.endswith(_BY_CHOICE))
    return [each.removeprefix("Skipped ").removesuffix(_BY_CHOICE) for each in chosen]


def _without_message(mail: str) -> str:
    """A commit message may quote a diff. Its lines are emptied, so that the rest keep their numbers."""
    if not _MAIL.match(mail):
        return mail
    if stat := _STAT_THEN_DIFF.search(mail):
        start = stat.end()
    elif header := _GIT_HEADER.search(mail) or re.search(r"^--- .*\n\+\+\+ ", mail, re.MULTILINE):
        start = header.start()
    else:
        start = len(mail)
    return "\n" * mail.count("\n", 0, start) + mail[start:]


def _without_spaces(header: re.Match[str]) -> str:
    """unidiff splits `diff --git` at the wrong space. The two names are alike unless `more` gives them."""
    names, middle = header["names"], len(header["names"]) // 2
    halves = (name.replace(" ", r"\040") for name in (names[:middle], names[middle + 1 :]))
    old, new = (name if name.startswith('"') else f'"{name}"' for name in halves)
    target = "" if header["target"] is None else _NO_FILE if header["target"] == _NO_FILE else new
    return f"diff --git {old} {new}\n{header['more']}" + (target and f"--- {old}\n+++ {target}\n")


def _require_all_read(files: unidiff.patch.PatchSet, text: str) -> None:
    """unidiff takes whatever follows a hunk's counted lines for prose, and drops it."""
    read = {line.diff_line_no for file in files for hunk in file for line in hunk}
    read |= {(hunk[0].diff_line_no or 0) - 1 for file in files for hunk in file if hunk}
    first = files[0].diff_line_no or 0
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if number in read:
            continue
        if line.startswith("Only in "):
            raise ValueError(
                f"line {number} names a file that the diff leaves out. Make it with `diff -ruN`."
            )
        lone_header = line.startswith("--- ") and not lines[number].startswith("+++ ")
        if line.startswith("@@") or (number > first and (lone_header or _CHANGE.match(line))):
            raise ValueError(f"line {number} belongs to no hunk, so the diff is damaged. {_AGAIN}")


def _read_files(
    files: unidiff.patch.PatchSet, skip: Sequence[str], inside: str | None
) -> list[FileDiff | str]:
    """A file that needs a build outweighs one with no package, in whichever order they come."""
    read, homeless = [], []
    for file in files:
        try:
            read.append(_read_file(file, skip, inside))
        except Homeless as error:
            homeless.append(error)
    if homeless:
        raise homeless[0]
    return read


def _is_named(path: str, patterns: Sequence[str]) -> bool:
    """A folder's name stands for all that is in it."""
    bare = (pattern.removeprefix("./").rstrip("/") for pattern in patterns)
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*") for pattern in bare)


def _read_file(file: unidiff.patch.PatchedFile, skip: Sequence[str], inside: str | None) -> FileDiff | str:
    header = str(file.patch_info or "")
    old, new = _paths(file, header)
    if (new or old) and all(_is_named(path, skip) for path in (old, new) if path):
        return f"Skipped {new or old}{_BY_CHOICE}"
    if inside:
        old, new = old and f"{inside}/{old}", new and f"{inside}/{new}"
    reasons = {path: reason_to_skip(path) for path in (old, new) if path is not None}
    name = new or old
    if name is None:
        raise ValueError(f"a file in the diff has no name. {_AGAIN}")
    copied = _is_copy(file)
    if all(reasons.values()) or (copied and reasons[name]):
        return f"Skipped {name}: {reasons[name]}."
    if file.is_symlink or file.is_submodule or file.is_binary_file:
        raise Unpatchable(f"{name} is a link, a submodule or a binary file. {COMPARE_IMAGES}")
    if old and reasons[old]:
        raise ValueError(f"{name} comes from {old}, which is not installed. Use `git diff --no-renames`.")
    blobs = re.search(r"^index ([0-9a-f]+)\.\.([0-9a-f]+)", header, re.MULTILINE)
    diff = FileDiff(old, new, tuple(map(_read_hunk, file)), copied, (blobs[1], blobs[2]) if blobs else None)
    if not file and not _needs_no_hunks(diff, header):
        raise ValueError(f"the diff of {name} has no hunks, so it was cut off. {_AGAIN}")
    if not file and old == new:
        return f"Skipped {name}: only its mode changes."
    if reasons[name]:
        return replace(diff, new_path=None, hunks=(), moved_out=True)
    return diff


def _is_copy(file: unidiff.patch.PatchedFile) -> bool:
    return "\ncopy from " in str(file.patch_info or "")


def _needs_no_hunks(diff: FileDiff, header: str) -> bool:
    if diff.old_path is None or diff.new_path is None:
        empty_blobs = ("e69de29", "473a0f4")  # In SHA-1 and in SHA-256 repositories.
        return diff.blobs is not None and any(blob.startswith(empty_blobs) for blob in diff.blobs)
    if diff.old_path == diff.new_path:
        return diff.blobs is None and "\nnew mode " in header
    return "\nsimilarity index 100%" in header


def _paths(file: unidiff.patch.PatchedFile, header: str) -> tuple[str | None, str | None]:
    if moved := re.search(r"^(?:rename|copy) from (.+)\n(?:rename|copy) to (.+)$", header, re.MULTILINE):
        return _installed(_unquote(moved[1])), _installed(_unquote(moved[2]))
    old, new = _unquote(file.source_file), _unquote(file.target_file)
    # With one name alone, a prefix such as `new/` could not be told from a package.
    both = _GIT_NAMES.search(header) if _NO_FILE in (old, new) else None
    path = _installed(_common_path(*(map(_unquote, both.groups()) if both else (old, new))))
    # `diff -N` marks an absent file with the epoch, in local time.
    epoch = ("1970-01-01", "1969-12-31")
    created = old == _NO_FILE or (file.is_added_file and (file.source_timestamp or "").startswith(epoch))
    deleted = new == _NO_FILE or (file.is_removed_file and (file.target_timestamp or "").startswith(epoch))
    return None if created else path, None if deleted else path


def _common_path(old: str, new: str) -> str:
    """The one file behind two names such as `a/x` and `b/x`, or `x.orig` and `x`."""
    old, new = (new if old == _NO_FILE else old), (old if new == _NO_FILE else new)
    old, new = (re.sub(r"^([abciow12]/)?(\./)?", "", name) for name in (old, new))
    shorter, longer = sorted((old, new), key=len)
    if longer.startswith(shorter):
        return shorter
    (root, _, rest), (other_root, _, other_rest) = shorter.partition("/"), longer.partition("/")
    if rest != other_rest or not root:
        # The other side may be a copy that was kept anywhere.
        installed = sorted(_installed(name) for name in (old, new) if _installed(name) != name)
        if installed and installed[-1].startswith(installed[0]):
            return installed[0]
        raise ValueError(f"cannot tell which file {old!r} and {new!r} stand for. {_AGAIN}")
    is_backup = other_root.removeprefix(root) in (".orig", ".bak", ".old", ".new")
    return shorter if is_backup else rest


def _installed(path: str) -> str:
    path = _ABOVE_THE_PACKAGE.sub("", path)
    return from_the_package(path) if _ELSEWHERE.match(path) else path


def _unquote(name: str) -> str:
    """git writes unusual names as C strings of their UTF-8 bytes."""
    if not (name.startswith('"') and name.endswith('"')):
        return name
    try:
        return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode()
    except UnicodeError as error:
        raise ValueError(f"the name {name!r} is not UTF-8. Rename the file.") from error


def _read_hunk(hunk: unidiff.patch.Hunk) -> Hunk:
    lines: list[tuple[str, str]] = []
    for line in hunk:
        if line.line_type == "\\" and lines:
            lines[-1] = (lines[-1][0], lines[-1][1].removesuffix("\n"))
        elif line.line_type in (" ", "+", "-"):
            lines.append((line.line_type, line.value))
    # An empty side is numbered by the line before it.
    return Hunk(
        hunk.source_start - bool(hunk.source_length),
        hunk.target_start - bool(hunk.target_length),
        tuple(lines),
        hunk.section_header.strip(),
    )
