"""The server's part of a file, which the three kinds share: checkpoint, arguments and variables."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from twinrun import redaction, server_args
from twinrun.errors import BadInput
from twinrun.fixes.importing.sections import ANY_TEXT, TEXT, Section, Unusable

_FLAG = re.compile(r"--?[A-Za-z]")
_VARIABLE = re.compile(r"\$\{?[A-Za-z_]")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_UNEXPANDED = "refers to a shell variable, which twinrun does not expand. Write its value in the target."
_SECRET = "looks like a secret, which does not belong in a fix."
_OWN_CACHE = "twinrun gives the arms the Hugging Face cache of their node."
_OUR_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "twinrun chooses the arms' GPUs.",
    "VLLM_API_KEY": "twinrun sets the server's key itself.",
    "HF_HOME": _OWN_CACHE,
    "HF_HUB_CACHE": _OWN_CACHE,
}


def checkpoint(section: Section, key: str) -> str:
    model = section.require(key, TEXT)
    if _VARIABLE.search(model):
        raise Unusable(f"Its `{key}` is a shell variable, which twinrun does not expand.")
    if redaction.secrets_in({}, [model]):
        raise Unusable(f"Its `{key}` {_SECRET}")
    return model


def arguments(
    section: Section, key: str, split: Callable[[str], list[str]] = shlex.split
) -> tuple[list[str], str | None]:
    """The arguments that a target can hold, and the revision if they name one."""
    kept: list[str] = []
    revision = None
    try:
        words = split(server_args.on_one_line(section.take(key, ANY_TEXT) or ""))
    except ValueError as error:
        raise section.bad(key, f"cannot be split into words: {str(error).lower()}") from error
    for option in _options(words):
        flag, _, value = option[0].partition("=")
        value = value or " ".join(option[1:])
        if not _FLAG.match(flag):
            section.leave(
                key, "The words before the first option: twinrun writes the command's start itself."
            )
        elif objection := _objection(flag, value, option):
            section.leave(key, f"{flag} {objection}")
        elif flag == "--revision":
            revision = value or None
        else:
            kept += option
    try:
        server_args.gpus_needed(kept)
    except BadInput as error:
        raise section.bad(key, str(error)) from error
    return kept, revision


def environment(section: Section) -> dict[str, str]:
    env = {}
    for name in section:
        if not (_VARIABLE_NAME.fullmatch(name) and section.holds_text(name)):
            section.leave(name, "It is not a variable's name with a plain value.")
            continue
        value = section.require(name, ANY_TEXT)
        if name in _OUR_VARIABLES:
            section.leave(name, _OUR_VARIABLES[name])
        elif redaction.secrets_in({name: value}):
            section.leave(name, f"It {_SECRET}")
        elif _VARIABLE.search(value):
            section.leave(name, f"It {_UNEXPANDED}")
        else:
            env[name] = value
    return env


def _options(words: Sequence[str]) -> Iterator[list[str]]:
    starts = [index for index, word in enumerate(words) if index == 0 or _FLAG.match(word)]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        yield list(words[start:end])


def _objection(flag: str, value: str, option: Sequence[str]) -> str | None:
    name = flag.replace("_", "-")
    if name == "--model":
        return "is left out: the file names its checkpoint under another key."
    if name != "--revision":
        try:
            if server_args.without_ours(option)[1]:
                return "is left out: twinrun sets the server's address and key itself."
        except BadInput:
            return _SECRET
    if redaction.secrets_in({}, option):
        return _SECRET
    if _VARIABLE.search(value):
        return _UNEXPANDED
    if (name, value) == ("--load-format", "dummy"):
        return "is left out: `dummy` loads random weights, on which both arms would fail."
    return None
