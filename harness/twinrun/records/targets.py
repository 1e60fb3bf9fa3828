"""A target: a checkpoint, how to serve it, what to ask it and how stock is expected to fail."""

import shlex
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from twinrun import server_args
from twinrun.records.failures import FailureKind
from twinrun.records.values import Value, repeated

AUDIO_SUITES = ("speech", "transcription")
DEFAULT_SUITES = ("gsm8k", "logprobs")
NAME_PATTERN = r"^\w[\w.+-]*$"
VARIABLE_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]*$"


def is_endpoint(image: str) -> bool:
    return image.lower().startswith(("http://", "https://"))


def is_task_file(suite: str) -> bool:
    return suite.endswith((".yaml", ".yml")) or "/" in suite


def _split(value: object) -> object:
    return shlex.split(server_args.on_one_line(value)) if isinstance(value, str) else value


Arguments = Annotated[list[str], BeforeValidator(_split)]
Environment = dict[Annotated[str, StringConstraints(pattern=VARIABLE_PATTERN)], str]
# Names become parts of file names.
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN, max_length=100)]
Text = Annotated[str, StringConstraints(min_length=1)]
Language = Annotated[str, StringConstraints(pattern=r"^[a-z]{2,3}$")]


class Hardware(Value):
    gpus: int | None = Field(None, ge=0)
    """Left out, as many as the parallel sizes in the arguments need, if the node has GPUs at all."""
    compute_capability: float | None = Field(None, gt=0)
    memory_gib: float | None = Field(None, gt=0)
    """Both are the least that each GPU must have."""


class Expect(Value):
    failure: FailureKind | None = None
    message: Text | None = None
    """Text that the root-cause line contains."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.failure is None and self.message is None:
            raise ValueError("give `failure`, `message` or both")
        return self


class Override(Value):
    """What one arm does differently. Arguments and environment are added to the target's."""

    image: Text | None = None
    model: Text | None = None
    revision: Text | None = None
    args: Arguments = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)


class Reference(Override):
    """A stock arm that works, for judging the patched arm when `before` has no score."""

    max_loss: float = Field(0.03, gt=0, lt=1)


class Limit(Value):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        return self


def suite_keys(name: str) -> set[str]:
    """The keys of `SuiteSpec` that mean something to this suite."""
    for_tasks = {"floor", "metric", "chat", "thinking", "max_tokens", "shots", "fixed_shots"}
    for_audio = {"informational", "limit", "concurrency", "tolerance", "chat", "data", "language"}
    return {
        "loads": {"chat"},
        "logprobs": {"informational", "limit", "concurrency", "tolerance", "long_tokens"},
        "probe": {"script", "releases", "limits"},
        "speech": {*for_audio, "seconds", "stream", "voice", "audio_tokens", "token_ms", "margin"},
        "transcription": for_audio,
    }.get(name, {"informational", "limit", "concurrency", *for_tasks})


class SuiteSpec(Value):
    """A suite and its protocol. What is left out is the task's own default."""

    name: Text
    """`loads`, `logprobs`, `speech`, `transcription`, `probe`, or an lm-eval task by name or by file."""
    informational: bool = False
    limit: int | None = Field(None, ge=1)
    concurrency: int = Field(32, ge=1, le=4096)
    floor: float | None = Field(None, ge=0, le=1)
    metric: Text | None = None
    chat: bool = False
    thinking: bool | None = None
    max_tokens: int | None = Field(None, ge=1)
    shots: int | None = Field(None, ge=0)
    fixed_shots: bool = False
    tolerance: float | None = Field(None, gt=0)
    long_tokens: int | None = Field(None, ge=16)
    data: Text | None = None
    language: Language | None = None
    seconds: float | None = Field(None, ge=10, le=3600)
    """For speech: the length under test, which a clip has to reach to count as sound."""
    stream: bool = False
    voice: Text | None = None
    audio_tokens: int | None = Field(None, ge=1)
    token_ms: float | None = Field(None, gt=0)
    margin: float | None = Field(None, gt=0, lt=1)
    script: Text | None = None
    releases: dict[str, str] = Field(default_factory=dict)
    """For a probe: the versions of each package for which it is valid, such as `vllm: ==0.11.0`."""
    limits: dict[str, Limit] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keys_suit_the_suite(self) -> Self:
        if unused := sorted(set(self.model_dump(exclude_defaults=True)) - suite_keys(self.name) - {"name"}):
            raise ValueError(f"`{unused[0]}` means nothing to the suite `{self.name}`")
        if self.name == "probe" and not (self.script and self.releases and self.limits):
            raise ValueError("a probe needs `script`, `releases` and `limits`")
        if self.name == "transcription" and not self.data:
            raise ValueError("transcription needs `data`: a folder of recordings, or a data set on the hub")
        if self.thinking is not None and not self.chat:
            raise ValueError("`thinking` needs `chat: true`")
        return self


class Target(Value):
    name: Name
    model: Text | None = None
    """A hub name, a folder or a `local:` name. Left out of a served target, the user gives `--model`."""
    revision: Text | None = None
    image: Text | None = None
    args: Arguments = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)
    hardware: Hardware = Hardware()
    suites: list[SuiteSpec] = Field([SuiteSpec(name=name) for name in DEFAULT_SUITES], min_length=1)
    expect: Expect | None = None
    control: bool = False
    local: bool = False
    """A small version of the real target, which needs no GPU and runs only when asked for."""
    inspect: bool = True
    """Whether a checkpoint with problems is refused before it is served."""
    require_all: bool = False
    """Whether a changed function that did not run keeps the patch from passing."""
    before: Override = Override()
    after: Override = Override()
    reference: Reference | None = None

    @field_validator("suites")
    @classmethod
    def _suites_go_together(cls, suites: list[SuiteSpec]) -> list[SuiteSpec]:
        names = [suite.name for suite in suites]
        if twice := repeated(names):
            raise ValueError(f"`{twice}` is listed twice")
        if "probe" in names and len(names) > 1:
            raise ValueError("a probe starts no server, so it needs a target of its own")
        return suites

    @model_validator(mode="after")
    def _control_expects_nothing(self) -> Self:
        if self.control and self.expect:
            raise ValueError("a control is not affected by the fix, so it cannot have `expect`")
        return self

    @property
    def probe(self) -> SuiteSpec | None:
        return self.suites[0] if self.suites[0].name == "probe" else None
