"""The lines of a file that may be gzipped, read one at a time, since a task's samples can fill gigabytes."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.files.text import MIB, encoding_of

MAX_CHARACTERS = 64 * MIB
_GZIP = b"\x1f\x8b"


def lines(path: Path) -> Iterator[str]:
    count = 0
    try:
        with path.open("rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            # A file cut within a character is then reported like any other cut row, by its line.
            with io.TextIOWrapper(data, encoding_of(data.peek(4)), errors="replace") as text:
                while line := text.readline(MAX_CHARACTERS + 1):
                    count += 1
                    if len(line) > MAX_CHARACTERS:
                        raise BadInput(
                            f"{path}, line {count}: over the limit of {MAX_CHARACTERS // MIB} MiB."
                        )
                    # Files that were joined keep each part's byte-order mark.
                    yield line.removeprefix("\ufeff")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"{path} is cut or damaged after line {count}. Copy it again.") from error
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
