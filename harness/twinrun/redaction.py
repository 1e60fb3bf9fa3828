"""Find the secrets among variables and arguments, and keep them out of text."""

import json
import logging
import os
import re
import secrets as random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, Literal, TypeVar, get_origin
from urllib.parse import quote, unquote

from pydantic import BaseModel

from twinrun.errors import TwinrunError

HIDDEN = "***"

_T = TypeVar("_T")

# A shorter value turns up in any log by chance.
_SHORTEST = 6
# As a secret, it is hidden only where it stands alone, and not in a model's text.
_PLAIN_WORD = re.compile(r"[A-Za-z]{,11}|[0-9]{,11}")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|(api|access|auth|secret|private|hub|hf)(key|token))\b"
    r"|\b(authorization|cookie|jwt)\b|\b(auth|pat|sig|signature|webhook( url)?)$"
    r"|(\w |ssh|db|pg)(pass|pwd)$|\baccess key id$"
)
# To a language model, most tokens and keys are something else.
_TOKEN_OR_KEY = re.compile(r"\b(token|key)\b")
_OF_A_MODEL = re.compile(
    r"\b(bos|eos|pad|unk|sep|cls|mask|stop|start|end|special|image|audio|video|from|per|max|min|num|cache"
    r"|sort|input|output|text|public) (token|key)\b|\btoken (ids?|index|type|budgets?|prob)\b|\bkey value\b"
)
_ABOUT_A_SECRET = re.compile(r"\b(file|path|dir|name|threshold|prefix|mode|format|timeout)$")
_SETTING = re.compile(r"[01]?|true|false|yes|no|on|off|none|null|\*\*\*|<[^<>]*>|\[[A-Z]+\]", re.IGNORECASE)
# A count, a choice such as `mean`, or a list. Beside `token` as in `token_pooling`, it is a model's setting.
_OPTION = re.compile(r"-?\d{1,9}(\.\d+)?|[a-z_]{1,11}|[\[(][\d\s,()\[\]]*")

_FLAG = re.compile(r"--?[A-Za-z]")
_PAIR = re.compile(
    r"""(?<![\w.-])([\w.-]++)(?:["']?\s*+=|["']\s*+:|:\s)\s*+(?=(?:"([^"]*+)"|'([^']*+)'|([^\s"',;&{}]{1,4096}+)))"""
)
_HEADER = re.compile(r"(?:^|[,;\n])\s*+[\w-]++\s*+[=:]\s*+([^,;\n]+)")
_KEY_PREFIX = "twinrun-key-"
_OWN_KEY = rf"{_KEY_PREFIX}[0-9a-f]{{32}}"
_SHAPES = tuple(
    re.compile(shape)
    for shape in (
        r"""://([^/\s"?:]*+:[^/\s"?]+)@""",
        r"""[?&](?i:(?:x-amz-|x-goog-)?(?:signature|credential|security-token)|sig|(?:access_)?token)=([^\s"'&\\]+)""",
        r"""(?:Bearer|bearer|uthorization["']?[:=] ?["']?Basic)(?: |%20)((?![a-z]{1,15}\b)[\w.~+/=-]{6,})""",
        r"(hf_[A-Za-z0-9]{20,})",
        r"(gh[opsur]_[A-Za-z0-9]{30,})",
        r"(github_pat_\w{30,})",
        r"(eyJ(?<![\w-]eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,})",
        f"({_OWN_KEY})",
    )
)
# In a value that a user gave, though not in any text, these are credentials too.
_LOGINS = (
    re.compile(r"""https?://([^/\s"?:]+)@"""),
    re.compile(r"^([^/:@\s]++:[^/@\s]++)@(?!sha\d+:)"),
)
# Records are joined on these, and twinrun makes them itself.
_IDENTIFIERS = frozenset({"id", "name", "fix", "suite", "question", "metric", "log", "clip", "path", "run"})

_known: dict[object, frozenset[str]] = {}


def new_key() -> str:
    """For one start of a server. Its shape gives it away, so nobody has to remember it to hide it."""
    return _KEY_PREFIX + random.token_hex(16)


def secrets_in(env: Mapping[str, str], args: Sequence[str] = ()) -> set[str]:
    return {secret for name, value in (*env.items(), *_named(args)) for secret in _secrets(name, value)}


def secret_names(env: Mapping[str, str], args: Sequence[str] = ()) -> list[str]:
    """The variables and flags that hold a secret. A word that follows no flag stands for itself, hidden."""
    pairs = [(name, value) for name, value in (*env.items(), *_named(args)) if _secrets(name, value)]
    return list(dict.fromkeys(name or _without(name, value) for name, value in pairs))


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: _without(name, value) for name, value in env.items()}


def args_without_secrets(args: Sequence[str]) -> list[str]:
    named = zip(args, _named(args), strict=True)
    return [word.removesuffix(value) + _without(name, value) for word, (name, value) in named]


def own_secrets() -> set[str]:
    """Those of this process's variables, and the hub's token."""
    return secrets_in({**os.environ, "the hub's token": hub_token() or ""})


def hub_token() -> str | None:
    from huggingface_hub import get_token

    with suppress(OSError):
        return get_token()
    return None


@contextmanager
def knowing(secrets: Iterable[str]) -> Iterator[None]:
    """Meanwhile `hidden` hides these, in every thread."""
    _known[key := object()] = frozenset(secrets)
    try:
        yield
    except TwinrunError as error:
        error.args = hidden_in(error.args)
        raise
    finally:
        del _known[key]


def known() -> frozenset[str]:
    return frozenset[str]().union(*_known.copy().values())


def hide(text: str, secrets: Iterable[str]) -> str:
    """These values however they are quoted, and whatever has the shape of a secret."""
    text = _values(frozenset(secrets))(text)
    for shape in _SHAPES:
        text = shape.sub(_hide_group, text)
    return text


def hidden(text: str) -> str:
    return hide(text, known())


def hidden_in(value: _T) -> _T:
    """A copy of a record, however deep, that holds no known secret."""
    return _rewritten(value, partial(hide, secrets=known()))  # type: ignore[no-any-return]


def hidden_in_answers(value: _T) -> _T:
    """Stored answers are compared again, so what a model may well write by itself stays."""
    return _rewritten(value, _values(_telling(known())))  # type: ignore[no-any-return]


def quotes(text: str, secrets: Iterable[str]) -> bool:
    """Whether it holds one of these that cannot be there by chance."""
    return _values(_telling(secrets))(text) != text


class HidingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return hide(super().format(record), known() | secrets_in(os.environ))


def _named(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """For each word, its flag and the part of the word that is a value."""
    flag = ""
    for word in args:
        if _FLAG.match(word):
            flag, _, word = word.partition("=")
        yield flag, word


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _is_secret(name: str, value: str) -> bool:
    words = _words(name.rpartition(".")[2])
    if _SETTING.fullmatch(value) or _ABOUT_A_SECRET.search(words):
        return False
    if _SECRET_NAME.search(words):
        return True
    option = _OPTION.fullmatch(value) and not words.endswith(("token", "key"))
    return bool(_TOKEN_OR_KEY.search(words)) and not (option or _OF_A_MODEL.search(words))


def _secrets(name: str, value: str) -> set[str]:
    found = {match for shape in (*_SHAPES, *_LOGINS) for match in shape.findall(value)}
    found |= {login.partition(":")[2] for login in found}
    if _is_secret(name, value):
        found.add(value)
    if (leaves := _leaves(value)) is not None:
        found = found.union(*(_secrets(f"{name}.{key}" if key else name, leaf) for key, leaf in leaves))
    else:
        pairs = ((key, "".join(spellings)) for key, *spellings in _PAIR.findall(value))
        found |= {text for key, text in pairs if _is_secret(key, text) and text not in ("Bearer", "Basic")}
        *holder, last = map(_words, name.split("."))
        # A header's name, such as `x-honeycomb-team`, need not say that it carries a key.
        if last.endswith(("header", "headers")):
            found.update(_HEADER.findall(value))
        elif holder and holder[-1].endswith("headers") and not _SETTING.fullmatch(value):
            found.add(value)
    return found - {"", HIDDEN}


def _leaves(text: str) -> list[tuple[str, str]] | None:
    """The plain values of a JSON object or array, each under its dotted key."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        pending, leaves = [("", json.loads(text, parse_int=str))], []
    except (ValueError, RecursionError):
        return None
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{key.rpartition('.')[2]}.{name}", inner) for name, inner in value.items()]
        elif isinstance(value, list):
            pending += [(key, inner) for inner in value]
        elif isinstance(value, str):
            leaves.append((key, value))
    return leaves


def _without(name: str, value: str) -> str:
    for secret in sorted(_secrets(name, value), key=len, reverse=True):
        for spelling in (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]):
            alone = rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"
            value = value.replace(spelling, HIDDEN) if secret[_SHORTEST:] else re.sub(alone, HIDDEN, value)
    # JSON has more ways to escape a character than were tried.
    return HIDDEN if _leaves(value) and _secrets(name, value) else value


def _telling(secrets: Iterable[str]) -> frozenset[str]:
    return frozenset(secret for secret in secrets if not _PLAIN_WORD.fullmatch(secret))


def _spellings(secret: str) -> set[str]:
    # Logs are hidden line by line, and a private key has many.
    parts = {secret, unquote(secret), *map(str.strip, secret.splitlines())}
    parts = {part for part in parts if len(part) >= _SHORTEST}
    parts |= {each for part in parts for each in (quote(part, "", errors="replace"), json.dumps(part)[1:-1])}
    # vLLM logs the `repr` of its arguments, JSON among them.
    return parts | {repr(part)[1:-1] for part in parts}


@lru_cache(maxsize=16)
def _values(secrets: frozenset[str]) -> Callable[[str], str]:
    spellings = sorted({each for secret in secrets for each in _spellings(secret)}, key=len, reverse=True)
    patterns = [
        rf"{each}(?<![\w.]{each})(?!\w)" if _PLAIN_WORD.fullmatch(each) else re.escape(each)
        for each in spellings
    ]
    return partial(re.compile("|".join([*patterns, _OWN_KEY])).sub, HIDDEN)


def _hide_group(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start(1)] + HIDDEN + match.string[match.end(1) : match.end()]


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    kind = type(value)
    if kind is str:
        return rewrite(value)
    if kind in (list, tuple):
        return kind([each if type(each) is float else _rewritten(each, rewrite) for each in value])
    if kind is dict:
        return {
            key: each if key in _IDENTIFIERS else _rewritten(each, rewrite) for key, each in value.items()
        }
    if isinstance(value, BaseModel):
        texts = {name: getattr(value, name) for name in _free_fields(type(value))}
        return value.model_copy(update=_rewritten(texts, rewrite))
    return value


@lru_cache(maxsize=256)
def _free_fields(model: type[BaseModel]) -> list[str]:
    """Those that may hold any text. One of a fixed set of words would no longer be read back."""

    def is_fixed(annotation: Any) -> bool:
        return get_origin(annotation) is Literal or any(map(is_fixed, getattr(annotation, "__args__", ())))

    return [name for name, field in model.model_fields.items() if not is_fixed(field.annotation)]
