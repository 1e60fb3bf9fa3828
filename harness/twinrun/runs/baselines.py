"""A baseline: the answers of a sound stock arm, kept so that later runs need not start it."""

import functools
import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Protocol

from twinrun import server_args
from twinrun.records.results import Reuse, Role
from twinrun.records.specs import installed
from twinrun.runs.journal import Account, Entry
from twinrun.runs.preparation import Prepared, PreparedArm
from twinrun.statistics import Ask
from twinrun.suites.base import Suite, Versioned

SIDES: tuple[Role, Role] = ("before", "after")
"""The arms that can be reused."""

# `name` may be a path, and the suite's own name is in the key. The others say how answers are judged.
_CHANGE_NO_ANSWER = {"name", "informational", "floor"}


@dataclass(frozen=True)
class Baseline:
    origin: Reuse
    account: Account
    passes: Sequence[Entry]
    artifacts: Path
    """The folder that holds its log and its samples' artifacts."""

    def answers(self, suite: str, ask: Ask) -> Entry | None:
        asked = ((entry, entry.step.asked) for entry in self.passes)
        return next((entry for entry, was in asked if was and (was.suite, was.ask) == (suite, ask)), None)


class Baselines(Protocol):
    """Those that one run may use. `keys` has one for each suite, and a single baseline has to have all."""

    @property
    def trusted_since(self) -> datetime | None:
        """Answers from then on count as fresh, so a regression against them needs no confirming."""

    def has(self, role: Role, keys: Sequence[str]) -> bool: ...

    def find(self, role: Role, keys: Sequence[str]) -> Baseline | None: ...


@dataclass(frozen=True)
class Reusable:
    """What was found for one target."""

    by_role: Mapping[Role, Baseline] = field(default_factory=dict)
    trusted_since: datetime | None = None

    def trusts(self, origin: Reuse) -> bool:
        return self.trusted_since is not None and origin.asked_at >= self.trusted_since


def sample_keys(prepared: Prepared, role: Role) -> list[str]:
    """For each suite, a hash of all that could change the arm's answers. Empty if some is unknown."""
    arm = prepared.arms[role]
    known = arm.build.digest and arm.build.surroundings and arm.checkpoint
    if (
        not known
        or server_args.name_other_files(arm.plan.args, arm.plan.env)
        or (role == "after" and prepared.changes)
    ):
        return []
    if any(suite.spare_questions and not isinstance(suite, Versioned) for suite in prepared.suites):
        return []
    return [digest(server_key(arm), suite_key(suite)) for suite in prepared.suites]


def server_key(arm: PreparedArm) -> str:
    hardware = [(gpu.name, gpu.driver, gpu.memory_mib) for gpu in arm.gpus] or arm.build.processor
    return digest(_own_code(), arm.identity, arm.build.surroundings, hardware)


def shelf_name(prepared: Prepared) -> str:
    return server_key(prepared.arms["before"])[:32]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def suite_key(suite: Suite) -> str:
    protocol = dict(suite.protocol)
    if "sha256" in protocol:
        # The hash says what the data is, wherever it came from.
        protocol.pop("source", None)
    spec = suite.spec.model_dump(mode="json", exclude=_CHANGE_NO_ANSWER | suite.spec.change_no_answer)
    version = suite.version if isinstance(suite, Versioned) else None
    plugin = installed(suite.spec.name)
    code = plugin.entry.distribution, plugin.entry.version, plugin.code, _code_of(type(suite))
    return digest(suite.name, protocol, spec, list(suite.questions), version, code)


@functools.cache
def _code_of(kind: type) -> str | None:
    """For a suite that no plug-in's package holds, such as one that a script hands to a run."""
    try:
        return hashlib.sha256(Path(sys.modules[kind.__module__].__file__ or "").read_bytes()).hexdigest()
    except (AttributeError, KeyError, OSError):
        return None


@functools.cache
def _own_code() -> str:
    """An install from git keeps its version number while its suites change."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()
