"""A script from a fix's folder that runs inside each arm and reports metrics with limits."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import JsonValue, model_validator

from twinrun.errors import BadInput, Inconclusive
from twinrun.files.text import MIB, read_text
from twinrun.records.deltas import Delta
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.records.specs import SuiteSpec
from twinrun.records.values import Text, Value
from twinrun.records.verdicts import Verdict
from twinrun.suites.plugin import ScriptPlugin

NAME = "probe"


class Limit(Value):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        return self


class ProbeSpec(SuiteSpec):
    script: Text
    """A Python file in the fix's folder, which prints a line like `{"metrics": {"name": 0.5}}`."""
    releases: dict[str, str]
    """The versions of each package for which it is valid, such as `vllm: "==0.11.0"`."""
    limits: dict[str, Limit]
    """By metric, its `min`, its `max` or both. An arm that misses one fails."""

    @model_validator(mode="before")
    @classmethod
    def _is_whole(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and not all(map(keys.get, ("script", "releases", "limits"))):
            raise ValueError("a probe needs `script`, `releases` and `limits`")
        return keys

    def fix_files(self) -> dict[str, str]:
        return {"script": self.script}


@dataclass(frozen=True)
class Probe:
    spec: ProbeSpec
    script: bytes

    @classmethod
    def read(cls, spec: ProbeSpec, folder: Path) -> "Probe":
        return cls(spec, read_text(folder / spec.script, limit=MIB).encode())

    @property
    def title(self) -> str:
        return f"a probe, {self.spec.script}"

    @property
    def distributions(self) -> Sequence[str]:
        return list(self.spec.releases)

    @property
    def protocol(self) -> dict[str, JsonValue]:
        described = self.spec.model_dump(include={"script", "releases", "limits"}, exclude_none=True)
        return described | {"sha256": hashlib.sha256(self.script).hexdigest()}

    def check_releases(self, image: str, versions: Mapping[str, str | None]) -> None:
        for package, wanted in self.spec.releases.items():
            try:
                valid = SpecifierSet(f"=={wanted}" if wanted[:1].isdigit() else wanted, prereleases=True)
            except InvalidSpecifier as error:
                raise BadInput(
                    f"releases: `{wanted}` is not a version range such as >=0.11,<0.12."
                ) from error
            if (found := versions[package]) is None or found not in valid:
                raise Inconclusive(
                    f"The probe is valid for {package} {valid}, and {image} has {found or 'none'}. "
                    "Check that the script suits that release, then widen `releases`."
                )

    def sample(self, output: str) -> tuple[Sample, Failure | None]:
        """What a script that ended well reported, and the first limit that it missed."""
        metrics = _last_metrics(output)
        if absent := [name for name in self.spec.limits if name not in metrics]:
            raise Inconclusive(
                f"The probe {self.spec.script} reported no number for `{absent[0]}`. "
                'Its output must have a line like {"metrics": {"name": 0.5}}.'
            )
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        sample = Sample(suite=NAME, question=self.spec.script, scores=finite)
        for name, limit in self.spec.limits.items():
            if name not in finite:
                missed = "which is not a finite number"
            elif limit.min is not None and finite[name] < limit.min:
                missed = f"below its limit of {limit.min:g}"
            elif limit.max is not None and finite[name] > limit.max:
                missed = f"above its limit of {limit.max:g}"
            else:
                continue
            found = Diagnosis(cause="code", line=f"{name} is {metrics[name]:g}, {missed}")
            return sample, Failure(kind="missed_limit", diagnosis=found)
        return sample, None

    def deltas(self, before: Sample, after: Sample) -> list[Delta]:
        """One measurement an arm has no interval. The limits decide, and these are shown."""
        return [
            Delta(
                suite=NAME,
                metric=name,
                primary=False,
                before=value,
                after=after.scores[name],
                delta=after.scores[name] - value,
                low=None,
                high=None,
                p_value=None,
                n=1,
                worse=None,
                better=None,
                verdict=Verdict.UNDECIDED,
                higher_is_better=name not in self.spec.limits or self.spec.limits[name].min is not None,
                unit="value",
                informational=True,
            )
            for name, value in before.scores.items()
            if name in after.scores
        ]


PLUGIN = ScriptPlugin(
    summary="A script of the fix, which runs in place of a server.",
    options=ProbeSpec,
    build=lambda spec, context: Probe.read(spec, context.folder or Path()),
)


def _last_metrics(output: str) -> dict[str, float]:
    for line in reversed(output.splitlines()):
        if line.startswith("{"):
            try:
                metrics = json.loads(line)["metrics"]
                return {
                    name: float(value) for name, value in metrics.items() if isinstance(value, int | float)
                }
            except (AttributeError, KeyError, OverflowError, RecursionError, ValueError):
                continue
    return {}
