"""Several checkpoints against one reference: a target for each, whose stock arms are the same."""

import re
from collections.abc import Iterator
from pathlib import Path

from twinrun.checkpoints.folders import name_of
from twinrun.errors import BadInput
from twinrun.records.values import repeated
from twinrun.runs.request import Request

# Leaves room for a number within the 100 characters of a target's name.
_NAME_LENGTH = 90


def one_by_one(request: Request) -> Iterator[Request]:
    excluded = {
        "a fix": request.fix,
        "--pr": request.pr,
        "--null": request.null,
        "--name": request.name,
        "--after-model": request.after.model,
        "--after-revision": request.after.revision,
    }
    if other := next((name for name, given in excluded.items() if given), None):
        raise BadInput(f"Give either --candidate or {other}, not both.")
    if not (request.model or request.before.model):
        raise BadInput("--candidate needs the reference checkpoint as --model.")
    if twice := repeated(request.candidates):
        raise BadInput(f"The candidate {twice} is listed twice.")
    names = [_name(candidate) for candidate in request.candidates]
    # Names become folders, and some file systems ignore case.
    numbered = repeated(name.lower() for name in names)
    for number, (name, candidate) in enumerate(zip(names, request.candidates, strict=True), 1):
        after = request.after.model_copy(update={"model": candidate})
        name = f"{number}-{name}" if numbered else name
        yield request.model_copy(update={"candidates": [], "name": name, "after": after})


def _name(candidate: str) -> str:
    words = re.sub(r"[^\w.+-]+", "-", name_of(Path(candidate)), flags=re.ASCII)
    return words.strip(".+-")[:_NAME_LENGTH] or "candidate"
