"""Read text files as editors and shells really save them, and make text safe to show."""

import codecs
import os
import re
from pathlib import Path

from twinrun.errors import BadInput

MIB = 1024 * 1024

# Control characters would steer a terminal, and direction marks would reorder what a reader sees.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def typed_path(name: str | Path) -> Path:
    """With `~` expanded as a shell would, which leaves the name of an unknown user as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def encoding_of(head: bytes) -> str:
    """The codec that a file's first bytes declare. Without a byte-order mark that is UTF-8."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def read_text(path: Path, *, limit: int, errors: str = "strict") -> str:
    """The file's text with `\\n` line ends. `limit` is in bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise BadInput(f"{path} is over the limit of {limit / MIB:g} MiB.")
    try:
        return data.decode(encoding_of(data), errors).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from error


def read_prose(path: Path) -> str:
    """A transcript, or a text to speak, without what would be mistaken for words or split them."""
    # Files that were joined keep each part's byte-order mark, and PowerShell's `>>` appends UTF-16 to any.
    text = re.sub("[\0\ufeff]", "", read_text(path, limit=MIB))
    return re.sub("\r\n?", "\n", COLOUR.sub("", text)).strip()
