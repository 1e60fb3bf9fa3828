"""Count each arm's failed tries, so that retries hide nothing."""

from collections.abc import Iterable
from typing import Self

from twinrun.records.values import Value
from twinrun.statistics import more_often
from twinrun.suites.client import Client

# Small beside the run's budget, since sound servers hardly ever fail a try.
_ALPHA_TO_BLAME, _ALPHA_TO_DOUBT = 0.002, 0.01


class Tries(Value):
    total: int = 0
    failed: int = 0
    server_errors: int = 0
    refusals: int = 0
    """Those two are the server's own answers. The rest of the failed ones may be the network's."""
    first_failure: str | None = None
    slowest: float = 0.0
    """The share of the timeout that the longest try took."""

    @classmethod
    def of(cls, client: Client) -> Self:
        counts = dict(server_errors=client.server_errors, refusals=client.refusals)
        counts |= dict(total=client.tries, failed=client.failed_tries)
        return cls(first_failure=client.first_failure, slowest=client.slowest, **counts)

    @classmethod
    def summed(cls, parts: Iterable[Self]) -> Self:
        ordered = sorted(parts, key=lambda part: (not part.server_errors, not part.failed))
        counts = {name: sum(getattr(part, name) for part in ordered) for name in _COUNTS}
        slowest = max((part.slowest for part in ordered), default=0.0)
        return cls(first_failure=ordered[0].first_failure if ordered else None, slowest=slowest, **counts)


_COUNTS = Tries.model_fields.keys() - {"first_failure", "slowest"}


def erring(before: Tries, after: Tries, *, same_arguments: bool) -> str | None:
    """Whether after's server is itself at fault. One with other arguments may refuse a request rightly."""
    was, now = (arm.server_errors + arm.refusals * same_arguments for arm in (before, after))
    worse = more_often(now, after.total, was, before.total, alpha=_ALPHA_TO_BLAME)
    return _counted(before, after) if worse else None


def doubt(before: Tries, after: Tries) -> str | None:
    if not more_often(after.failed, after.total, before.failed, before.total, alpha=_ALPHA_TO_DOUBT):
        return None
    return f"Retries may hide a fault: {_counted(before, after)} Another run would show whether that recurs."


def _counted(before: Tries, after: Tries) -> str:
    return (
        f"{after.failed} of after's {after.total} tries failed, against {before.failed} of {before.total}. "
        f"The first: {(after.first_failure or '').rstrip('.')}."
    )
