"""A companion: what a server reads beside its checkpoint, such as a draft model or a chat template."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from twinrun import server_args

_SPECULATIVE = ("--speculative-config", "-sc")
_DRAFT = ("--spec-model", "--speculative-model", *(f"{flag}.model" for flag in _SPECULATIVE))
_WEIGHTS = ("--lora-path", "--forced-aligner", "--auxiliary-text-encoder")
_DOCUMENTS = ("--hf-config-path", "--generation-config")
_FILES = (
    *("--chat-template", "--config", "--tool-parser-plugin", "--reasoning-parser-plugin"),
    *("--log-config-file", *server_args.STAGE_FILES),
)
# A chat template may be given as its text, and a plugin as the name of a module.
_TEXT = re.compile(r"[{}\n\0]|://")
_FILE = re.compile(r"/|\.(ya?ml|json|jinja2?|j2|py)$")
# A name with no owner is more often a word such as `ngram` or `auto`. Only a tokenizer's is looked up.
_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


class Companion(NamedTuple):
    name: str
    revision: str | None
    part: Literal["weights", "documents", "path"]
    """What is wanted of a repository on the hub, or `path` for a file or a folder."""


def named_by_args(args: Sequence[str]) -> list[Companion]:
    found: list[Companion] = []
    _renamed(args, found.append)
    return list(dict.fromkeys(found))


def named_by_config(config: Mapping[str, Any], args: Sequence[str]) -> list[Companion]:
    """The model that a speculator drafts for, and remote code that another repository holds."""
    verifier = _within(_within(_within(config, "speculators_config"), "verifier"), "name_or_path")
    found = [Companion(verifier, None, "weights")] if _is_on_the_hub(verifier) else []
    if server_args.trusts_remote_code(args):
        revision = server_args.value_of(args, ("--code-revision",))
        owners = re.findall(r'"([^"]+?)--', json.dumps(config.get("auto_map")))
        found += [Companion(name, revision, "documents") for name in owners if _is_on_the_hub(name)]
    return list(dict.fromkeys(found))


def with_folders(args: Sequence[str], folders: Mapping[Companion, object]) -> list[str]:
    """Given a hub's name, the server would ask again: with no token, and perhaps for a later commit."""
    return _renamed(args, folders.get) if folders else list(args)


def _renamed(args: Sequence[str], folder_of: Callable[[Companion], object]) -> list[str]:
    def located(name: Any, revision: Any = None, part: Any = "weights", *, bare: bool = False) -> Any:
        if not _is_on_the_hub(name, bare=bare):
            return brought(name)
        if not isinstance(revision, str | None):
            return name
        return str(folder_of(Companion(name, revision, part)) or name)

    def brought(name: Any) -> Any:
        return str(folder_of(Companion(name, None, "path")) or name) if _is_a_path(name) else name

    def draft(name: Any) -> Any:
        folder = located(name, _speculative(args, "revision"))
        # A folder cannot take its code from another revision.
        return name if _speculative(args, "code_revision") else folder

    def renamed(flag: str | None, value: str) -> str:
        if flag in _SPECULATIVE:
            return _in_json(value, "model", draft)
        if flag in _DRAFT:
            return str(draft(value))
        if flag == "--tokenizer":
            revision = server_args.value_of(args, ("--tokenizer-revision",))
            return str(located(value, revision, "documents", bare=True))
        if flag == "--lora-modules":
            alias, equals, path = value.partition("=")
            return _in_json(value, "path", located) if "{" in alias else f"{alias}{equals}{located(path)}"
        if flag in _FILES:
            return str(brought(value))
        # In a checkout of vLLM, the second of these words is also a folder.
        if flag in _DOCUMENTS and value not in ("auto", "vllm"):
            return str(located(value, None, "documents"))
        return str(located(value)) if flag in _WEIGHTS else value

    words = []
    for flag, (first, *values) in server_args.options(args):
        name, equals, attached = first.partition("=")
        words += [name + equals + renamed(flag, attached), *(renamed(flag, value) for value in values)]
    return words


def _speculative(args: Sequence[str], key: str) -> Any:
    dotted = [f"{flag}.{key.replace('_', '-')}" for flag in _SPECULATIVE]
    whole = server_args.json_object(server_args.value_of(args, _SPECULATIVE))
    return server_args.value_of(args, dotted) or whole.get(key)


def _in_json(text: str, key: str, change: Callable[[Any], Any]) -> str:
    given = server_args.json_object(text)
    changed = change(given.get(key))
    return text if changed == given.get(key) else json.dumps(given | {key: changed})


def _within(value: object, key: str) -> Any:
    return value.get(key) if isinstance(value, Mapping) else None


def _is_a_path(name: object) -> bool:
    if not isinstance(name, str) or _TEXT.search(name):
        return False
    return bool(_FILE.search(name)) or os.path.lexists(name)


def _is_on_the_hub(name: object, *, bare: bool = False) -> bool:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        return False
    return (bare or "/" in name) and not os.path.lexists(name)
