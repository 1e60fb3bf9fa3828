"""A run as it is asked of the service, and as it waits in the queue."""

import re
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from twinrun.files.text import MIB
from twinrun.github.api import VLLM
from twinrun.github.commits import MAX_COMMITS
from twinrun.patches.patch import MAX_DIFF_BYTES
from twinrun.records.deltas import Acceptance
from twinrun.records.documents import validate
from twinrun.records.targets import Arguments, Environment, Name, Override, Text
from twinrun.records.values import Value, repeated
from twinrun.runs.request import PatchFile, Protocol, Request, SuiteOptions, read_patch_files

PATCH_KEYS = ("patch", "before_patch")
Patches = Annotated[str, StringConstraints(min_length=1)] | list[PatchFile]

_PASTED = "patch.diff"
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Plain(Value):
    """Holds only text that a database and a command line can."""

    @model_validator(mode="before")
    @classmethod
    def _is_plain(cls, data: Any) -> Any:
        unseen = [data]
        while unseen:
            if isinstance(part := unseen.pop(), str) and _NOT_TEXT.search(part):
                raise ValueError("holds a NUL or half of a surrogate pair")
            unseen += (
                [*part, *part.values()] if isinstance(part, dict) else part if isinstance(part, list) else []
            )
        return data


class RuleOptions(Value):
    """What is left out is the service's setting."""

    margin: float | None = Field(None, gt=0, lt=1)
    alpha: float | None = Field(None, gt=0, lt=0.5)
    max_passes: int | None = Field(None, ge=1, le=64)
    max_added_questions: int | None = Field(None, ge=0)


class Order(Value):
    """Stored. A later twinrun has to read what an earlier one queued."""

    request: Request
    rule: RuleOptions = RuleOptions()
    bisecting_since: datetime | None = None
    """For a step of a bisection, when that began."""
    min_passes: int = Field(1, ge=1)
    short_way: bool = False
    """Its margin is a bisection's and not the user's, so the short way stays open."""


class Serving(Plain, RuleOptions, Protocol):
    """A checkpoint, and how to serve and ask it. The keys are the options of `twinrun run`."""

    model: Text | None = None
    revision: Text | None = None
    args: Arguments = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)
    gpus: int | None = Field(None, ge=0)
    compute_capability: float | None = Field(None, gt=0)
    memory_gib: float | None = Field(None, gt=0)
    inspect: bool = True
    fresh: bool = False
    suites: list[Text] = Field(default_factory=list, max_length=100)
    options: SuiteOptions = Field(default_factory=dict)

    def order(self, **more: Any) -> Order:
        fields = self.model_dump(include={*Request.model_fields, *Serving.model_fields})
        protocol, rule = ({key: fields.pop(key) for key in m.model_fields} for m in (Protocol, RuleOptions))
        return Order(request=Request(**fields | {"protocol": protocol} | more), rule=RuleOptions(**rule))


class Patching(Serving):
    """With the patches to serve it with. Each is a diff's text, or several files."""

    image: Text | None = None
    patch: Patches = Field(default_factory=list)
    before_patch: Patches = Field(default_factory=list)
    """What both arms get."""
    skip: list[Text] = Field(default_factory=list, max_length=1000)
    """Patterns of the paths to leave out of any diff."""
    accept_change: bool = False

    @field_validator("patch", "before_patch")
    @classmethod
    def _is_within_the_limit(cls, patch: str | list[PatchFile]) -> str | list[PatchFile]:
        if sum(len(file.text.encode()) for file in _as_files(patch)) > MAX_DIFF_BYTES:
            raise ValueError(f"is over the limit of {MAX_DIFF_BYTES // MIB} MiB in all. Compare two images")
        return patch

    def order(self, **more: Any) -> Order:
        files = {"patch_files": _as_files(self.patch), "before_patch_files": _as_files(self.before_patch)}
        return super().order(patch=[], before_patch=[], **files | more)


def _as_files(patch: str | list[PatchFile]) -> list[PatchFile]:
    return [PatchFile(name=_PASTED, text=patch)] if isinstance(patch, str) else patch


class BisectOrder(Patching):
    """Images or commits, from a good one to a bad one; or a stack of patches on one image."""

    images: list[Text] = Field(default_factory=list, max_length=MAX_COMMITS)
    commits: Text | None = None
    """`GOOD..BAD`. Each commit's image is named by the service's `commit_image`."""
    repository: Text = VLLM
    name: Name | None = None

    @model_validator(mode="after")
    def _has_two_ends(self) -> Self:
        if self.commits and self.images:
            raise ValueError("give either images or commits, not both")
        if self.patch and (self.commits or self.images):
            raise ValueError("a stack is bisected on one `image`, so it takes no list of images or commits")
        if self.image and not self.patch:
            raise ValueError("`image` is what a stack of patches goes on, so it needs `patch`")
        if not (self.commits or self.patch) and len(self.images) < 2:
            raise ValueError("give two or more images, the good one first, commits as GOOD..BAD, or a patch")
        if twice := repeated(self.images):
            raise ValueError(f"`{twice}` is listed twice")
        return self


class Submission(Patching, Acceptance):
    """A fix; an image with a patch or a pull request; or two images."""

    fix: Text | None = None
    targets: list[Text] = Field(default_factory=list)
    local: bool = False
    pr: Text | None = None
    name: Name | None = None
    before: Text | Override = Override()
    after: Text | Override = Override()
    """An image or a server's URL, or all that this arm does differently."""
    candidates: list[Text] = Field(default_factory=list, max_length=100)
    """Checkpoints to hold against `model`, which is asked once for all of them."""
    null: bool = False
    require_all: bool = False

    @classmethod
    def of(cls, request: Request, rule: RuleOptions) -> Self:
        """With the patch's files read from this machine."""
        files = {key: read_patch_files(getattr(request, key)) for key in PATCH_KEYS}
        fields = request.model_dump(exclude={"protocol", "patch_files", "before_patch_files", "pull"}) | files
        return validate(fields | request.protocol.model_dump() | rule.model_dump(), cls, "the command line")

    def order(self, **more: Any) -> Order:
        before, after = (Override(image=a) if isinstance(a, str) else a for a in (self.before, self.after))
        return super().order(before=before, after=after, **more)
