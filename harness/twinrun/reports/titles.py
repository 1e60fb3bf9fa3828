"""Tell one run from another: by what differs between its arms, and by what it found."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from twinrun import redaction, server_args
from twinrun.records.results import TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases

_LONGEST_SIDE = 90


class Served(Protocol):
    @property
    def image(self) -> str: ...
    @property
    def model(self) -> str | None: ...
    @property
    def revision(self) -> str | None: ...
    @property
    def args(self) -> list[str]: ...
    @property
    def env(self) -> dict[str, str]: ...


class Gist(NamedTuple):
    """Of the target that gave a run its verdict."""

    name: str = ""
    model: str = ""
    finding: str = ""
    """The module at fault, a failure, or else the main delta."""


def contrast(before: Served, after: Served) -> str:
    sides = (" ".join(_own(arm, other)) for arm, other in ((before, after), (after, before)))
    was, now = (side if len(side) <= _LONGEST_SIDE else f"{side[:_LONGEST_SIDE]}…" for side in sides)
    if not (was or now):
        return f"{abridged(before.image)} against itself"
    return f"{was or 'the default'} against {now or 'the default'}"


def abridged(text: str) -> str:
    """With 12 digits of each digest and commit."""
    return re.sub(r"\b([0-9a-f]{12})(?:[0-9a-f]{52}|[0-9a-f]{28})\b", r"\1", text)


def model_name(model: str | None) -> str:
    return (model or "").rstrip("/").rpartition("/")[2].removeprefix("local:")


def gist(targets: Sequence[TargetResult]) -> Gist:
    if not targets:
        return Gist()
    target = min(targets, key=lambda each: list(Verdict).index(each.verdict))
    name = "" if target.name == "default" else target.name
    more = f" and {len(targets) - 1} more" if targets[1:] else ""
    return Gist(name + more, model_name(target.arms.after.model), _finding(target))


def _finding(target: TargetResult) -> str:
    if target.numerics.finding == "diverged" and target.numerics.module:
        return target.numerics.module
    for role, arm in (("after", target.arms.after), ("before", target.arms.before)):
        if arm.failure:
            return f"{role}: {arm.failure.replace('_', ' ')}"
    deciding = [delta for delta in target.deltas if delta.decides]
    if main := min(deciding, key=lambda d: (d.verdict != target.verdict, bool(d.finding)), default=None):
        return f"{main.suite} {main.metric if main.finding else phrases.change(main.delta, main.unit)}"
    return (target.patch_status or "").replace("_", " ")


def _own(arm: Served, other: Served) -> Iterator[str]:
    if arm.image != other.image:
        yield abridged(arm.image)
    if (arm.model, arm.revision) != (other.model, other.revision) and arm.model:
        name = model_name(arm.model) if model_name(arm.model) != model_name(other.model) else arm.model
        yield abridged("@".join(filter(None, [name, arm.revision])))
    theirs = [words for _, words in server_args.options(other.args)]
    for _, words in server_args.options(arm.args):
        if words not in theirs:
            yield shlex.join(redaction.args_without_secrets(words))
    shown = redaction.without_secrets(arm.env)
    yield from (f"{name}={shown[name]}" for name, value in arm.env.items() if other.env.get(name) != value)
