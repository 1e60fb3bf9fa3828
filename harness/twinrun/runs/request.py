"""What a user asks for, in any of the three forms: a fix, an image and a patch, or two images."""

import json
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, JsonValue

from twinrun import redaction, server_args
from twinrun.errors import BadInput
from twinrun.files.text import typed_path
from twinrun.github.pull_requests import PullRequest
from twinrun.patches.sources import patch_files
from twinrun.records.deltas import Acceptance
from twinrun.records.specs import kind_of, kinds
from twinrun.records.targets import Arguments, Environment, Name, Override, Text
from twinrun.records.values import Value

HARDWARE = ("gpus", "compute_capability", "memory_gib")

SuiteOptions = Annotated[dict[Text, dict[Text, JsonValue]], Field(max_length=100)]
"""By suite and key. They replace what the target and `Protocol` say."""


class Protocol(Value):
    """Short forms, which set the option of this name in every suite that has one.

    The list is closed. Any option of any suite can be given in a request's `options`.
    """

    limit: int | None = Field(None, ge=1)
    concurrency: int | None = Field(None, ge=1)
    chat: bool | None = None
    thinking: bool | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=1)
    shots: int | None = Field(None, ge=0)
    fixed_shots: bool | None = None
    long_tokens: int | None = Field(None, ge=16)
    tolerance: float | None = Field(None, gt=0)
    metric: Text | None = None
    floor: float | None = Field(None, ge=0, le=1)
    data: Text | None = None
    language: Text | None = None
    seconds: float | None = None
    stream: bool | None = None
    voice: Text | None = None
    audio_tokens: int | None = None


class PatchFile(Value):
    name: Text
    """Ending in .yaml, it holds anchored edits. Any other is a diff, or a mailbox of them."""
    text: str


def read_patch_files(sources: Iterable[str | Path]) -> list[PatchFile]:
    """From this machine: files, folders of them, and ranges of git."""
    return [
        PatchFile(name=Path(path).name, text=text) for path, text in patch_files(map(typed_path, sources))
    ]


class Request(Acceptance):
    fix: Text | None = None
    image: Text | None = None
    patch: list[Text] = Field(default_factory=list)
    patch_files: list[PatchFile] = Field(default_factory=list)
    """In place of `patch`, for a request that is carried out on another machine."""
    before_patch: list[Text] = Field(default_factory=list)
    before_patch_files: list[PatchFile] = Field(default_factory=list)
    """What both arms get, beneath the patch."""
    skip: list[Text] = Field(default_factory=list)
    """Patterns of the paths to leave out of any diff."""
    pr: Text | None = None
    pull: PullRequest | None = None
    """`pr` as it was fetched, so that a later push cannot change a run that has been accepted."""
    name: Name | None = None
    model: Text | None = None
    revision: Text | None = None
    targets: list[Text] = Field(default_factory=list)
    local: bool = False
    null: bool = False
    fresh: bool = False
    """Start stock even where its answers are stored."""
    require_all: bool = False
    """Pass no patch while one of its changed functions did not run."""
    accept_change: bool = False
    """Let the suites judge a patch under which a module computes something else."""
    suites: list[Text] = Field(default_factory=list)
    protocol: Protocol = Protocol()
    options: SuiteOptions = Field(default_factory=dict)
    gpus: int | None = Field(None, ge=0)
    compute_capability: float | None = Field(None, gt=0)
    memory_gib: float | None = Field(None, gt=0)
    inspect: bool = True
    args: Arguments = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)
    candidates: list[Text] = Field(default_factory=list)
    """Checkpoints, each of which is the after arm of a target of its own."""
    before: Override = Override()
    after: Override = Override()

    def locations(self) -> list[str]:
        """The paths and hub names that it gives to suites."""
        short = self.protocol.model_dump()
        given = [short.get(key) for kind in kinds().values() for key in kind.options.locations()]
        for suite, keys in self.options.items():
            given += map(keys.get, kind_of(suite).options.locations())
        return list(dict.fromkeys(_texts(given)))

    def option_flags(self) -> list[str]:
        """As `--KEY=VALUE`, in which form a secret is known by its name."""
        return [flag for keys in self.options.values() for flag in _as_flags(keys)]

    def command(self, **settings: object) -> str:
        """The command line that asks for the same under these settings, less any secret."""
        words = ["twinrun", "run", *filter(None, [self.fix])]
        for name in ("image", "patch", "pr", "name", "model", "revision", *HARDWARE):
            words += _flag(name, self.pull.pinned if name == "pr" and self.pull else getattr(self, name))
        words += _flag("patch", [file.name for file in self.patch_files])
        words += _flag("before_patch", [*self.before_patch, *(file.name for file in self.before_patch_files)])
        words += [
            *_flag("skip", self.skip),
            *_flag("target", self.targets),
            *_flag("suite", self.suites),
            *_flag("env", _pairs(self.env)),
        ]
        for name in ("local", "null", "fresh", "require_all", "accept_change"):
            words += _flag(name, getattr(self, name) or None)
        words += _flag("candidate", self.candidates)
        settings |= self.acceptance()
        words += _flag("inspect", None if self.inspect else False)
        for side, override in (("before", self.before), ("after", self.after)):
            words += [*_flag(side, override.image), *_flag(f"{side}_model", override.model)]
            words += [
                *_flag(f"{side}_revision", override.revision),
                *_flag(f"{side}_env", _pairs(override.env)),
            ]
            if args := _shown(override.args):
                words.append(f"--{side}-args={shlex.join(args)}")
        for name, value in (self.protocol.model_dump() | settings).items():
            words += _flag(name, value)
        for suite, keys in self.options.items():
            shown = redaction.args_without_secrets(_as_flags(keys))
            words += _flag("set", [f"{suite}.{flag.removeprefix('--')}" for flag in shown])
        args = _shown(self.args)
        return shlex.join([*words, "--", *args] if args else words)


def read_options(assignments: Iterable[str]) -> dict[str, dict[str, JsonValue]]:
    """Each is `SUITE.KEY=VALUE`. A value stays text, for its suite to convert, unless it is plainly JSON."""
    options: dict[str, dict[str, JsonValue]] = {}
    for assignment in assignments:
        named, equals, value = assignment.partition("=")
        suite, _, key = named.rpartition(".")
        if not (equals and suite and key):
            raise BadInput(f"An option is given as SUITE.KEY=VALUE, and `{assignment}` is not.")
        try:
            options.setdefault(suite, {})[key] = json.loads(value) if _is_json(value) else value
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"The value of {named} starts like JSON but is not JSON. Put text in double quotes."
            ) from error
    return options


def _as_flags(keys: dict[str, JsonValue]) -> list[str]:
    return [f"--{key}={_spelled(value)}" for key, value in keys.items()]


def _is_json(value: str) -> bool:
    return value == "null" or value.startswith(("[", "{", '"'))


def _spelled(value: JsonValue) -> str:
    return value if isinstance(value, str) and not _is_json(value) else json.dumps(value, ensure_ascii=False)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _shown(args: list[str]) -> list[str]:
    return redaction.args_without_secrets(server_args.without_ours(args)[0])


def _pairs(env: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in redaction.without_secrets(env).items()]


def _flag(name: str, value: Any) -> Iterator[str]:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{name}" if value else f"--no-{name}"
    elif value is not None:
        for item in value if isinstance(value, list) else [value]:
            yield from (f"--{name}", *redaction.args_without_secrets([str(item)]))
