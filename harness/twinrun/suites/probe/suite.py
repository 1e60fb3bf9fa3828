"""A script from a fix's folder that runs inside each arm and reports metrics with limits."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import JsonValue

from twinrun.errors import BadInput, Inconclusive
from twinrun.files.text import MIB, read_text
from twinrun.records.deltas import Delta
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.records.targets import SuiteSpec
from twinrun.records.verdicts import Verdict

NAME = "probe"


@dataclass(frozen=True)
class Probe:
    spec: SuiteSpec
    script: bytes

    @classmethod
    def read(cls, spec: SuiteSpec, folder: Path) -> "Probe":
        return cls(spec, read_text(folder / str(spec.script), limit=MIB).encode())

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
        sample = Sample(suite=NAME, question=str(self.spec.script), scores=finite)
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
