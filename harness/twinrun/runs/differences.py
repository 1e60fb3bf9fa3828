"""Which packages and variables two images differ in."""

import re
from collections.abc import Collection, Iterator, Sequence

from twinrun import redaction
from twinrun.records.results import Difference
from twinrun.runtimes.base import Build

_SHOWN, _LONGEST_VALUE = 12, 60
# A note has room for only a few, and these are the likeliest to change a result.
_COMPUTING = re.compile(
    r"vllm|torch|flash|triton|transformers|tokenizers|compressed|cu(da|blas|te)", re.IGNORECASE
)


def differences(before: Build, after: Build, overridden: Collection[str]) -> list[Difference]:
    """Both arms are given their own value for each `overridden` variable."""
    found = []
    if before.installed and after.installed:
        found += [
            Difference(kind="package", name=name, before=old, after=new)
            for name in sorted({*before.installed, *after.installed})
            if (old := before.installed.get(name)) != (new := after.installed.get(name))
        ]
    if before.variables and after.variables:
        shown = [redaction.without_secrets(build.variables) for build in (before, after)]
        found += [
            Difference(kind="variable", name=name, before=shown[0].get(name), after=shown[1].get(name))
            for name in sorted({*before.variables, *after.variables} - set(overridden))
            if before.variables.get(name) != after.variables.get(name)
        ]
    return found


def difference_notes(found: Sequence[Difference]) -> Iterator[str]:
    for kind in ("package", "variable"):
        own = sorted(
            (each for each in found if each.kind == kind), key=lambda d: not _COMPUTING.search(d.name)
        )
        said = [f"{each.name} from {_brief(each.before)} to {_brief(each.after)}" for each in own[:_SHOWN]]
        more = f" The JSON has {len(own) - _SHOWN} more." if len(own) > _SHOWN else ""
        if said:
            yield f"The images differ in these {kind}s: {'; '.join(said)}.{more}"


def _brief(value: str | None) -> str:
    if not value:
        return "absent" if value is None else "empty"
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"
